"""The part of one subject's log density that is exactly quadratic in its effects and paths, for many draws at once."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from jmstan.model.drift import Drift
from jmstan.model.likelihood import MarkerTerm
from jmstan.model.signals import LinearSignal
from jmstan.support.arrays import Array, Parameters, count_draws, stack


@dataclass(frozen=True)
class Quadratic:
    """constant + linear'z - z'precision z / 2, each with the draws first. The methods add terms in place."""

    constant: Array
    linear: Array
    precision: Array

    @classmethod
    def zero(cls, draws: int, size: int) -> Quadratic:
        return cls(np.zeros(draws), np.zeros((draws, size)), np.zeros((draws, size, size)))

    def add_walk(self, drift: Drift, places: Array, parameters: Parameters) -> None:
        """The log density of a path's first values."""
        decay, sd = (x[: len(places)].T for x in drift.steps(parameters))
        beside = -decay[:, 1:] / sd[:, 1:] ** 2
        self.precision[:, places, places] += sd**-2.0
        self.precision[:, places[:-1], places[:-1]] -= decay[:, 1:] * beside
        self.precision[:, places[:-1], places[1:]] += beside
        self.precision[:, places[1:], places[:-1]] += beside
        self.constant[:] -= np.log(sd * np.sqrt(2 * np.pi)).sum(axis=1)

    def add_marker(self, visits: Visits, parameters: Parameters) -> None:
        """The log likelihood of a marker with Gaussian errors."""
        errors, size = Errors.of(visits.term, parameters), len(visits.places)
        columns = np.empty((len(visits.design), len(self.constant), size + 1))
        columns[..., :size] = visits.design[:, None]
        columns[..., size] = visits.term.data.response[:, None] - visits.population(parameters)
        whitened = errors.innovations(columns)
        whitened *= errors.variance[..., None] ** -0.5
        by_draw = whitened.swapaxes(0, 1)
        sums = by_draw.mT @ by_draw
        self.precision[:, visits.places[:, None], visits.places] += sums[:, :size, :size]
        self.linear[:, visits.places] += sums[:, size, :size]
        self.constant[:] -= (sums[:, size, size] + np.log(2 * np.pi * errors.variance).sum(axis=0)) / 2

    def at(self, points: Array) -> Array:
        """(draws, particles) from (draws, size, particles)."""
        slope = self.linear[:, :, None] - self.precision @ points / 2
        return self.constant[:, None] + np.einsum("dzp,dzp->dp", slope, points)


@dataclass(frozen=True)
class Visits:
    """One subject's values of a marker, whose trajectory is the population's plus `design` times some unknowns."""

    term: MarkerTerm
    design: Array
    places: Array  # of those unknowns, among the subject's

    @property
    def is_gaussian(self) -> bool:
        return self.term.family.is_gaussian and not self.term.data.censoring.any()

    def population(self, parameters: Parameters) -> Array:
        """(visits, draws)."""
        assert isinstance(self.term.signal, LinearSignal)
        return self.term.signal.fixed @ stack(parameters, self.term.signal.coefficients)


@dataclass(frozen=True)
class Errors:
    """A filter for one subject's Gaussian errors, under all draws at once. The arrays are (visits, draws).

    As in `Correlation`, the errors less what each one's predecessor carries over have a tridiagonal covariance.
    """

    carried: Array
    gain: Array
    variance: Array  # of each error given the earlier ones
    noise: Array  # by draw: the variance of the independent part

    @classmethod
    def of(cls, term: MarkerTerm, parameters: Parameters) -> Errors:
        whole = term.family.get("sigma", parameters) ** 2
        carried, noise = np.zeros((count_draws(parameters), len(term.time))), whole
        if term.transient:
            carried[:, 1:] = np.exp(-np.diff(term.time) / parameters[term.transient.range_name][:, None])
            noise = whole * (1 - parameters[term.transient.share_name])
        diagonal = whole[:, None] + (2 * noise - whole)[:, None] * carried**2
        # One factorisation serves all draws, laid end to end after a first row that stands alone.
        variance, gain, _ = lapack.dpttrf(np.append(1, diagonal), (-noise[:, None] * carried).ravel())
        return cls(carried.T, gain.reshape(carried.shape).T, variance[1:].reshape(carried.shape).T, noise)

    def innovations(self, errors: Array) -> Array:
        """In place: each of (visits, draws, columns) less its expectation given the earlier ones."""
        if self.carried.any():
            errors[1:] -= self.carried[1:, :, None] * errors[:-1]
            for gain, before, row in zip(self.gain[1:, :, None], errors[:-1], errors[1:], strict=True):
                row -= gain * before
        return errors

    def last_transient(self, errors: Array) -> tuple[Array, Array]:
        """Its mean and variance at the last visit, given (visits, particles, draws) errors."""
        to_noise = self.noise / self.variance[-1]
        surprise = self.innovations(errors.swapaxes(1, 2).copy())[-1].T
        return errors[-1] - to_noise * surprise, self.noise * (1 - to_noise)
