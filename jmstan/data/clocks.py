"""Whether visits, follow-up and covariates are on one clock, and whether a covariate knows the future."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from jmstan.data.cohort import Cohort, FollowUp, MarkerVisits
from jmstan.data.columns import codes_of
from jmstan.spec.model import Specification
from jmstan.support.arrays import Array, first_rows, last_rows
from jmstan.support.errors import InputError

# With fewer subjects, or fewer steps between visits, a pattern may be chance.
FEWEST = 10
# A last visit is near exit from this share of it. The nearest mix-up of units, months and quarters, gives a third.
NEAR = 0.6


def check_visit_clock(model: Specification, subject: Array, time: Array, follow_up: FollowUp) -> None:
    """Refuse visit times in another unit than the follow-up, or from another origin."""
    if len(time) and time.max() > 0 and (sign := _sign_of_another_clock(subject, time, follow_up)):
        raise InputError(
            f"{model.time} runs to {time.max():.4g} and {model.causes[0].exit} to {follow_up.exit.max():.4g}, and "
            f"{sign}. So they are probably in different units (days, weeks, months, years) or count from different "
            "origins. Convert one. For a marker on its own clock use before_followup=True; if the times are right, "
            "check_units=False."
        )


def _sign_of_another_clock(subject: Array, time: Array, follow_up: FollowUp) -> str:
    if np.median((time / follow_up.exit[subject])[time > 0]) > 1.5:
        return "the typical visit lies far past its subject's exit"
    last = np.zeros(len(follow_up.exit))
    np.maximum.at(last, subject, time)
    last, entry, end = (x[last > 0] for x in (last, follow_up.entry, follow_up.exit))
    # Follow-up that was cut short leaves the earliest exits as they were.
    if (
        len(last) >= FEWEST
        and np.median((last / end)[end <= np.quantile(end, 0.5)]) > 1.5
        and _correlation(last, end) > 0.7
    ):
        return "the last visits lie far past exit, and the further the later it is"
    if entry.any() and len(last) >= FEWEST:
        follows_stay = _correlation(last, end - entry) > max(_correlation(last, end), 0.5)
        if np.mean(last < entry) > 0.9 and np.median(last / np.maximum(entry, last)) < NEAR:
            return "nearly all visits lie long before entry"
        if follows_stay and np.mean((last <= end - entry)[entry > 0]) > 0.98:
            return "the visits end with the time since entry, and not with exit"
    # On one clock, those who leave while visits go on have their last visit shortly before.
    if np.mean(last > NEAR * end) > 0.005:
        return ""
    if last.max() < end.max() / 10:
        return "all visits lie in the first tenth of follow-up"
    # Visits that are merely early stop at about the same time for everyone.
    stop_together = np.quantile(last, 0.75) > 0.65 * np.quantile(last, 0.98)
    if len(last) >= FEWEST and (_correlation(last, end) > 0.5 + 1 / np.sqrt(len(last)) or not stop_together):
        return f"the last visits come at about {np.quantile(last / end, 0.75):.2g} of the time to exit"
    return ""


def check_covariates(model: Specification, cohort: Cohort, trust: Collection[str]) -> None:
    """Refuse a covariate that is time under another name, or the outcome."""
    for visits in cohort.markers:
        for name, track in cohort.marker_covariates.tracks.items():
            if name in visits.frame.columns and name not in trust and track.varies.any():
                _check_not_time(model, name, visits)
    for name, track in {**cohort.marker_covariates.tracks, **cohort.event_covariates.tracks}.items():
        if name not in trust and not track.varies.any():
            _check_not_outcome(model, name, codes_of(track.values), cohort.follow_up)


def _check_not_time(model: Specification, name: str, visits: MarkerVisits) -> None:
    """After the last visit a covariate keeps its value, so a clock in that role would stop."""
    subject, time, values = visits.frame.subject, visits.time, codes_of(visits.frame.columns[name]).astype(float)
    steps = ~first_rows(subject)[1:] & (np.diff(time) > 0)
    if steps.sum() < FEWEST or not np.diff(values)[steps].any():
        return
    rates = np.divide(np.diff(values), np.diff(time), out=np.zeros(len(steps)), where=steps)
    moving = (rates[1:] != 0) & (rates[:-1] != 0)
    is_straight = moving.sum() >= FEWEST and np.isclose(rates[1:], rates[:-1], 0.02, 0)[moving].mean() > 0.8
    # The same for everyone at one time, as its square or a flag for the second year is.
    is_shared = np.mean(np.diff(values[np.argsort(time, kind="stable")]) ** 2) < 0.02 * values.var()
    own_time, own = (
        x - (np.bincount(subject, x) / np.maximum(np.bincount(subject), 1))[subject] for x in (time, values)
    )
    rate = own_time @ own / (own_time @ own_time)
    is_linear = np.sum((own - rate * own_time) ** 2) < 0.05 * (own @ own)
    if is_straight or is_shared or is_linear:
        scaled = f"{model.time} / {1 / rate:.4g}" if is_linear and abs(rate) < 0.99 else f"{rate:.4g} * {model.time}"
        starts = np.ptp((values - rate * time)[last_rows(subject)]) > 0.05 * np.ptp(values)
        term = (
            f"I({f'{name}_at_0 + ' * bool(starts)}{scaled})" if is_linear else f"I({model.time}^2) or trt:{model.time}"
        )
        raise InputError(
            f"{name} is a function of {model.time}, but as a column it would stay at its value of the last visit. "
            f'Write it in the formula, as in {term}. If it really holds still between visits, pass trust="{name}".'
        )


def _check_not_outcome(model: Specification, name: str, values: Array, follow_up: FollowUp) -> None:
    distinct, group = np.unique(values, return_inverse=True)
    gives_away = len(distinct) >= FEWEST and abs(_correlation(values, follow_up.exit)) > 0.9999
    for event in (follow_up.status > 0, *(follow_up.status == k + 1 for k in range(len(model.causes)))):
        if 1 < len(distinct) <= min(event.sum(), (~event).sum()) / 5:
            gives_away |= bool(np.isin(np.bincount(group, event) / np.bincount(group), (0, 1)).all())
    if gives_away:
        raise InputError(
            f"{name} tells every subject's outcome, so it comes from the future and cannot be a covariate. Remove it; "
            f'if it is known at the start, pass trust="{name}".'
        )


def _correlation(first: Array, second: Array) -> float:
    """Spearman's; zero if either is constant."""
    ranks = [pd.Series(x).rank().to_numpy() for x in (first, second)]
    return float(np.corrcoef(ranks)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0
