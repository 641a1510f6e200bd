"""Everything that defines one posterior: the frozen model, the cohort, the priors and the pilot."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jmstan.data.cohort import Cohort
from jmstan.inference.defaults import event_parameters, marker_parameters
from jmstan.inference.identifiability import check_identified
from jmstan.inference.nuts.hazard_data import hazard_data
from jmstan.inference.nuts.stan_data import Data, marker_data, parameter_data
from jmstan.inference.nuts.whitening import Whitening
from jmstan.inference.pilot import Pilot, run_pilot
from jmstan.inference.priors import build_table, with_own_priors
from jmstan.model.frozen import FrozenModel
from jmstan.model.likelihood import Likelihood
from jmstan.model.table import ParameterTable
from jmstan.spec.markers import Curve
from jmstan.stan.engines.base import Run
from jmstan.support.arrays import Array, Parameters


@dataclass(frozen=True)
class Posterior:
    frozen: FrozenModel
    cohort: Cohort
    markers: Likelihood
    pilot: Pilot
    table: ParameterTable

    @classmethod
    def of(cls, frozen: FrozenModel, cohort: Cohort, prior_only: bool = False) -> Posterior:
        """With `prior_only` the data need not identify the model."""
        rows = marker_parameters(frozen, cohort)
        markers = Likelihood.of_markers(frozen, cohort)
        pilot = run_pilot(markers, rows)
        if not prior_only:
            start = {row.name: np.array([row.start]) for row in rows}
            check_identified(frozen, cohort, markers, start, pilot, with_own_priors(frozen, rows))
        rows += event_parameters(frozen, cohort, pilot.parameters, pilot.effects)
        return cls(frozen, cohort, markers, pilot, build_table(frozen, cohort, rows))

    @property
    def rough_parameters(self) -> dict[str, Array]:
        return {row.name: np.array([row.start]) for row in self.table.rows} | self.pilot.parameters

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
    def reported(self) -> list[str]:
        return [row.name for row in self.table.free]

    @property
    def all_gaussian(self) -> bool:
        return bool(self._settled_data["all_gaussian"])

    @property
    def has_curves(self) -> bool:
        return any(isinstance(trajectory.marker, Curve) for trajectory in self.frozen.trajectories)

    @cached_property
    def _settled_data(self) -> Data:
        return parameter_data(self.table) | marker_data(self.frozen, self.cohort, self.markers, self.table, self.pilot)
