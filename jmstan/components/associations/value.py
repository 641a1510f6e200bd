"""The trajectory's current value."""

from jmstan.components.associations.base import Association, Course, Signal


class Value(Association):
    kind, meaning, is_level = "value", "m_{name}({at})", True

    def signal(self, course: Course[Signal], column: int) -> Signal:
        return course.value()
