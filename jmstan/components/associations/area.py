"""The area under the trajectory since time zero."""

from jmstan.components.associations.base import Association, Course, Signal


class Area(Association):
    kind, meaning = "area", "integral(m_{name}, 0, {at})"

    def signal(self, course: Course[Signal], column: int) -> Signal:
        return course.integral()
