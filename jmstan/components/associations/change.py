"""The trajectory's change over a recent window, or since time zero."""

from jmstan.components.associations.base import Association, Course, Signal


class Change(Association):
    kind, meaning, takes_window = "change", "(m_{name}({at}) - m_{name}({since}))", True

    def signal(self, course: Course[Signal], column: int) -> Signal:
        return course.change(self.window)
