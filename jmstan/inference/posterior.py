"""Everything that defines one posterior: the frozen model, the cohort, the priors and the pilot."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from jmstan.data.cohort import Cohort
from jmstan.inference.defaults import event_parameters, marker_parameters
from jmstan.inference.identifiability import check_identified
from jmstan.inference.pilot import Pilot, run_pilot
from jmstan.inference.priors import build_table, with_own_priors
from jmstan.model.frozen import FrozenModel
from jmstan.model.likelihood import Likelihood
from jmstan.model.table import ParameterTable
from jmstan.support.arrays import Array


@dataclass(frozen=True)
class Posterior:
    frozen: FrozenModel
    cohort: Cohort
    markers: Likelihood
    pilot: Pilot
    table: ParameterTable

    @classmethod
    def of(cls, frozen: FrozenModel, cohort: Cohort, prior_only: bool = False) -> Self:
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

    @property
    def reported(self) -> list[str]:
        return [row.name for row in self.table.free]
