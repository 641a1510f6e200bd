"""The sum of all late entrants' log chances of entry, from a few of them, so that it costs the same for any cohort."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jmstan.data.cohort import Cohort
from jmstan.model.entry import Entrants
from jmstan.model.frozen import FrozenModel
from jmstan.support.arrays import Array, Parameters, stack

LEAST, FOR_EACH_NODE, FOR_EACH_PARAMETER = 192, 32, 6  # subjects
NUDGE = 1e-6


@dataclass(frozen=True)
class EntrySample:
    """A systematic sample, with weights calibrated so that the sum is exact to first order around the guide.

    It grows with the nodes, so the quadrature check covers what is left.
    """

    entrants: Entrants
    weights: Array

    @classmethod
    def of(cls, frozen: FrozenModel, cohort: Cohort, nodes: int, guide: Parameters) -> EntrySample | None:
        if not (everyone := Entrants.of(frozen, cohort, nodes, guide)):
            return None
        names = [name for name, value in guide.items() if value.ndim == 1]
        count = max(LEAST, FOR_EACH_PARAMETER * len(names)) + FOR_EACH_NODE * nodes
        if len(everyone.late) <= count:
            return cls(everyone, np.ones(len(everyone.late)))
        values = stack(guide, names)
        nudged = values + np.eye(len(names), len(names) + 1, 1) * NUDGE * (abs(values) + np.sqrt(NUDGE))
        logs = everyone.log_chance(dict(zip(names, nudged, strict=True)))[everyone.late]
        features = np.column_stack([logs[:, 0], logs[:, 1:] - logs[:, :1]])
        features /= np.maximum(np.linalg.norm(features, axis=0), 1e-12)
        # Subjects are drawn in proportion to their influence, in order of their chances.
        sizes, order = np.linalg.norm(features, axis=1) + 1e-12, np.argsort(logs[:, 0], kind="stable")
        marks = (np.arange(count) + 0.5) / count * sizes.sum()
        chosen, times = np.unique(order[np.searchsorted(sizes[order].cumsum(), marks)], return_counts=True)
        weights, own = times * sizes.sum() / (count * sizes[chosen]), features[chosen]
        change = np.linalg.lstsq((own * weights[:, None]).T, features.sum(axis=0) - weights @ own, rcond=1e-5)[0]
        return cls(everyone.subset(chosen), weights * (1 + change))

    def total(self, parameters: Parameters) -> Array:
        """By draw."""
        return self.weights @ self.entrants.log_chance(parameters)[self.entrants.late]
