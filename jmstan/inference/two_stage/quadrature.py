"""The mixed model's likelihood, with the effects integrated out by adaptive Gaussian quadrature."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from jmstan.inference.laplace.rules import hermite_grid
from jmstan.inference.two_stage.coordinates import Coordinates
from jmstan.model.likelihood import Likelihood
from jmstan.model.modes import find_modes
from jmstan.model.signals import CurveSignal, LinearSignal
from jmstan.support.arrays import Array, cross_by

NODES_BY_EFFECTS = {1: 21, 2: 9, 3: 5, 4: 4, 5: 3, 6: 3}


@dataclass(frozen=True)
class Quadrature:
    """Gauss-Hermite nodes at each subject's mode, for parameters near `point`.

    Where an effect can offset a coefficient, the nodes move with it. The trajectories then stay as they are,
    and need no second evaluation.
    """

    coordinates: Coordinates
    point: Array
    modes: Array
    precisions: Array
    offsets: Array  # (subjects, effects, coefficients)
    is_offset: Array
    remembered: dict[object, Any] = field(default_factory=dict)

    @classmethod
    def at(cls, coordinates: Coordinates, point: Array, start: Array, offsets: tuple[Array, Array]) -> Quadrature:
        modes, precisions, _ = find_modes(
            coordinates.posterior.markers, coordinates.parameters(point[None]), start, tolerance=0.01
        )
        return cls(coordinates, point, modes, precisions, *offsets)

    @cached_property
    def _rule(self) -> tuple[Array, Array]:
        width = self.modes.shape[1]
        nodes, log_weights = hermite_grid(width, NODES_BY_EFFECTS[width])
        root = np.linalg.cholesky(np.linalg.inv(self.precisions))
        volume = np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1, keepdims=True)
        return self.modes[:, :, None] + root @ nodes, volume + log_weights + (nodes**2).sum(axis=0) / 2

    def nodes(self, point: Array) -> Array:
        """(subjects, effects, nodes, 1)."""
        moved = self.offsets @ (point - self.point)[: len(self.is_offset)]
        return (self._rule[0] - moved[:, :, None])[..., None]

    def log_terms(self, point: Array) -> Array:
        """(subjects, nodes): the logs of the terms that sum to each subject's likelihood."""
        likelihood, parameters = self.coordinates.posterior.markers, self.coordinates.parameters(point[None])
        nodes, size = self.nodes(point), len(self.is_offset)
        moving, others = (
            point[:size][~self.is_offset].tobytes(),
            point[size : size + len(self.coordinates.others)].tobytes(),
        )

        def means() -> list[Array]:
            return [marker.signal.evaluate(parameters, nodes) for marker in likelihood.markers]

        def markers() -> Array:
            own = zip(likelihood.markers, self._remembered(("means", moving), means), strict=True)
            total = sum(m.family.log_likelihood(m.data, mean, parameters, likelihood.size) for m, mean in own)
            return np.fmax(total, -1e300)[..., 0] + self._rule[1]

        with np.errstate(all="ignore"):
            return (
                self._remembered((moving, others), markers)
                + likelihood.distribution.log_density(parameters, nodes)[..., 0]
            )

    def _remembered(self, key: object, compute: Callable[[], Any]) -> Any:
        """Keeps the first few, which are those at `point`, and the latest."""
        if key not in self.remembered:
            value = compute()
            if len(self.remembered) > 5:
                self.remembered.popitem()
            self.remembered[key] = value
        return self.remembered[key]

    def by_subject(self, point: Array) -> Array:
        terms = self.log_terms(point)
        top = terms.max(axis=1)
        return top + np.log(np.exp(terms - top[:, None]).sum(axis=1)) + self.coordinates.penalty(point) / len(top)


def find_offsets(likelihood: Likelihood) -> tuple[Array, Array]:
    """The change in each subject's effects that equals a unit change in each coefficient, where there is one."""
    signals = [marker.signal for marker in likelihood.markers]
    parts: list[LinearSignal] = [p for s in signals for p in (s.parts if isinstance(s, CurveSignal) else [s])]
    offsets, exact = [], []
    for part in parts:
        own, cross = (
            cross_by(part.subject, part.random, other, likelihood.size) for other in (part.random, part.fixed)
        )
        solved = np.linalg.pinv(own, rtol=1e-13) @ cross
        left = part.fixed - np.einsum("mq,mqp->mp", part.random, solved[part.subject])
        exact.append(abs(left).max(axis=0) <= 1e-7 * abs(part.fixed).max(axis=0))
        offsets.append(np.zeros((likelihood.size, len(likelihood.distribution), len(part.coefficients))))
        offsets[-1][:, part.effects] = solved * exact[-1]
    return np.concatenate(offsets, axis=2), np.concatenate(exact)
