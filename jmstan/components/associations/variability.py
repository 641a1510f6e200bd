"""The log of the subject's own sigma."""

from jmstan.components.associations.base import Association, Course, Signal


class Variability(Association):
    kind, meaning, needs_sigma = "variability", "log(sigma_{name}({at}))", True

    def signal(self, course: Course[Signal], column: int) -> Signal:
        return course.log_sigma()
