"""Whether the training data can speak of a case: its values, its visits and its window of time."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jmstan.data.cohort import Cohort, MarkerVisits
from jmstan.data.training import Spans, running_means
from jmstan.model.frozen import FrozenModel
from jmstan.model.likelihood import Likelihood
from jmstan.model.modes import find_modes
from jmstan.predict.cases import Cases
from jmstan.predict.flags import Flags
from jmstan.predict.paths.sampler import PathSampler, covering
from jmstan.predict.units import stretched_until
from jmstan.support.arrays import ROUND_OFF, Array, Parameters, at_most, first_rows, pairs

# Cumulative hazards over a history, beyond a typical one's: survival is then 3 and 20 times less likely.
UNLIKELY, IMPLAUSIBLE = 1.0, 3.0
# A forecast has left the training values once it is this share of their range beyond them.
FORECAST_MARGIN = 0.25
NEW_CENTRE = "the centre is new, so this is an average over centres"
NO_EVENT = "no training event lies in this window, so a Cox baseline has no hazard there"


def flag_histories(flags: Flags, frozen: FrozenModel, cases: Cases, guide: Parameters) -> None:
    """What is known of each case at its landmark. `guide` is the posterior mean."""
    if frozen.model.outcome_leaks:
        flags.withhold(f"the model has the outcome {frozen.model.outcome_leaks[0]} as a covariate; refit it", True)
    flags.withhold("the landmark is before entry", ~cases.entered)
    flag_values(flags, frozen, cases)
    _flag_visits(flags, frozen, cases)
    _flag_unlikely_survivors(flags, frozen, cases, guide)
    if cases.events is not None:
        flags.caution(
            "the table records an event before the landmark", at_most(cases.events[cases.subject], cases.landmark)
        )


def flag_windows(flags: Flags, frozen: FrozenModel, cases: Cases, horizons: Array) -> None:
    """The columns of `flags` run over horizons, and within them over causes."""
    if frozen.model.is_binary:
        return
    rows, causes = flags.answered, len(frozen.hazards)
    subject, start = cases.subject[rows], cases.landmark[rows, None]

    def spread(mask: Array, cause: int | None = None) -> Array:
        full = np.zeros((len(cases), len(horizons), causes), bool)
        full[rows, :, slice(None) if cause is None else slice(cause, cause + 1)] = mask[:, :, None]
        return full.reshape(flags.shape)

    for number, hazard in enumerate(frozen.hazards):
        stratum = hazard.stratum(cases.cohort, subject, start[:, 0])
        early, late, gap = np.zeros((3, len(rows), len(horizons)), bool)
        for level in np.unique(stratum):
            own = stratum == level
            early[own], late[own], gap[own] = _uncovered(frozen.training.at_risk[number][level], start[own], horizons)
        whose = "the training follow-up" + " of this stratum" * bool(hazard.cause.strata)
        if hazard.baseline.has_jumps:
            for side, mask in (("before", early), ("past", late), ("in a gap of", gap)):
                flags.withhold(f"{side} {whose}, where a Cox baseline has no hazard", spread(mask))
            edges = (start + np.r_[0, horizons]) * (1 + ROUND_OFF)
            keys = pairs(stratum.repeat(edges.shape[1]), edges.ravel())
            reached = np.searchsorted(hazard.baseline.jumps, keys, "right").reshape(edges.shape)
            empty = (reached[:, 1:] == reached[:, :1]) & ~(early | late | gap)
            flags.withhold(NO_EVENT, spread(empty, number))
        else:
            flags.caution(f"before {whose}", spread(early))
            flags.caution(f"past {whose}", spread(late))
        if eventless := frozen.training.eventless[number]:
            levels = hazard.levels(cases.cohort, subject, start[:, 0], start[:, 0])
            for factor, values in levels.items():
                for level in (level for name, level in eventless if name == str(factor)):
                    has = np.asarray(values == level)[:, None].repeat(len(horizons), axis=1)
                    flags.caution(f"{factor} = {level} had no event in training", spread(has, number))


def flag_forecast(flags: Flags, frozen: FrozenModel, marker: int, values: Array) -> None:
    """`values` are the marker's forecasts on the link scale, shaped like `flags`."""
    trajectory, (low, high) = frozen.trajectories[marker], frozen.training.markers[marker].values
    if not trajectory.family.is_bounded:
        margin = FORECAST_MARGIN * (high - low)
        outside = (values < low - margin) | (values > high + margin)
        flags.caution(f"the forecast of {trajectory.marker.name} leaves all that was seen in training", outside)


