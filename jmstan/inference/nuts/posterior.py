"""A posterior as the fast Stan program sees it."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from jmstan.inference.drift.cells import Cells
from jmstan.inference.nuts.hazard_data import hazard_data
from jmstan.inference.nuts.stan_data import Data, marker_data, parameter_data
from jmstan.inference.nuts.whitening import Whitening
from jmstan.inference.posterior import Posterior
from jmstan.model.table import ParameterTable
from jmstan.spec.markers import Curve
from jmstan.stan.engines.base import Run
from jmstan.support.arrays import Array, Parameters


class StanPosterior(Posterior):
    @classmethod
    def over(cls, posterior: Posterior) -> StanPosterior:
        return cls(**vars(posterior))

    @cached_property
    def sampled(self) -> ParameterTable:
        """The table with the bounds that Stan has."""
        return self.drifts.boxed(self.table) if self.drifts else self.table

    @cached_property
    def cells(self) -> Cells:
        return Cells.of(self.frozen, self.cohort)

    @cached_property
    def path_places(self) -> Array:
        """Each subject and effect that Stan's `path` holds."""
        places = [(self.cells.subject, drift.first_effect + self.cells.knot) for drift in self.frozen.drifts]
        return np.hstack([np.empty((2, 0), int), *places])

    def rough_whitening(self) -> Whitening:
        size = len(self.cohort)
        by_role = {"smoothing": 1.0, "centre sd": 0.25}
        steps = [1.0 if row.shrunk_by else by_role.get(row.role, row.unit / np.sqrt(size)) for row in self.table.free]
        location = self.sampled.unconstrain(self.pilot.parameters)
        return replace(Whitening.plain(location, np.diag(steps), size, self.frozen.width), cells=self.path_places)

    def stan_data(self, whitening: Whitening, nodes: int, parameters: Parameters) -> Data:
        """`parameters` only guide the placing of the nodes."""
        return (
            self._settled_data | hazard_data(self.frozen, self.cohort, self.table, nodes, parameters) | whitening.data()
        )

    def draws_of(self, run: Run, rng: np.random.Generator | None = None) -> tuple[dict[str, Array], Array]:
        """A run's parameters and (subjects, effects, 1, draws) effects, one chain after another.

        With `rng` the paths go on past each subject's exit, where no data bear on them; without, they are zero there.
        """
        parameters = self.table.named(run.theta.reshape(-1, run.theta.shape[2]))
        effects = run.effects.reshape(-1, len(self.cohort), len(self.frozen.effects))
        effects = effects.transpose(1, 2, 0)[:, :, None]
        if self.drifts:
            effects = np.pad(effects, ((0, 0), (0, self.frozen.width - effects.shape[1]), (0, 0), (0, 0)))
            effects[*self.path_places, 0] = run.paths.reshape(-1, run.paths.shape[2]).T
            for drift in self.frozen.drifts:
                if rng:
                    drift.continued(rng, parameters, effects[:, drift.effects], self.cells.needed)
        return parameters, effects

    @property
    def all_gaussian(self) -> bool:
        """Whether the trajectories' effects are whitened exactly, given any of log sigmas."""
        return bool(self._settled_data["all_gaussian"])

    @property
    def spreads_vary(self) -> bool:
        """Whether some effects' conditional SDs follow the parameters in ways that the whitening does not know."""
        return not self.all_gaussian or self.frozen.model.has_variability

    @property
    def has_curves(self) -> bool:
        return any(isinstance(trajectory.marker, Curve) for trajectory in self.frozen.trajectories)

    @cached_property
    def _settled_data(self) -> Data:
        return parameter_data(self.sampled) | marker_data(self, self.cells)
