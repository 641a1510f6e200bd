"""A marker's likelihood near given effects, as that of a weighted linear mixed model."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jmstan.arrays import Array, Parameters, cross_by, stack
from jmstan.maths.likelihood import MarkerTerm


@dataclass(frozen=True)
class StandIn:
    """Weighted sums of a marker linearised as e = X (alpha - alpha0) + Z b + noise; those with Z are by subject."""

    alpha: Array
    ZZ: Array
    ZX: Array
    Ze: Array
    XX: Array
    Xe: Array
    ee: float

    @classmethod
    def of(cls, marker: MarkerTerm, parameters: Parameters, effects: Array, covariance: Array | None = None) -> StandIn:
        """`covariance`, each subject's posterior one, widens the residuals that set the weights."""
        mean, fixed, random = marker.signal.linearise(parameters, effects)
        subject, at = marker.data.subject, marker.signal.effects
        variance = 0.0 if covariance is None else mean_variance(marker, random, covariance)
        residual, weight = marker.family.working(marker.data, mean, parameters, variance)
        residual = residual + np.einsum("mj,mj->m", random, effects[subject, at])
        stacked = np.column_stack([random, fixed, residual])
        weighted, size = stacked * weight[:, None], random.shape[1]
        own = cross_by(subject, weighted[:, :size], stacked, len(effects))
        pooled = weighted[:, size:].T @ stacked[:, size:]
        alpha = stack(parameters, marker.signal.coefficients)[:, 0]
        return cls(
            alpha,
            own[:, :, :size],
            own[:, :, size:-1],
            own[:, :, -1],
            pooled[:-1, :-1],
            pooled[:-1, -1],
            pooled[-1, -1],
        )


def mean_variance(marker: MarkerTerm, random: Array, covariance: Array) -> Array:
    """The variance of each visit's mean, from that of the effects. Only a family with parameters uses it."""
    at = marker.signal.effects
    if not marker.family.roles:
        return np.zeros(len(random))
    return np.einsum("mi,mij,mj->m", random, covariance[:, at, at][marker.data.subject], random)
