"""The part of one subject's log density that is exactly quadratic in its effects and paths, for many draws at once."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from jmstan.model.drift import Drift
from jmstan.model.likelihood import MarkerTerm
from jmstan.predict.paths.terms import Terms, Visits
from jmstan.support.arrays import Array, Parameters, count_draws

NEGLIGIBLE = np.finfo(float).eps


@dataclass(frozen=True)
class Quadratic:
    """constant + linear'z - z'precision z / 2, each with the draws first. The methods add terms in place."""

    constant: Array
    linear: Array
    precision: Array

    @classmethod
    def of(cls, terms: Terms, parameters: Parameters) -> Quadratic:
        draws, size = count_draws(parameters), len(terms.columns)
        exact = cls(np.zeros(draws), np.zeros((draws, size)), np.zeros((draws, size, size)))
        for drift, count, end in zip(terms.drifts, terms.known, np.cumsum(terms.known), strict=True):
            exact.add_walk(drift, np.arange(end - count, end), parameters)
        for visits in terms.gaussian:
            exact.add_marker(visits, parameters)
        return exact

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
        residuals = visits.term.data.response[:, None] - visits.population(parameters)
        by_draw = np.ascontiguousarray(errors.whitened(visits.design, residuals[:, None]).transpose(2, 0, 1))
        sums = by_draw.mT @ by_draw
        self.precision[:, visits.places[:, None], visits.places] += sums[:, :size, :size]
        self.linear[:, visits.places] += sums[:, size, :size]
        self.constant[:] -= (sums[:, size, size] + np.log(2 * np.pi * errors.variance).sum(axis=0)) / 2

    def at(self, points: Array) -> Array:
        """(draws, particles) from (draws, size, particles)."""
        slope = self.linear[:, :, None] - self.precision @ points / 2
        return self.constant[:, None] + np.einsum("dzp,dzp->dp", slope, points)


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

    def whitened(self, design: Array, errors: Array) -> Array:
        """The standardised innovations of (visits, columns) that all draws share, then of (visits, columns, draws)."""
        scale, size = self.variance**-0.5, design.shape[1]
        result, before = np.empty((len(design), size + errors.shape[1], scale.shape[1])), np.arange(len(design)) - 1
        mix = np.stack([scale, -scale * self.carried], axis=1)
        np.matmul(np.stack([design, design[before]], axis=2), mix, out=result[:, :size])
        result[:, size:] = mix[:, :1] * errors + mix[:, 1:] * errors[before]
        gains = self.gain * scale / scale[before]
        if scale.shape[1] == 1:
            bands = np.array([np.ones(len(gains)), np.roll(gains[:, 0], -1)])
            return lapack.dtbtrs(bands, result[..., 0], uplo="L")[0][..., None]
        # A visit long after the last one has nothing to take from it.
        for row in np.flatnonzero(abs(gains).max(axis=1) > NEGLIGIBLE).tolist():
            result[row] -= gains[row] * result[row - 1]
        return result

    def last_transient(self, errors: Array) -> tuple[Array, Array]:
        """Its mean and variance at the last visit, given (visits, particles, draws) errors."""
        surprise = self.whitened(np.empty((len(errors), 0)), errors)[-1]
        mean = errors[-1] - self.noise / np.sqrt(self.variance[-1]) * surprise
        return mean, self.noise * (1 - self.noise / self.variance[-1])
