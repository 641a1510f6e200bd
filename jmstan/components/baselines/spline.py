"""A penalised cubic spline on the log hazard."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg
from scipy.interpolate import BSpline

from jmstan.components.baselines.base import Baseline, Outcomes, increasing, inner_quantiles, level
from jmstan.components.parameter import Parameter, positive
from jmstan.components.priors import Prior
from jmstan.formula.bases import b_splines
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError, lists_arguments
from jmstan.support.quadrature import unit_rule

INNER_KNOTS = 5


@lists_arguments
@dataclass(frozen=True)
class Spline(Baseline):
    """Cubic B-splines from time zero to the last knot, and constant after it, with a penalty on curvature.

    By default there are up to five inner knots at quantiles of the event times, and the last is the end of follow-up.
    """

    knots: Sequence[float] | None = None

    kind = "spline"

    def __post_init__(self) -> None:
        if self.knots is not None:
            object.__setattr__(self, "knots", increasing("knots", self.knots))
            if not self.knots:
                raise InputError("knots must hold at least the spline's end.")

    def placed(self, outcomes: Outcomes) -> Self:
        if self.knots is not None:
            return self
        # With few distinct times, knots on them would let the hazard spike there.
        count = min(INNER_KNOTS, len(np.unique(outcomes.events.time)) // 5)
        return replace(self, knots=(*inner_quantiles(outcomes, count), outcomes.end))

    @property
    def is_placed(self) -> bool:
        return self.knots is not None

    @property
    def breaks(self) -> Array:
        return np.array(self.knots, float)

    def describe(self) -> str:
        knots = "quantiles of the event times" if self.knots is None else ", ".join(f"{k:.4g}" for k in self.knots)
        return f"log h0(t) = sum of spline[k] * B_k(t), penalised cubic B-splines with knots at {knots}"

    def rows(self) -> list[tuple[str, ...]]:
        return [("spline", str(number + 1)) for number in range(len(self.breaks) + 3)]

    def basis(self, time: Array) -> Array:
        return b_splines(np.minimum(time, self.breaks[-1]), np.r_[0, self.breaks])

    def parameters(
        self, prefix: str, names: Sequence[Sequence[str]], outcomes: Outcomes, centre: Mapping[str, float]
    ) -> list[Parameter]:
        """Centred, the coefficients are a level, a trend, and wiggles whose squares add up to the penalty."""
        smoothing = f"{prefix}.smoothing"
        mean, trend, wiggles, sizes = self._components(outcomes)
        result = [positive(smoothing, "smoothing", 0.3, Prior("normal", (0.0, 1.0)))]
        for number, stratum in enumerate(names):
            events = (outcomes.events.stratum == number).sum()
            rows = [dict(zip(stratum, row.tolist(), strict=True)) for row in (mean, trend, *wiggles)]
            first = level(stratum[0], outcomes, rows[0] | dict(centre))
            result += [replace(first, role="spline"), Parameter(stratum[1], "spline", first.start, centring=rows[1])]
            result += [
                Parameter(name, "spline", first.start, centring=row, shrunk_by=smoothing, information=events * size)
                for name, row, size in zip(stratum[2:], rows[2:], sizes, strict=True)
            ]
        return result

    def _components(self, outcomes: Outcomes) -> tuple[Array, Array, Array, Array]:
        knots = np.r_[0, self.breaks] / self.breaks[-1]
        padded = np.pad(knots, 3, mode="edge")
        fraction, weight = unit_rule(4)
        grid = (knots[:-1, None] + np.diff(knots)[:, None] * fraction).ravel()
        curvature = BSpline(padded, np.eye(len(knots) + 2), 3)(grid, nu=2)
        penalty = curvature.T @ (np.outer(np.diff(knots), weight).reshape(-1, 1) * curvature)
        # Sizes are mean squares over the event times; the grid keeps that a norm when times are few or tied.
        at_events, on_grid = self.basis(outcomes.events.time), b_splines(grid, knots)
        gram = 0.95 * at_events.T @ at_events / len(at_events) + 0.05 * on_grid.T @ on_grid / len(on_grid)
        roughness, vectors = linalg.eigh(penalty, gram)
        mean = gram.sum(axis=0)
        line = np.convolve(padded[1:-1], np.ones(3) / 3, "valid")  # the coefficients of t itself
        line -= mean @ line
        sizes = roughness[2] / roughness[2:]
        wiggles = (vectors[:, 2:] * np.sign(vectors[-1, 2:])).T @ gram / np.sqrt(sizes)[:, None]
        return mean, gram @ line / np.sqrt(line @ gram @ line), wiggles, sizes
