"""A curve's parameter. A formula gives its bare name, so it declares no function."""

from jmstan.components.associations.base import Association, Course, Signal


class CurveParameter(Association):
    meaning, is_timed = "{term}", False

    def signal(self, course: Course[Signal], column: int) -> Signal:
        return course.parameter(self.part)
