"""The trajectory's current value."""

from jmstan.components.associations.base import Association, Course, Signal


class Value(Association):
    kind, meaning = "value", "m_{name}({at})"

    def signal(self, course: Course[Signal], column: int) -> Signal:
        return course.value()
