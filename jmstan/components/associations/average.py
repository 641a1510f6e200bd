"""The trajectory's mean since time zero, or over a recent window."""

from jmstan.components.associations.base import Association, Course, Signal


class Average(Association):
    kind, meaning = "average", "mean(m_{name}, {since}, {at})"
    takes_window = is_level = True

    def signal(self, course: Course[Signal], column: int) -> Signal:
        return course.integral(self.window, averaged=True)
