"""A marker's likelihood near given effects, as that of a weighted linear mixed model."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jmstan.model.likelihood import MarkerTerm
from jmstan.model.signals import LinearSignal
from jmstan.support.arrays import Array, Parameters, cross_by, stack


@dataclass(frozen=True)
class Approximation:
    """Weighted sums of a marker linearised as e = X (alpha - alpha0) + Z b + noise; those with Z are by subject."""

    alpha: Array
    ZZ: Array
    ZX: Array
    Ze: Array
    XX: Array
    Xe: Array
    ee: float


@dataclass(frozen=True)
class Averaged:
    """A marker over a Gaussian distribution of each subject's effects.

    A curve or a discrete marker is evaluated at two points along each axis of that distribution. Linearising at the
    centre alone drifts far off when the visits say little.
    """

    marker: MarkerTerm  # with each subject repeated for each point
    points: int

    @classmethod
    def of(cls, marker: MarkerTerm, size: int) -> Averaged:
        width = marker.signal.effects.stop - marker.signal.effects.start
        if cls(marker, 1).is_linear or not width:
            return cls(marker, 1)
        return cls(marker.subset(np.arange(size).repeat(2 * width)), 2 * width)

    @property
    def is_linear(self) -> bool:
        return isinstance(self.marker.signal, LinearSignal) and self.marker.family.is_additive

    def approximation(self, parameters: Parameters, effects: Array, covariance: Array | None = None) -> Approximation:
        marker, subject = self.marker, self.marker.data.subject // self.points
        mean, fixed, random, variance = self._linearised(parameters, effects, covariance)
        residual, weight = marker.family.working(marker.data, mean, parameters, variance)
        residual = residual + np.einsum("mj,mj->m", random, effects[subject, marker.signal.effects])
        stacked, size = np.column_stack([random, fixed, residual]), random.shape[1]
        stacked[~np.isfinite(stacked).all(axis=1)] = 0  # a point at which a curve is undefined
        weighted = stacked * (np.nan_to_num(weight) / self.points)[:, None]
        own = cross_by(subject, weighted[:, :size], stacked, len(effects))
        pooled = weighted[:, size:].T @ stacked[:, size:]
        alpha = stack(parameters, marker.signal.coefficients)[:, 0]
        ZZ, ZX, Ze = own[:, :, :size], own[:, :, size:-1], own[:, :, -1]
        return Approximation(alpha, ZZ, ZX, Ze, XX=pooled[:-1, :-1], Xe=pooled[:-1, -1], ee=pooled[-1, -1])

    def improve(self, parameters: Parameters, effects: Array, covariance: Array) -> dict[str, Array]:
        """One EM step for the family's own parameters."""
        if not self.marker.family.parameters:
            return {}
        mean, _, _, variance = self._linearised(parameters, effects, covariance)
        return self.marker.family.improve(self.marker.data, mean, parameters, variance)

    def _linearised(
        self, parameters: Parameters, effects: Array, covariance: Array | None
    ) -> tuple[Array, Array, Array, Array]:
        """Each row's mean, its derivatives by coefficient and effect, and any variance that the points leave out."""
        at, spread = self.marker.signal.effects, effects.repeat(self.points, axis=0)
        if covariance is not None and self.points > 1:
            axes = np.sqrt(self.points / 2) * np.linalg.cholesky(covariance[:, at, at]).mT
            spread[:, at] += np.concatenate([axes, -axes], axis=1).reshape(len(spread), -1)
        mean, fixed, random = self.marker.signal.linearise(parameters, spread)
        if covariance is None or self.points > 1:
            return mean, fixed, random, np.zeros(len(mean))
        by_visit = covariance[:, at, at][self.marker.data.subject]
        return mean, fixed, random, np.einsum("mi,mij,mj->m", random, by_visit, random)