def _uncovered(spans: Spans, start: Array, horizons: Array) -> tuple[Array, Array, Array]:
    """Whether each window begins before the first span, ends after the last, or has a part between two."""
    if not spans:
        return (np.array(False), np.array(True), np.array(False))
    first, last = np.transpose(spans)
    early, late = ~at_most(first[0], start), ~at_most(start + horizons, last[-1])
    holding = np.searchsorted(first, start * (1 + ROUND_OFF), side="right") - 1
    return early, late, ~early & ~late & ~at_most(start + horizons, last[holding])


def _by_landmark(cases: Cases, subject: Array, time: Array, mask: Array) -> Array:
    """By case: whether any of the masked rows is known at the landmark."""
    first = np.full(len(cases.cohort), np.inf)
    np.minimum.at(first, subject[mask], time[mask])
    return at_most(first[cases.subject], cases.landmark)


def flag_values(flags: Flags, frozen: FrozenModel, cases: Cases) -> None:
    cohort, training = cases.cohort, frozen.training
    flags.caution(NEW_CENTRE, frozen.in_new_centre(cohort)[cases.subject])
    tracks = (*cohort.marker_covariates.tracks.items(), *cohort.event_covariates.tracks.items())
    columns = [(name, training.layout.range_of(name), t.subject, t.time, t.values) for name, t in tracks]
    for visits, pattern in zip(cohort.markers, training.markers, strict=True):
        subject, known = visits.frame.subject, np.where(visits.before_followup, -np.inf, visits.time)
        for name in (visits.name, *visits.exposures):
            columns.append((name, training.layout.range_of(name), subject, known, visits.frame.columns[name]))
        if pattern.times and cases.rules.check_units:
            # During follow-up, the landmark says how late is too late.
            time = visits.time if visits.before_followup else np.minimum(visits.time, pattern.times.median)
            columns.append((frozen.model.time, pattern.times, subject, known, time))
    for name, limits, subject, known, values in columns:
        if limits is None or isinstance(values, pd.Categorical) or not (unusual := limits.is_unusual(values)).any():
            continue
        impossible = _by_landmark(cases, subject, known, limits.is_impossible(values) & (name not in cases.rules.trust))
        seen = f"the training range ({limits.seen[0]:.3g} to {limits.seen[1]:.3g})"
        flags.withhold(f'{name} is far outside {seen}: check its value and unit, or pass trust="{name}"', impossible)
        flags.caution(f"{name} is outside {seen}", _by_landmark(cases, subject, known, unusual) & ~impossible)


def _last_visits(cases: Cases, visits: MarkerVisits) -> Array:
    """By case: the row of the last value known at the landmark, or -1."""
    subject = visits.frame.subject
    until = np.full(len(cases), np.inf) if visits.before_followup else cases.landmark * (1 + ROUND_OFF)
    last = np.searchsorted(pairs(subject, visits.time), pairs(cases.subject, until), side="right") - 1
    return np.where(np.append(subject, -1)[last] == cases.subject, last, -1)


