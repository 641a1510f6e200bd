"""The baseline hazard as a curve."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jmstan.arrays import Array, Parameters, batches, sum_by
from jmstan.baselines import Cox
from jmstan.baselines.base import Grid
from jmstan.maths.hazard import Hazard
from jmstan.maths.quadrature import Intervals

if TYPE_CHECKING:
    from jmstan.fit import Fit

NODES = 12
TIMES_AT_ONCE = 64


def baseline_table(fit: Fit, times: Array) -> pd.DataFrame:
    tables, parameters = [], fit.draws.flat
    for hazard in fit.frozen.hazards:
        for stratum, levels in enumerate(hazard.strata):
            labels = {"cause": hazard.cause.name} if fit.model.names_causes else {}
            labels |= {"stratum": ", ".join(levels)} if any(each.cause.strata for each in fit.frozen.hazards) else {}
            start, before = 0.0, np.zeros(1)
            for some in (times[rows] for rows in batches(len(times), TIMES_AT_ONCE)):
                edges = np.r_[start, some]
                steps = baseline_steps(hazard, stratum, edges, parameters)
                cumulative = before + steps.cumsum(axis=0)
                start, before = some[-1], cumulative[-1]
                with np.errstate(all="ignore"):
                    rate = _rate(hazard, stratum, some, parameters)
                    rate = steps / np.diff(edges)[:, None] if isinstance(hazard.baseline, Cox) else rate
                    columns = _band("hazard", rate) | _band("cumulative", cumulative)
                tables.append(pd.DataFrame({**labels, "time": some, **columns}))
    return pd.concat(tables, ignore_index=True)


def baseline_steps(hazard: Hazard, stratum: int, edges: Array, parameters: Parameters) -> Array:
    """(gaps, draws): the baseline's integral over each gap between the edges."""
    pieces = Intervals.between(edges[None]).split_all(hazard.baseline.breaks)
    grid = Grid(NODES, hazard.baseline_values(parameters).mean(axis=2), varies=False)
    nodes = hazard.baseline.nodes(pieces, np.full(len(pieces), stratum), grid)
    parts = _rate(hazard, stratum, nodes.time, parameters) * hazard.baseline.weights(nodes, parameters, hazard.prefix)
    return sum_by(nodes.slot, parts, len(edges) - 1)


def _rate(hazard: Hazard, stratum: int, time: Array, parameters: Parameters) -> Array:
    return np.exp(hazard.log_baseline(hazard.baseline.basis(time), np.full(len(time), stratum), parameters))


def _band(name: str, draws: Array) -> dict[str, Array]:
    draws = np.where(np.isfinite(draws).all(axis=1, keepdims=True), draws, np.nan)  # a Weibull hazard at time zero
    lower, upper = np.quantile(draws, [0.025, 0.975], axis=1)
    return {name: draws.mean(axis=1), f"{name}_lower": lower, f"{name}_upper": upper}
