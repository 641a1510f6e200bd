"""A Cox baseline's jumps. They are too many to be coordinates, so each evaluation puts them at their maximum."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jmstan.components.baselines.cox import Cox, RiskSets
from jmstan.data.cohort import Cohort
from jmstan.model.hazard import Hazard
from jmstan.model.table import GammaProcess
from jmstan.support.arrays import Array, Parameters
from jmstan.support.quadrature import Nodes


@dataclass(frozen=True)
class Jumps:
    """Given the effects, a jump is Gamma(shape, rate + its risk set's hazard)."""

    hazard: Hazard
    nodes: Nodes
    sets: RiskSets
    shape: Array
    rate: float

    @classmethod
    def of(cls, hazard: Hazard, cohort: Cohort, count: int, guide: Parameters, prior: GammaProcess) -> Jumps:
        assert isinstance(hazard.baseline, Cox)
        seen = hazard.outcomes(cohort)
        nodes, events = (
            hazard.nodes(cohort, seen.periods, count, guide),
            np.bincount(hazard.baseline.jump_of(seen.events)),
        )
        return cls(hazard, nodes, hazard.baseline.risk_sets(nodes), prior.shape + events, prior.rate)

    @property
    def name(self) -> str:
        return f"{self.hazard.prefix}.increments"

    def nodes_of(self, subjects: slice) -> tuple[Nodes, slice]:
        """Those of some subjects, and their places among all."""
        span = slice(*np.searchsorted(self.nodes.subject, [subjects.start, subjects.stop]))
        return self.nodes.take(np.r_[span], subject=self.nodes.subject[span] - subjects.start), span

    def maximum(self, hazards: Array) -> Array:
        """On the log scale, given each node's expected relative hazard."""
        return self.shape / (self.rate + self.sets.sums(hazards[:, None])[:, 0])

    def bonus(self, jumps: Array, variances: Array) -> float:
        """Integrated out, a jump leaves R^-shape, where R is its risk set's hazard. At their maximum the jumps account
        for log R to first order in the effects. This is the mean of the rest, were R lognormal.
        """
        spread = np.maximum(self.sets.sums(variances[:, None])[:, 0], 0) * (jumps / self.shape) ** 2
        return float(self.shape @ np.log1p(spread)) / 2

    def weights(self, jumps: Array) -> Array:
        return self.hazard.baseline.weights(self.nodes, {self.name: jumps[None]}, self.hazard.prefix)[:, 0]

    def log_density(self, jumps: Array) -> float:
        """Their prior on the log scale, and their part in the events' hazards."""
        return float(self.shape @ np.log(jumps) - self.rate * jumps.sum())
