"""The data of stan_models/fast/data/entry.stan."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np

from jmstan.data.cohort import Cohort
from jmstan.inference.drift.cells import Cells
from jmstan.inference.entry_sample import EntrySample
from jmstan.model.entry import Entrants
from jmstan.model.frozen import FrozenModel
from jmstan.model.hazard import Hazard
from jmstan.model.scores import t_stretch
from jmstan.stan.schema import Data
from jmstan.support.arrays import Array, Parameters
from jmstan.support.quadrature import Nodes


@dataclass(frozen=True)
class Copies:
    """The late entrants' points as further subjects, after the cohort's own. There may be none."""

    cohort: Cohort  # the subjects from the origin, then the copies
    original: Array
    cells: Cells  # of the copies' paths
    entrants: Entrants | None
    stands_for: Array  # how many entrants each of them does

    @classmethod
    def of(cls, frozen: FrozenModel, cohort: Cohort, nodes: int, guide: Parameters) -> Copies:
        sample, everyone = EntrySample.of(frozen, cohort, nodes, guide), np.arange(len(cohort))
        if sample is None:
            return cls(cohort, everyone, Cells(np.empty(0, int), np.empty(0)), None, np.empty(0))
        entrants = sample.entrants
        copied = np.tile(entrants.late, entrants.weights.shape[1])
        entry, original = cohort.follow_up.entry[copied], np.r_[everyone, copied]
        both = frozen.from_origin(cohort).take(original, np.r_[np.full(len(cohort), np.inf), entry])
        return cls(both, original, Cells.until(frozen, entry), entrants, sample.weights)

    def __len__(self) -> int:
        return self.entrants.weights.size if self.entrants else 0

    @property
    def first(self) -> int:
        return len(self.cohort) - len(self)

    def nodes(self, hazard: Hazard) -> Nodes:
        """Of each copy before its entry."""
        if not self.entrants:
            return Nodes(*(np.empty(0, int) for _ in fields(Nodes)))
        nodes = self.entrants.exposures[hazard.number - 1].points
        assert isinstance(nodes, Nodes)
        copied = nodes.subset(np.arange(len(self)) % len(self.entrants.late))
        return copied.take(np.arange(len(copied)), subject=self.first + copied.subject)

    def data(self, frozen: FrozenModel) -> Data:
        entrants, cells, q = self.entrants, self.cells, len(frozen.effects)
        weights, beyond = (entrants.weights, entrants.rest) if entrants else (np.empty((0, 0)), np.empty(0))
        scores = (
            entrants.scores.transpose(1, 2, 0).reshape(frozen.width, -1) if entrants else np.empty((frozen.width, 0))
        )
        stretch = np.empty((len(self), 0))
        if entrants and frozen.effects.distribution.name == "t":
            stretch = t_stretch(scores[None, :q])[0]
        counts = cells.counts[cells.counts > 0]
        return {
            "n_late": len(weights),
            "n_each": weights.shape[1],
            "n_copies": len(self),
            "original": self.original + 1,
            "copy_weights": weights,
            "stands_for": self.stands_for,
            "chance_beyond": beyond,
            "copy_scores": scores[:q],
            "n_stretch_powers": stretch.shape[1],
            "copy_stretch": stretch,
            "n_copy_cells": len(cells),
            "n_copy_knots": len(counts),
            "copy_knot_edges": np.r_[0, np.cumsum(counts)] + 1,
            "copy_cell_knot": cells.knot + 1,
            "copy_path_scores": [scores[drift.first_effect + cells.knot, cells.subject] for drift in frozen.drifts],
        }
