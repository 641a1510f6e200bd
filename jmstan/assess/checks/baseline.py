"""The baseline hazard as a curve."""

import warnings

import numpy as np
import pandas as pd

from jmstan.assess.typical import knows_typical, typical_subject, typical_values
from jmstan.components.baselines import Piecewise, Weibull
from jmstan.components.baselines.base import Grid
from jmstan.data.cohort import Cohort
from jmstan.inference.result import Result
from jmstan.model.hazard import Hazard
from jmstan.predict.cases import Times, read_times
from jmstan.support import limits
from jmstan.support.arrays import Array, Parameters, at_most, batches, sum_by
from jmstan.support.quadrature import Intervals, Points

NODES = 12
TIMES_AT_ONCE = 64


def baseline_table(fit: Result, at: Times | None = None, typical: bool = True) -> pd.DataFrame:
    """Of a typical subject, whose markers follow the mean trajectory; or else with every term at zero."""
    known = fit.frozen.training
    times = np.linspace(known.entry, known.follow_up, 51)[1:] if at is None else read_times("times", at)
    tables, parameters = [], fit.draws.flat
    if typical and not knows_typical(fit.frozen):
        warnings.warn(
            "This stored fit does not know its covariates' medians, so the baseline is that with every term at zero. "
            "with_data gives it them.",
            stacklevel=3,
        )
        typical = False
    subject = typical_subject(fit.frozen) if typical else None
    for hazard in fit.frozen.smooth.hazards:
        for stratum, levels in enumerate(hazard.strata):
            labels = {"cause": hazard.cause.name} if fit.model.names_causes else {}
            labels |= {"stratum": ", ".join(levels)} if any(each.cause.strata for each in fit.frozen.hazards) else {}
            spans = np.reshape(fit.frozen.training.at_risk[hazard.number - 1][stratum], (-1, 2))
            # Before the first entry only a Weibull's form says anything. A spline can run to any size there.
            origin = spans[0, 0] if len(spans) and not isinstance(hazard.baseline, Weibull) else 0.0
            start, before = 0.0, np.zeros(1)
            for some in (times[rows] for rows in batches(len(times), TIMES_AT_ONCE)):
                edges = np.maximum(np.r_[start, some], origin)
                steps = baseline_steps(hazard, stratum, edges, parameters, subject)
                cumulative = before + steps.cumsum(axis=0)
                start, before = some[-1], cumulative[-1]
                with np.errstate(all="ignore"):
                    rate = _rate(hazard, stratum, some, parameters, subject)
                    rate = steps / _time_at_risk(spans, edges)[:, None] if hazard.baseline.has_jumps else rate
                    covered = (at_most(spans[:, :1], some) & at_most(some, spans[:, 1:])).any(axis=0)
                    has_rate, has_integral = _supported(hazard, spans, origin, some, covered)
                    columns = _band("hazard", rate, has_rate) | _band("cumulative", cumulative, has_integral)
                flag = np.where(covered, "", "nobody was at risk")
                tables.append(pd.DataFrame({**labels, "time": some, **columns, "flag": flag}))
    table = pd.concat(tables, ignore_index=True)
    table.attrs["subject"] = typical_values(fit.frozen) if typical else {}
    return table


def baseline_steps(
    hazard: Hazard, stratum: int, edges: Array, parameters: Parameters, subject: Cohort | None = None
) -> Array:
    """(gaps, draws): the baseline's integral over each gap between the edges."""
    pieces = Intervals.between(edges[None]).split_all(hazard.baseline.breaks)
    pieces = pieces if subject is None else hazard.smooth_pieces(subject, pieces)
    grid = Grid(NODES, hazard.baseline_values(parameters).mean(axis=2), varies=subject is not None)
    nodes = hazard.baseline.nodes(pieces, np.full(len(pieces), stratum), grid)
    parts = _rate(hazard, stratum, nodes.time, parameters, subject) * hazard.baseline.weights(
        nodes, parameters, hazard.prefix
    )
    return sum_by(nodes.slot, parts, len(edges) - 1)


def _time_at_risk(spans: Array, edges: Array) -> Array:
    """For how long anybody was at risk between each edge and the next."""
    return np.diff(np.clip(edges, spans[:, :1], spans[:, 1:]), axis=1).sum(axis=0)


def _supported(hazard: Hazard, spans: Array, origin: float, times: Array, covered: Array) -> tuple[Array, Array]:
    """Where the data bear on the hazard, and on its integral. Elsewhere there is only the prior, or a false zero."""
    if hazard.baseline.has_jumps:
        return covered, covered
    cuts = hazard.baseline.breaks if isinstance(hazard.baseline, Piecewise) else np.empty(0)
    informed, piece = _time_at_risk(spans, np.r_[0, cuts, np.inf]) > 0, np.searchsorted(cuts, times)
    begun, unbroken = at_most(origin, times), np.logical_and.accumulate(informed | (np.r_[cuts, np.inf] <= origin))
    return begun & informed[piece], begun & unbroken[piece]


def _rate(hazard: Hazard, stratum: int, time: Array, parameters: Parameters, subject: Cohort | None) -> Array:
    points = Points(np.zeros(len(time), int), time, time, np.full(len(time), stratum))
    if subject is None or not len(time):
        return np.exp(hazard.log_baseline(hazard.baseline.basis(time), points.stratum, parameters))
    effects = np.zeros((1, limits.EFFECTS, 1, 1))  # as many as any model has
    return np.exp(hazard.at(subject, points).log_hazard(parameters, effects)[:, 0])


def _band(name: str, draws: Array, supported: Array) -> dict[str, Array]:
    finite = np.isfinite(draws).all(axis=1)  # not a Weibull hazard at time zero
    draws = np.where((supported & finite)[:, None], draws, np.nan)
    lower, upper = np.quantile(draws, [0.025, 0.975], axis=1)
    return {name: draws.mean(axis=1), f"{name}_lower": lower, f"{name}_upper": upper}
