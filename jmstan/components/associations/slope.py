"""The trajectory's current rate of change."""

from jmstan.components.associations.base import Association, Course, Signal


class Slope(Association):
    kind, meaning = "slope", "m_{name}'({at})"

    def signal(self, course: Course[Signal], column: int) -> Signal:
        return course.value(slope=True)
