"""The Weibull baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jmstan.components.baselines.base import Baseline, Grid, Outcomes, level
from jmstan.components.parameter import Parameter, positive
from jmstan.components.priors import Prior
from jmstan.support.arrays import Array
from jmstan.support.errors import lists_arguments
from jmstan.support.quadrature import Intervals, Nodes, gauss_nodes


@lists_arguments
@dataclass(frozen=True)
class Weibull(Baseline):
    """h0(t) = rate * shape * t^(shape - 1)."""

    kind = "weibull"
    stan_function = "weibull_baseline"
    usual_nodes, positive_rows = 4, ("shape",)

    def describe(self) -> str:
        return "h0(t) = exp(log_rate) * shape * t^(shape - 1)"

    def rows(self) -> list[tuple[str, ...]]:
        return [("log_rate",), ("shape",)]

    def basis(self, time: Array) -> Array:
        return np.column_stack([np.ones(len(time)), np.log(time)])

    def coefficients(self, values: Array) -> Array:
        log_rate, shape = values[:, 0], values[:, 1]
        return np.stack([log_rate + np.log(shape), shape - 1], axis=1)

    def parameters(
        self, prefix: str, names: Sequence[Sequence[str]], outcomes: Outcomes, centre: Mapping[str, float]
    ) -> list[Parameter]:
        # Centred, the rate is the cumulative hazard at a typical event time, which the data fix best.
        log_time = float(np.log(outcomes.events.time.mean()))
        result = []
        for log_rate, shape in names:
            result.append(level(log_rate, outcomes, {log_rate: 1.0, shape: log_time, **centre}))
            result.append(positive(shape, "shape", 1.0, Prior("lognormal", (0.0, 1.0))))
        return result

    def nodes(self, intervals: Intervals, stratum: Array, grid: Grid) -> Nodes:
        return gauss_nodes(intervals, stratum, grid.count, np.clip(grid.values[stratum, 1], 0.1, 20))
