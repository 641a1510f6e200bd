"""A binary outcome, as a single chance of the event at time 1. Subjects without it are followed to time 2.

Prediction and accuracy then serve it unchanged, at landmark 0 and horizon 1.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jmstan.components.baselines.base import Baseline, Grid, Outcomes, level
from jmstan.components.parameter import Parameter
from jmstan.support.arrays import Array
from jmstan.support.quadrature import Intervals, Nodes


@dataclass(frozen=True)
class Logistic(Baseline):
    kind, ratio, is_timed = "logistic", "Odds", False

    def describe(self) -> str:
        return "a logistic regression: h0 is the odds exp(Intercept)"

    def rows(self) -> list[tuple[str, ...]]:
        return [("Intercept",)]

    def basis(self, time: Array) -> Array:
        return np.ones((len(time), 1))

    def parameters(
        self, prefix: str, names: Sequence[Sequence[str]], outcomes: Outcomes, centre: Mapping[str, float]
    ) -> list[Parameter]:
        return [level(name, outcomes, {name: 1.0, **centre}) for (name,) in names]

    def nodes(self, intervals: Intervals, stratum: Array, grid: Grid) -> Nodes:
        holds = (intervals.start < 1) & (intervals.stop >= 1)
        ones = np.ones(holds.sum())
        return Nodes(intervals.subject[holds], ones, ones, stratum[holds], intervals.slot[holds], ones)

    def hazard(self, log_hazard: Array) -> Array:
        return np.logaddexp(0, log_hazard)
