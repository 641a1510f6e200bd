"""A posterior as the fast Stan program sees it."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from jmstan.inference.nuts.hazard_data import hazard_data
from jmstan.inference.nuts.stan_data import Data, marker_data, parameter_data
from jmstan.inference.nuts.whitening import Whitening
from jmstan.inference.posterior import Posterior
from jmstan.spec.markers import Curve
from jmstan.stan.engines.base import Run
from jmstan.support.arrays import Array, Parameters


class StanPosterior(Posterior):
    @classmethod
    def over(cls, posterior: Posterior) -> StanPosterior:
        return cls(**vars(posterior))

    def rough_whitening(self) -> Whitening:
        size = len(self.cohort)
        steps = [
            1.0 if row.shrunk_by or row.role == "smoothing" else row.unit / np.sqrt(size) for row in self.table.free
        ]
        location = self.table.unconstrain(self.pilot.parameters)
        return Whitening.plain(location, np.diag(steps), size, len(self.frozen.effects))

    def stan_data(self, whitening: Whitening, nodes: int, parameters: Parameters) -> Data:
        """`parameters` only guide the placing of the nodes."""
        return (
            self._settled_data | hazard_data(self.frozen, self.cohort, self.table, nodes, parameters) | whitening.data()
        )

    def draws_of(self, run: Run) -> tuple[dict[str, Array], Array]:
        """A run's parameters and (subjects, effects, 1, draws) effects, one chain after another."""
        parameters = self.table.named(run.theta.reshape(-1, run.theta.shape[2]))
        effects = run.effects.reshape(-1, len(self.cohort), len(self.frozen.effects))
        return parameters, effects.transpose(1, 2, 0)[:, :, None]

    @property
    def all_gaussian(self) -> bool:
        return bool(self._settled_data["all_gaussian"])

    @property
    def has_curves(self) -> bool:
        return any(isinstance(trajectory.marker, Curve) for trajectory in self.frozen.trajectories)

    @cached_property
    def _settled_data(self) -> Data:
        return parameter_data(self.table) | marker_data(self.frozen, self.cohort, self.markers, self.table, self.pilot)
