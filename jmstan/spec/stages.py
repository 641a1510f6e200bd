"""The terms that the two-stage methods cannot take."""

from jmstan.spec.model import Specification
from jmstan.support.errors import InputError


def check_two_stages(model: Specification) -> None:
    if lacking := model.needs_joint_fit:
        raise InputError(f'The two-stage methods take no {lacking}. Use method="nuts".')
