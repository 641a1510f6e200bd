"""The piecewise constant baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jmstan.components.baselines.base import Baseline, Grid, Outcomes, increasing, inner_quantiles, level
from jmstan.components.parameter import Parameter
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError, lists_arguments
from jmstan.support.quadrature import Intervals, Nodes, gauss_nodes


@lists_arguments
@dataclass(frozen=True)
class Piecewise(Baseline):
    """A constant rate on (0, cut 1], (cut 1, cut 2], ... By default the cuts are the event times' quartiles."""

    cuts: Sequence[float] | None = None

    kind = "piecewise"

    def __post_init__(self) -> None:
        if self.cuts is not None:
            object.__setattr__(self, "cuts", increasing("cuts", self.cuts))

    def placed(self, outcomes: Outcomes) -> Self:
        if self.cuts is None:
            return replace(self, cuts=inner_quantiles(outcomes, 3))
        if self.cuts and self.cuts[-1] >= outcomes.end:
            raise InputError(f"The cut {self.cuts[-1]:g} is past all follow-up, which ends at {outcomes.end:g}.")
        return self

    @property
    def is_placed(self) -> bool:
        return self.cuts is not None

    @property
    def breaks(self) -> Array:
        return np.array(self.cuts, float)

    def describe(self) -> str:
        cuts = "the quartiles of the event times" if self.cuts is None else ", ".join(f"{c:.4g}" for c in self.cuts)
        return f"h0(t) = exp(log_rate[k]) on piece k, cut at {cuts or 'no time'}"

    def rows(self) -> list[tuple[str, ...]]:
        return [("log_rate", str(piece + 1)) for piece in range(len(self.breaks) + 1)]

    def basis(self, time: Array) -> Array:
        return np.eye(len(self.breaks) + 1)[np.searchsorted(self.breaks, time)]

    def parameters(
        self, prefix: str, names: Sequence[Sequence[str]], outcomes: Outcomes, centre: Mapping[str, float]
    ) -> list[Parameter]:
        widths = np.diff(self.breaks, prepend=0, append=outcomes.end)
        return [
            replace(level(name, outcomes, {name: 1.0, **centre}), role="piece", exposure=float(width))
            for stratum in names
            for name, width in zip(stratum, widths, strict=True)
        ]

    def nodes(self, intervals: Intervals, stratum: Array, grid: Grid) -> Nodes:
        return gauss_nodes(intervals, stratum, grid.count if grid.varies else 1)
