"""A cohort's outcomes, drawn again from the posterior."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jmstan.assess.validation.product_limit import incidence, tied
from jmstan.data.cohort import Cohort, FollowUp
from jmstan.inference.result import Result
from jmstan.model.entry import draw_entrants
from jmstan.support.arrays import Array, Parameters, average_draws, batches, select_draws, spread
from jmstan.support.quadrature import Intervals

SLOTS = 24
SUBJECTS_AT_ONCE = 200
# Under delayed entry the curves start once this many have entered. Before that one event could take them to zero.
FIRST_ENTRANTS = 10
# The distribution of censoring is estimated within bands of entry time, each of at least this many rows.
ROWS_IN_A_BAND = 50
MOST_BANDS = 20


def replicate_follow_up(
    fit: Result, cohort: Cohort, count: int, rng: np.random.Generator
) -> tuple[Array, Iterator[FollowUp]]:
    """A grid of times, and replicated outcomes that are exact at them.

    Replicates draw new effects, so this checks their distribution too, and keep the cohort's entry and censoring.
    """
    follow_up, flat = cohort.follow_up, fit.draws.flat
    parameters = select_draws(flat, spread(len(flat[fit.names[0]]), count))
    start, end = np.sort(follow_up.entry)[: min(FIRST_ENTRANTS, len(cohort) // 10 + 1)][-1], follow_up.exit.max()
    # Closer together at the start of time, where a hazard can change fast.
    grid = start + (end - start) * np.linspace(0, 1, SLOTS + 1) ** (1 if start > end / SLOTS else 1.5)
    parts = (cohort.take(rows) for rows in batches(len(cohort), SUBJECTS_AT_ONCE))
    drawn = [_replicate_events(fit, part, np.r_[0, grid], parameters, rng) for part in parts]
    time, cause = (np.concatenate(part) for part in zip(*drawn, strict=True))
    strata = [hazard.points(cohort, follow_up.subject, follow_up.stop).stratum for hazard in fit.frozen.hazards]
    return grid, _replicate_rows(follow_up, strata, time, cause, rng)


def _replicate_events(
    fit: Result, cohort: Cohort, grid: Array, parameters: Parameters, rng: np.random.Generator
) -> tuple[Array, Array]:
    """(subjects, draws) times and causes, with the cumulative hazards linear between the grid's times."""
    edges = np.maximum(grid, cohort.follow_up.entry[:, None])
    effects = draw_entrants(fit.frozen, cohort, parameters, rng)
    guide, times = average_draws(parameters), []
    for hazard in fit.frozen.hazards:
        with np.errstate(all="ignore"):
            exposure = hazard.over(cohort, Intervals.between(edges), 2, guide)
            steps = exposure.cumulative(parameters, effects, len(grid) - 1)[:, :, 0]
            before = np.pad(steps[:, :-1].cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
            left = rng.exponential(size=steps[:, :1].shape) - before
            lived = np.clip(left / steps, 0, 1)
        reached = edges[:, :1] + np.einsum("nsd,ns->nd", lived, np.diff(edges))
        times.append(np.where(lived.min(axis=1) < 1, reached, np.inf))
    return np.min(times, axis=0), np.argmin(times, axis=0) + 1


def _replicate_rows(
    rows: FollowUp, strata: list[Array], time: Array, cause: Array, rng: np.random.Generator
) -> Iterator[FollowUp]:
    """For each draw, the cohort's start-stop rows with replicated outcomes, from the subjects' (time, cause).

    Covariates are unknown after a subject's own event, so each row is replicated by itself, given survival to its
    start. Where a replicate has failed by then, one of the subject's that has not takes its place.
    """
    draws, failed = time.shape[1], rows.cause > 0
    order, alive = np.argsort(time, axis=1), sum(each[rows.subject] > rows.start for each in time.T)
    for draw, later in enumerate(_censoring_after_events(rows, strata, draws, rng).T):
        spare = order[rows.subject, draws - 1 - (alive * rng.random(len(failed))).astype(int)]
        chosen = rows.subject, np.where(time[rows.subject, draw] > rows.start, draw, spare)
        stop = rows.stop.copy()
        stop[failed] = later
        fails = (rows.start < time[chosen]) & (time[chosen] <= stop)
        yield FollowUp(rows.subject, rows.start, np.where(fails, time[chosen], stop), cause[chosen] * fails)


def _censoring_after_events(rows: FollowUp, strata: list[Array], draws: int, rng: np.random.Generator) -> Array:
    """(rows with an event, draws): when each would have ended without it.

    Its length is drawn from the reverse Kaplan-Meier curve of like rows: those with the same strata and place among
    their subject's rows, and a similar start. That suits follow-up that ends at an age, a date or after a set time.
    """
    place = np.arange(len(rows.subject)) - np.searchsorted(rows.subject, rows.subject)
    starts = pd.Series(rows.start).groupby([place, *strata])
    bands = np.clip(starts.transform("size") // ROWS_IN_A_BAND, 1, MOST_BANDS)
    band = np.ceil(starts.rank(pct=True) * bands)
    length, failed = tied(rows.stop - rows.start)[0], rows.cause > 0
    result, position = np.empty((failed.sum(), draws)), np.cumsum(failed) - 1
    for like in band.groupby([place, *strata, band]).indices.values():
        lengths, events = np.unique(length[like]), like[failed[like]]
        ended = incidence(length[like], ~failed[like], 1, lengths, np.zeros(len(like)))
        # A row can be censored at the very time of an event.
        reached = np.r_[0, ended][np.searchsorted(lengths, length[events])][:, None]
        drawn = np.searchsorted(ended, reached + (1 - reached) * rng.random((len(events), draws)))
        stop = rows.start[events, None] + lengths[np.minimum(drawn, len(lengths) - 1)]
        result[position[events]] = np.clip(stop, rows.stop[events, None], rows.stop[like].max())
    return result
