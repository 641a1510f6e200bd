"""The area under the trajectory since time zero, or over a recent window."""

from jmstan.components.associations.base import Association, Course, Signal


class Area(Association):
    kind, meaning, takes_window = "area", "integral(m_{name}, {since}, {at})", True

    def signal(self, course: Course[Signal], column: int) -> Signal:
        return course.integral(self.window)
