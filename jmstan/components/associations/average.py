"""The trajectory's mean since time zero."""

from jmstan.components.associations.base import Association, Course, Signal


class Average(Association):
    kind, meaning = "average", "integral(m_{name}, 0, {at}) / {at}"

    def signal(self, course: Course[Signal], column: int) -> Signal:
        return course.integral(averaged=True)
