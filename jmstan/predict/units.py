"""Refuse a whole call whose times or values are in other units than the training data's."""

from collections.abc import Collection

import numpy as np

from jmstan.data.cohort import Cohort, MarkerVisits
from jmstan.data.training import VisitPattern, gaps_between, numeric_columns
from jmstan.model.frozen import FrozenModel
from jmstan.support.arrays import Array, at_most
from jmstan.support.errors import InputError

_REMEDY = "they are probably in different units (days, weeks, months, years). Convert them, or pass check_units=False."


def check_question_times(frozen: FrozenModel, landmarks: Array, horizons: Array) -> None:
    training, end = frozen.training, landmarks.max() + horizons.max()
    is_tiny = end < min(training.first_events, training.follow_up / 100)
    if (
        is_tiny
        or landmarks.min() > 2 * training.follow_up
        or horizons.max() > 10 * training.follow_up
        or horizons.min() > 4 * training.follow_up
    ):
        raise InputError(
            f"The landmarks and horizons reach {end:.4g}, but the model's events came from about "
            f"{training.first_events:.4g} to {training.follow_up:.4g}, so {_REMEDY}"
        )


def check_visit_times(frozen: FrozenModel, cohort: Cohort, landmark: float) -> None:
    """Visits in a smaller unit would fall after the landmark, and be passed over. `landmark` is the latest."""
    for visits, pattern in zip(cohort.markers, frozen.training.markers, strict=True):
        subject, time = _all_visits(cohort, visits)
        gaps = gaps_between(subject, time)
        if (
            not visits.before_followup
            and (time > 0).any()
            and _is_on_another_clock(frozen, pattern, time, gaps, landmark)
        ):
            apart = f", with visits {np.median(gaps):.4g} apart" if len(gaps) else ""
            then = f", with visits {pattern.gap:.4g} apart" if pattern.gap else ""
            raise InputError(
                f"{frozen.model.time} runs to {time.max():.4g}{apart}, but the model's follow-up ran to "
                f"{frozen.training.follow_up:.4g}{then}, so {_REMEDY}"
            )


def stretched_until(frozen: FrozenModel, cohort: Cohort, visits: MarkerVisits, pattern: VisitPattern) -> Array:
    """By subject: the last visit's time if all its gaps are too wide for this unit, as in one row of a mixed export."""
    subject, time = _all_visits(cohort, visits)
    last, narrowest = np.zeros(len(cohort)), np.full(len(cohort), np.inf)
    if pattern.gap is None or pattern.longest_gap is None:
        return last
    steps = (np.diff(subject) == 0) & (np.diff(time) > 0)
    np.minimum.at(narrowest, subject[1:][steps], np.diff(time)[steps])
    np.maximum.at(last, subject[1:][steps], time[1:][steps])
    end, span = frozen.training.follow_up, frozen.training.follow_up - frozen.training.entry
    is_wide = ~at_most(narrowest, max(pattern.longest_gap, 5 * pattern.gap, span / 4))
    return last * (is_wide | ((narrowest > 3 * pattern.gap) & (last > 1.5 * end)))


def _all_visits(cohort: Cohort, visits: MarkerVisits) -> tuple[Array, Array]:
    """The subject and time of each, in order, with those after the landmarks."""
    later = cohort.later.get(visits.name, (np.empty(0, int), np.empty(0)))
    subject, time = np.r_[visits.frame.subject, later[0]], np.r_[visits.time, later[1]]
    order = np.lexsort((time, subject))
    return subject[order], time[order]


def _is_on_another_clock(frozen: FrozenModel, pattern: VisitPattern, time: Array, gaps: Array, landmark: float) -> bool:
    end, span = frozen.training.follow_up, frozen.training.follow_up - frozen.training.entry
    if np.median(time[time > 0]) > 1.5 * end:
        return True
    if not len(gaps):
        return False
    if pattern.gap is None or pattern.long_gap is None:
        return len(gaps) > 1 and np.median(gaps) > span / 3 and time.max() > 1.5 * end
    gap = np.median(gaps)
    is_stretched = gap > 3 * pattern.gap and time.max() > 1.5 * end
    longest = max(5 * pattern.gap, span / 4, 2 * pattern.long_gap * (len(gaps) == 1))
    is_sparse = gap > longest and np.mean(time > landmark) >= 0.5
    is_shrunk = len(gaps) > 1 and gap < pattern.gap / 20 and time.max() < landmark / 20
    return bool(is_stretched or is_sparse or is_shrunk)


def check_column_units(frozen: FrozenModel, cohort: Cohort, trust: Collection[str]) -> None:
    """If many values are impossible and nearly all the rest lie to that side, none of them is to be believed."""
    for name, values in numeric_columns(cohort).items() if len(cohort) >= 10 else ():
        if (limits := frozen.training.layout.range_of(name)) is None or name in trust or not len(values):
            continue
        impossible, (low, high) = limits.is_impossible(values), np.quantile(values, [0.1, 0.9])
        is_shifted = low > limits.median or high < limits.median
        if is_shifted and impossible.sum() >= max(5, len(values) / 10):
            raise InputError(
                f"{name} is mostly {low:.4g} to {high:.4g}, but was {limits.usual[0]:.4g} to {limits.usual[1]:.4g} "
                f'in training, so its unit or coding probably differs. Convert it; if it is right, pass trust="{name}".'
            )
