"""The training cohort with a time for every event, for the checks that need one."""

from dataclasses import replace

import numpy as np

from jmstan.data.cohort import Cohort
from jmstan.inference.result import Result
from jmstan.predict.simulation import NODES, event_times
from jmstan.support.arrays import Array, batches, select_draws
from jmstan.support.quadrature import Intervals

SUBJECTS_AT_ONCE = 1000


def with_event_times(fit: Result) -> Cohort:
    """An event that is only known to lie in an interval gets a time in it, from one draw of the posterior.

    Under a true model the completed cohort is distributed as a replicated one (a completed-data check). The times are
    the model's own, so it shows no misfit that the intervals hide.
    """
    cohort, rng = fit.training(), np.random.default_rng(fit.options.seed)
    rows = cohort.follow_up
    if not rows.has_intervals:
        return cohort
    (hazard,), (parameters, effects) = fit.frozen.hazards, fit.draws.with_effects()
    draw, stop = rng.integers(effects.shape[3], size=1), rows.stop.copy()
    parameters, effects = select_draws(parameters, draw), effects[..., draw].astype(float)
    hidden = np.flatnonzero(rows.survived < rows.stop)
    for who in (hidden[part] for part in batches(len(hidden), SUBJECTS_AT_ONCE)):
        some, span = cohort.take(who), (rows.survived[who], rows.stop[who])
        within = hazard.over(some, Intervals.between(np.column_stack(span)), NODES, parameters)
        budget = hazard_used(within.cumulative(parameters, effects[who]).ravel(), rng.random(len(who)))
        stop[who] = np.minimum(event_times(hazard, some, parameters, effects[who], budget, *span), stop[who])
    return replace(cohort, follow_up=replace(rows, stop=stop, earliest=None))


def hazard_used(whole: Array, level: Array) -> Array:
    """That quantile of the cumulative hazard at an event which came before it reached `whole`."""
    return -np.log1p(level * np.expm1(-whole))
