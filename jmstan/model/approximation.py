"""A marker's likelihood near given effects, as that of a weighted linear mixed model."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jmstan.model.likelihood import MarkerTerm
from jmstan.model.signals import LinearSignal, Signal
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
    def signal(self) -> Signal:
        return self.marker.signal

    @property
    def is_linear(self) -> bool:
        return isinstance(self.marker.signal, LinearSignal) and self.marker.family.is_additive

    def approximation(self, parameters: Parameters, effects: Array, covariance: Array | None = None) -> Approximation:
        mean, fixed, random, variance = self._linearised(parameters, effects, covariance)
        given = self.given(parameters, effects, covariance)
        residual, weight = self.marker.family.working(self.marker.data, mean, given, variance)
        return self._sums(parameters, effects, fixed, random, residual, weight)

    def improve(self, parameters: Parameters, effects: Array, covariance: Array) -> dict[str, Array]:
        """One EM step for the family's own parameters."""
        if not self.marker.family.parameters:
            return {}
        mean, _, _, variance = self._linearised(parameters, effects, covariance)
        return self.marker.family.improve(self.marker.data, mean, parameters, variance)

    def given(self, parameters: Parameters, effects: Array, covariance: Array | None) -> Parameters:
        """Any sigma that follows a formula is that of the expected precision."""
        given, log_sigma = self.marker.given(parameters, effects), self.marker.log_sigma
        if log_sigma is None or covariance is None:
            return given
        name = f"{self.marker.family.marker}.sigma"
        return {**given, name: given[name] * np.exp(-_variance(log_sigma, log_sigma.random, covariance))}

    def _sums(
        self, parameters: Parameters, effects: Array, fixed: Array, random: Array, residual: Array, weight: Array
    ) -> Approximation:
        subject = self.marker.data.subject // self.points
        residual = residual + np.einsum("mj,mj->m", random, effects[subject, self.signal.effects])
        stacked, size = np.column_stack([random, fixed, residual]), random.shape[1]
        stacked[~np.isfinite(stacked).all(axis=1)] = 0  # a point at which a curve is undefined
        weighted = stacked * (np.nan_to_num(weight) / self.points)[:, None]
        own = cross_by(subject, weighted[:, :size], stacked, len(effects))
        pooled = weighted[:, size:].T @ stacked[:, size:]
        alpha = stack(parameters, self.signal.coefficients)[:, 0]
        ZZ, ZX, Ze = own[:, :, :size], own[:, :, size:-1], own[:, :, -1]
        return Approximation(alpha, ZZ, ZX, Ze, XX=pooled[:-1, :-1], Xe=pooled[:-1, -1], ee=pooled[-1, -1])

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
        return mean, fixed, random, _variance(self.marker.signal, random, covariance)


class AveragedSigma(Averaged):
    """A marker's log sigma, as one more marker whose measurements are the squared errors."""

    @property
    def signal(self) -> LinearSignal:
        assert self.marker.log_sigma
        return self.marker.log_sigma

    @property
    def is_linear(self) -> bool:
        return False

    def approximation(self, parameters: Parameters, effects: Array, covariance: Array | None = None) -> Approximation:
        mean, _, _, variance = self._linearised(parameters, effects, covariance)
        score, weight = self.marker.sigma_scores(mean, self.given(parameters, effects, covariance), variance)
        return self._sums(parameters, effects, self.signal.fixed, self.signal.random, score / weight, weight)

    def improve(self, parameters: Parameters, effects: Array, covariance: Array) -> dict[str, Array]:
        return {}


def _variance(signal: Signal, slopes: Array, covariance: Array) -> Array:
    """At each of its points, from each subject's covariance of all effects."""
    return np.einsum("mi,mij,mj->m", slopes, covariance[:, signal.effects, signal.effects][signal.subject], slopes)
