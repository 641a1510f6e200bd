"""The subject's effects, each with a coefficient of its own."""

from collections.abc import Sequence

from jmstan.components.associations.base import Association, Course, Signal


class Effects(Association):
    kind, meaning, is_timed = "effects", "b_{name}", False

    def columns(self, term: str, effects: Sequence[str]) -> list[str]:
        return [f"{term}[{name}]" for name in effects]

    def signal(self, course: Course[Signal], column: int) -> Signal:
        return course.effect(column)