def _flag_visits(flags: Flags, frozen: FrozenModel, cases: Cases) -> None:
    span = frozen.training.follow_up - frozen.training.entry
    for visits, trajectory, pattern in zip(
        cases.cohort.markers, frozen.trajectories, frozen.training.markers, strict=True
    ):
        last = _last_visits(cases, visits)
        measured = last >= 0
        flags.caution("a marker has no value yet", ~measured)
        if not visits.before_followup:
            gap = pattern.long_gap
            longest = span / 3 if gap is None else max(2 * gap, min(span / 5, 10 * gap))
            stale = measured & (cases.landmark - np.append(visits.time, 0)[last] > longest)
            flags.caution(f"the last value of {visits.name} is long before the landmark", stale)
        if not visits.before_followup and cases.rules.check_units:
            stretched = stretched_until(frozen, cases.cohort, visits, pattern)[cases.subject] > cases.landmark
            reason = f"the visits are further apart than any in training: check the unit of {frozen.model.time}"
            flags.withhold(f"{reason}, or pass check_units=False", stretched)
        # t errors weigh such a value down by themselves.
        if pattern.largest_step and trajectory.family.is_additive and not trajectory.family.heavy_tailed:
            steps = np.abs(np.diff(visits.measurements.response, prepend=np.nan))
            leaps = (
                measured
                & np.append(~first_rows(visits.frame.subject) & ~at_most(steps, pattern.largest_step), False)[last]
            )
            flags.caution(f"the last value of {visits.name} is a leap from the one before: check it", leaps)


def _flag_unlikely_survivors(flags: Flags, frozen: FrozenModel, cases: Cases, guide: Parameters) -> None:
    """Another unit can leave each value within the training range. But then hardly anybody lives with them for long."""
    for visits, trajectory, pattern in zip(
        cases.cohort.markers, frozen.trajectories, frozen.training.markers, strict=True
    ):
        limits = frozen.training.layout.range_of(visits.name)
        if limits is None or visits.before_followup or not trajectory.family.is_additive:
            continue
        subject, values, last = visits.frame.subject, visits.recorded, _last_visits(cases, visits)
        not_low = _by_landmark(cases, subject, visits.time, values >= limits.usual[0])
        not_high = _by_landmark(cases, subject, visits.time, values <= limits.usual[1])
        rows = np.flatnonzero((last >= 0) & ~(not_low & not_high) & ~flags.withheld.all(axis=1))
        rows = rows[visits.time[last[rows]] > cases.cohort.follow_up.entry[cases.subject[rows]]]
        if not len(rows):
            continue
        excess, unseen = np.zeros(len(cases)), np.zeros(len(cases), bool)
        for some in cases.batches(rows):
            excess[some] = _excess_hazard(frozen, cases.histories(some), visits.time[last[some]], guide)
        lasted, mean = (x[last[rows]] for x in running_means(subject, visits.time, visits.measurements.response))
        unseen[rows] = pattern.outlasts(lasted, mean) if pattern.extremes else excess[rows] > IMPLAUSIBLE
        withheld = unseen & (excess > UNLIKELY) & (visits.name not in cases.rules.trust)
        reason = f"lived this long with such values of {visits.name}: check their unit"
        flags.withhold(f'nobody in training {reason}, or pass trust="{visits.name}"', withheld)
        flags.caution(f"few have {reason}", (excess > UNLIKELY) & ~withheld)


def _excess_hazard(frozen: FrozenModel, cohort: Cohort, until: Array, guide: Parameters) -> Array:
    """The cumulative hazard so far along the course that the values show, less that along the typical one."""
    frozen = covering(frozen, max(visits.time.max(initial=0) for visits in cohort.markers))
    history = Likelihood.of_survivors(frozen, cohort, until, 3, guide)
    typical, markers = np.zeros((len(cohort), frozen.width)), replace(history, exposures=())
    if frozen.drifts:
        own = PathSampler.of(markers, guide).modes
    else:
        own = find_modes(markers, guide, typical, tolerance=0.3)[0]
    with np.errstate(all="ignore"):
        hazards = sum(part.cumulative(guide, np.stack([own, typical], axis=2)[..., None]) for part in history.exposures)
    return np.subtract(*np.asarray(hazards)[:, 0, :, 0].T)
