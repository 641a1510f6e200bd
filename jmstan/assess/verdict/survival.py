"""Findings on the events: their number by period, against replicated cohorts."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from jmstan.assess.checks.completion import with_event_times
from jmstan.assess.checks.errors import MOST_SUBJECTS
from jmstan.assess.checks.replicates import replicate_follow_up
from jmstan.assess.verdict import remedies
from jmstan.assess.verdict.finding import Departure, Finding, rounded, strongest
from jmstan.data.cohort import FollowUp
from jmstan.inference.result import Result
from jmstan.support.arrays import Array

PERIODS = 6
EVENTS_IN_A_PERIOD = 15
REPLICATES = 100
NEGLIGIBLE = 0.2  # the log of a ratio of rates


def survival(fit: Result, rng: np.random.Generator) -> Iterator[Finding]:
    cohort = with_event_times(fit)
    cohort = cohort.take(rng.permutation(len(cohort))[:MOST_SUBJECTS])
    grid, replicates = replicate_follow_up(fit, cohort, REPLICATES, rng)
    outcomes = [cohort.follow_up, *replicates]
    at_risk = np.array([[(np.clip(time, x.start, x.stop) - x.start).sum() for time in grid] for x in outcomes])
    for hazard in fit.frozen.hazards:
        events = np.array([_events_by(grid, each, hazard.number) for each in outcomes])
        edges = _edges(events[0])
        counts, exposures = np.diff(events[:, edges]), np.diff(at_risk[:, edges])
        # In the observed time at risk. The square root of a count is near Gaussian.
        counts = counts * exposures[0] / np.maximum(exposures, np.finfo(float).tiny)
        roots, expected = np.sqrt(counts + 3 / 8), counts[1:].mean(axis=0)
        z = (roots[0] - roots[1:].mean(axis=0)) / np.maximum(roots[1:].std(axis=0), 0.5)
        sizes = np.log((counts[0] + 0.5) / (expected + 0.5))
        place, p_value = strongest(
            [Departure(x, 2 * stats.norm.sf(abs(far)), abs(x) > NEGLIGIBLE) for x, far in zip(sizes, z, strict=True)]
        )
        what = f"events of {hazard.cause.name}" if fit.model.names_causes else "events"
        start, stop = grid[edges[place : place + 2]]
        among = f" among {len(cohort):,} sampled subjects" * (len(cohort) < len(fit.training()))
        yield Finding(
            p_value,
            f"The {what} come about as often, and as early, as in replicated cohorts.",
            f"Where {fit.model.clock} is {rounded(start)} to {rounded(stop)} there are {counts[0, place]:.0f} "
            f"{what}{among}, but replicated cohorts have {expected[place]:.0f} in as much time at risk.",
            remedies.survival(fit, hazard),
        )


def _events_by(times: Array, rows: FollowUp, cause: int) -> Array:
    return np.searchsorted(np.sort(rows.stop[rows.cause == cause]), times, side="right")


def _edges(events: Array) -> Array:
    """Places on the grid that share the observed events out evenly, and so do not move with the seed."""
    count = int(np.clip(events[-1] // EVENTS_IN_A_PERIOD, 2, PERIODS))
    inner = abs(events[:, None] - np.linspace(events[0], events[-1], count + 1)[1:-1]).argmin(axis=0)
    return np.unique(np.r_[0, inner, len(events) - 1])
