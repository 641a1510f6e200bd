"""A marker's column to measurements on the modelled scale."""

import numpy as np

from jmstan.components.families.base import Family, Measurements
from jmstan.formula.evaluate import evaluate_numbers
from jmstan.formula.frame import Frame
from jmstan.formula.syntax import Name
from jmstan.spec.markers import Marker
from jmstan.support.arrays import Array, at_most
from jmstan.support.errors import InputError, listing

LARGEST_OFFSET = 40.0  # no exposure is 1e17 in any unit


def option_values(option: float | str | None, frame: Frame, default: float) -> Array:
    """A marker's option for each row, whether it is a number or a column."""
    if isinstance(option, str):
        return evaluate_numbers(Name(option), frame)
    return np.full(len(frame), default if option is None else float(option))


def read_trials(marker: Marker, frame: Frame) -> Array:
    """Each row's number of trials, or its exposure."""
    if marker.offset is None:
        return option_values(marker.trials, frame, 1.0)
    offset = evaluate_numbers(marker.offset, frame)
    if (wild := abs(offset) > LARGEST_OFFSET).any():
        raise InputError(
            f"The offset {marker.offset} is {listing(offset[wild])} for {frame.who(wild)}. It is on the log scale: "
            "write offset(log(exposure))."
        )
    return np.exp(offset)


def read_measurements(marker: Marker, family: Family, frame: Frame) -> Measurements:
    censoring = np.zeros(len(frame), int)
    if not len(frame):
        return Measurements(frame.subject, np.empty(0), np.empty(0), censoring)
    if marker.censored:
        frame, censoring = _censor(marker, frame)
    response = evaluate_numbers(marker.response, frame)
    data = Measurements(frame.subject, response, read_trials(marker, frame), censoring)
    if (wrong := ~family.allows(data)).any():
        raise InputError(
            f"The {family.name} family takes {family.support}, but {marker.response} is {listing(response[wrong])} "
            f"for {frame.who(wrong)}. Correct these, or {family.remedy.format(marker=marker.name)}."
        )
    return data


def _censor(marker: Marker, frame: Frame) -> tuple[Frame, Array]:
    values = evaluate_numbers(Name(marker.name), frame)
    lower = option_values(marker.lower_limit, frame, -np.inf)
    upper = option_values(marker.upper_limit, frame, np.inf)
    if (crossed := lower >= upper).any():
        raise InputError(f"{marker.name}: lower_limit is not below upper_limit for {frame.who(crossed)}.")
    below, above = at_most(values, lower), at_most(upper, values)
    clipped = np.select([below, above], [lower, upper], values)
    # A decreasing transformation, such as 1 / x, turns the sides round.
    direction = np.sign(evaluate_numbers(marker.response, frame.assign(marker.name, clipped + 1e-30j)).imag)
    side = above.astype(int) - below
    return frame.assign(marker.name, clipped), np.where(direction < 0, -side, side)
