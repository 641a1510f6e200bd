"""Everything that defines one posterior: the frozen model, the cohort, the priors and the pilot."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jmstan.data.cohort import Cohort
from jmstan.inference.association_ranges import with_association_ranges
from jmstan.inference.defaults import event_parameters, marker_parameters
from jmstan.inference.drift.defaults import with_drift_parameters
from jmstan.inference.drift.preparing import Drifts, prepare_drifts
from jmstan.inference.identifiability import check_identified
from jmstan.inference.pilot import Pilot, run_pilot
from jmstan.inference.priors import build_table, with_own_priors
from jmstan.model.frozen import FrozenModel
from jmstan.model.likelihood import Likelihood
from jmstan.model.table import ParameterTable
from jmstan.support.arrays import Array, Parameters


@dataclass(frozen=True)
class Posterior:
    frozen: FrozenModel
    cohort: Cohort
    markers: Likelihood
    pilot: Pilot
    table: ParameterTable
    drifts: Drifts | None = None

    @classmethod
    def of(cls, frozen: FrozenModel, cohort: Cohort, prior_only: bool = False) -> Self:
        """With `prior_only` the data need not identify the model."""
        smooth = frozen.smooth  # it gives the priors their scales
        rows = marker_parameters(smooth, cohort)
        markers = Likelihood.of_markers(smooth, cohort)
        pilot = run_pilot(markers, rows)
        if not prior_only:
            start = {row.name: np.array([row.start]) for row in rows}
            check_identified(smooth, cohort, markers, start, pilot, with_own_priors(frozen, rows))
        frozen = with_association_ranges(frozen, cohort, pilot)
        rows += event_parameters(frozen.smooth, cohort, pilot.parameters, pilot.effects)
        table = build_table(frozen, cohort, with_drift_parameters(frozen, cohort, rows))
        if not frozen.drifts or prior_only:
            return cls(frozen, cohort, markers, pilot, table)
        drifts = prepare_drifts(frozen, cohort, pilot, table.rows, with_own_priors(frozen, table.rows))
        return cls(drifts.frozen, cohort, drifts.markers, drifts.pilot, table, drifts)

    def widened(self, draws: Parameters) -> Self | None:
        """With more knots or wider boxes, if the draws show that the rough fit chose too few or too narrow ones."""
        if not self.drifts or not (drifts := self.drifts.widened(self.cohort, self.table.rows, draws)):
            return None
        return replace(self, frozen=drifts.frozen, markers=drifts.markers, pilot=drifts.pilot, drifts=drifts)

    @property
    def rough_parameters(self) -> dict[str, Array]:
        return {row.name: np.array([row.start]) for row in self.table.rows} | self.pilot.parameters

    @property
    def reported(self) -> list[str]:
        return [row.name for row in self.table.free]
