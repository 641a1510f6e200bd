"""Derivatives of subjects' log likelihoods. By Fisher's identity each is a mean over the subject's effects."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from jmstan.model.signals import LinearSignal, Signal
from jmstan.support.arrays import Array, Parameters

DIFFERENCE = 1e-6  # relative, of a positive parameter
DENSE = 8000  # products for each owner, from which a call of BLAS for each is faster


@dataclass(frozen=True)
class Cloud:
    """Each subject's effects at its nodes, with their posterior weights."""

    effects: Array  # (subjects, effects, nodes)
    weights: Array  # (subjects, nodes)

    def mean(self, values: Array) -> Array:
        """Of (subjects, nodes) values."""
        return np.einsum("nk,nk->n", self.weights, values)

    def moments(self, factor: Array | float = 1.0) -> tuple[Array, Array]:
        """The means of factor * b and of factor * b b'."""
        weighted = self.effects * (self.weights * factor)[:, None]
        return np.einsum("nik->ni", weighted), weighted @ self.effects.mT


class Scores:
    """Sums by subject, to which each term of the likelihood adds."""

    def __init__(self, size: int, width: int, places: Mapping[str, int], coefficients: int | None) -> None:
        """With the number of the markers' `coefficients`, which come first in `places`, it also gathers curvature."""
        self.size, self.places, self.is_curved = size, places, coefficients is not None
        self.by_parameter, self.by_effect = np.zeros((size, len(places)), order="F"), np.zeros((size, width))
        # Minus the second derivatives: by an effect, and then by each effect and each coefficient.
        self.curvature = np.zeros((size, width, 0 if coefficients is None else width + coefficients))

    def add(self, names: Iterable[str], values: Array) -> None:
        """(subjects, names)."""
        self.by_parameter[:, [self.places[name] for name in names]] += values

    def add_differences(
        self, names: Iterable[str], parameters: Parameters, log_density: Callable[[Parameters], Array], here: Array
    ) -> None:
        """For a few positive parameters, of a log density by subject whose present value is `here`."""
        for name in names:
            step = DIFFERENCE * parameters[name]
            moved = log_density({**parameters, name: parameters[name] + step})
            self.by_parameter[:, self.places[name]] += (moved - here) / step

    def add_signal(
        self, signal: Signal, parameters: Parameters, effects: Array, slope: Array, information: Array | None = None
    ) -> None:
        """From weighted (points, nodes) derivatives by a signal's value: the first, and minus the second."""
        parts, width = _linear_parts(signal, parameters, effects), self.by_effect.shape[1]
        for part, factor in parts:
            loadings, at = loadings_of(part)
            summed = _over_nodes(slope, factor)
            self.add(part.coefficients, weighted_sums(part.subject, summed, part.fixed, self.size))
            self.by_effect[:, at] += weighted_sums(part.subject, summed, loadings, self.size)
            if information is None or not self.is_curved:
                continue
            for other, second in parts:
                columns, places = loadings_of(other)
                places = np.r_[places, [width + self.places[name] for name in other.coefficients]].astype(int)
                weighted = loadings * _over_nodes(information, factor, second)[:, None]
                products = cross(part.subject, weighted, np.hstack([columns, other.fixed]), self.size)
                self.curvature[:, at[:, None], places] += products


def loadings_of(signal: LinearSignal) -> tuple[Array, Array]:
    """Its slopes by its ordinary effects and by any path, and the places of those among a subject's effects."""
    if not signal.path:
        return signal.random, np.r_[signal.effects]
    return np.hstack([signal.random, signal.path.loadings.toarray()]), np.r_[signal.effects, signal.path.effects]


def cross(owner: Array, left: Array, right: Array, size: int) -> Array:
    """Each sorted owner's left' right. Unlike `cross_by` it takes one pass, however many columns there are."""
    rows, width = left.shape
    if not left.size or not right.size:
        return np.zeros((size, width, right.shape[1]))
    if left.size * right.shape[1] > DENSE * size:
        edges = np.searchsorted(owner, np.arange(size + 1))
        return np.array([left[start:stop].T @ right[start:stop] for start, stop in pairwise(edges)])
    places = (owner[:, None] * width + np.arange(width)).ravel()
    mixer = sparse.csc_array((left.ravel(), places, np.arange(rows + 1) * width), shape=(size * width, rows))
    return (mixer @ right).reshape(size, width, -1)


def weighted_sums(owner: Array, weights: Array, values: Array, size: int) -> Array:
    """Of the rows of a matrix, by their sorted owner, without a weighted copy."""
    return cross(owner, weights[:, None], values, size)[:, 0]


def _linear_parts(signal: Signal, parameters: Parameters, effects: Array) -> list[tuple[LinearSignal, Array | None]]:
    """The linear signals of which it is a function, with its (points, nodes) slope by each; None stands for 1."""
    if isinstance(signal, LinearSignal):
        return [(signal, None)]
    parts = [part.take(signal.subject, signal.subject) for part in signal.parts]
    values = [part.evaluate(parameters, effects[..., None])[signal.subject] for part in signal.parts]
    slopes = signal.curve.gradient(signal.times[:, None], values)
    return [(part, np.einsum("mkg,mg->mk", x, signal.weights)) for part, x in zip(parts, slopes, strict=True)]


def _over_nodes(*factors: Array | None) -> Array:
    present = [factor for factor in factors if factor is not None]
    return np.einsum(",".join(["mk"] * len(present)) + "->m", *present)
