"""A proposal for each subject's effects: t distributions at the conditional's modes, and one as wide as the prior.

Under t errors the conditional can have several modes (is the last value an outlier, or a new trend?), so the
search starts from several readings of the history.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import special

from jmstan.components.mixing import mixing_scale
from jmstan.model.approximation import Averaged
from jmstan.model.likelihood import Likelihood, MarkerTerm
from jmstan.model.modes import find_modes, log_joint_at, scoring_system, solve
from jmstan.predict.particles import DF, Randomness, Sampler, has_heavy_tails, has_many_effects, in_parts
from jmstan.predict.paths.sampler import PathSampler
from jmstan.support.arrays import Array, Parameters, stack

# Of every eight particles: the main mode, a second mode, a third or a wider first, and the prior.
SHARES = np.array([4, 2, 1, 1]) / 8
PILOT = 2048
# Which visits each start believes, by their number from the start and from the end of a history.
READINGS: tuple[Callable[[Array, Array], Array], ...] = (
    lambda first, last: first >= 0,
    lambda first, last: first < 0,
    lambda first, last: last > 0,
    lambda first, last: first > 0,
    lambda first, last: (first < last) | (first == 0),
    lambda first, last: (last < first) | (last == 0),
    lambda first, last: (first == 0) | (last == 0),
)


@dataclass(frozen=True)
class Proposal:
    means: Array  # (subjects, components, effects)
    roots: Array  # Cholesky factors of the components' precisions
    response: Array  # (subjects, effects, coefficients): how the means follow the markers' coefficients
    coefficients: tuple[str, ...]
    centre: Array

    def subset(self, chosen: Array) -> Proposal:
        return Proposal(self.means[chosen], self.roots[chosen], self.response[chosen], self.coefficients, self.centre)

    @property
    def modes(self) -> Array:
        return self.means[:, 0]

    def probes(self, markers: Likelihood, parameters: Parameters, particles: int, seed: int) -> tuple[Array, Array]:
        return self.draw(markers, parameters, particles, seed)

    def draw(
        self, likelihood: Likelihood, parameters: Parameters, particles: int, source: Randomness, future: bool = True
    ) -> tuple[Array, Array]:
        effects, log_density = self.sample(parameters, particles, source)
        return effects, in_parts(likelihood.log_joint, parameters, effects, likelihood.rows.sum()) - log_density

    def refined(self, likelihood: Likelihood, parameters: Parameters, seed: int) -> Proposal:
        """Move the components that found no mode of their own to the mass that a pilot shows, such as a ridge."""
        effects, log_density = self.sample(parameters, PILOT, seed)
        log_weights = np.fmax(likelihood.log_joint(parameters, effects) - log_density, -1e300)[..., 0]
        effects, means, roots = effects[..., 0], self.means.copy(), self.roots.copy()
        floor = np.linalg.inv(roots[:, 0] @ roots[:, 0].mT) / 2
        # Squared weights point at what the proposal covers worst.
        for component, power in ((1, 2), (2, 1)):
            weights = special.softmax(power * log_weights, axis=1)[:, None]
            mean = (weights * effects).sum(axis=2)
            apart = effects - mean[:, :, None]
            spare = (means[:, component] == means[:, 0]).all(axis=1)
            means[spare, component] = mean[spare]
            roots[spare, component] = np.linalg.cholesky(np.linalg.inv(((weights * apart) @ apart.mT + floor)[spare]))
        return replace(self, means=means, roots=roots)

    def sample(self, parameters: Parameters, particles: int, source: Randomness) -> tuple[Array, Array]:
        """Effects and their log density under the mixture. Even and odd particles are independent halves."""
        size, _, width = self.means.shape
        shift = self.response @ (stack(parameters, self.coefficients) - self.centre)
        count = particles * shift.shape[2]
        if isinstance(source, np.random.Generator):
            noise = source.standard_normal((size, width, count)) * mixing_scale(source, np.array(DF), (size, 1, count))
        else:
            noise = _standard_t(width, particles, shift.shape[2], source)
        effects: Array = np.empty((size, width, count))
        edges = (np.r_[0, SHARES.cumsum()] * count).astype(int)
        for component, factor in enumerate(np.linalg.inv(self.roots.mT).swapaxes(0, 1)):
            span = slice(edges[component], edges[component + 1])
            np.add(factor @ noise[..., span], self.means[:, component, :, None], out=effects[:, :, span])
        density = np.zeros((size, count))
        heights = SHARES * np.diagonal(self.roots, axis1=2, axis2=3).prod(axis=2)
        for root, mean, height in zip(self.roots.swapaxes(0, 1), self.means.swapaxes(0, 1), heights.T, strict=True):
            whitened = root.mT @ (effects - mean[:, :, None])
            kernel = np.einsum("nqp,nqp->np", whitened, whitened)
            kernel += DF
            # A few products are much faster than a general power.
            np.reciprocal(kernel, out=kernel)
            term = height[:, None] * (np.sqrt(kernel) * kernel if width % 2 else kernel)
            for _ in range((DF + width) // 2 - 1):
                term *= kernel
            density += term
        gammas = special.gammaln((DF + width) / 2) - special.gammaln(DF / 2)
        constant = gammas + DF / 2 * np.log(DF) - width / 2 * np.log(np.pi)
        effects = effects.reshape(size, width, particles, -1)
        effects += shift[:, :, None, :]
        return effects, (np.log(density, out=density) + constant).reshape(size, particles, -1)


def propose(likelihood: Likelihood, parameters: Parameters) -> Sampler:
    """`parameters` is one draw: the posterior mean."""
    if has_many_effects(likelihood):
        return PathSampler.of(likelihood, parameters)
    size, width, heavy = likelihood.size, len(likelihood.distribution), has_heavy_tails(likelihood)
    found = [find_modes(likelihood, parameters, start) for start in _starts(likelihood, parameters, heavy)]
    modes, precisions, heights = (np.stack(part, axis=1) for part in zip(*found, strict=True))
    roots = np.linalg.cholesky(precisions)
    masses = np.fmax(heights - np.log(np.diagonal(roots, axis1=2, axis2=3)).sum(axis=2), -1e300)

    everyone, picks = np.arange(size), []
    best = masses.argmax(axis=1)
    masses -= masses[everyone, best, None]
    pick = best
    for least in (0.05, 1e-5):
        # Starts that climbed to the same place, within one SD, count once.
        apart = np.einsum("nsi,nij->nsj", modes - modes[everyone, pick, None], roots[everyone, pick])
        masses[(apart**2).sum(axis=2) < 1] = -np.inf
        pick = np.where(masses.max(axis=1) > np.log(least), masses.argmax(axis=1), best)
        picks.append(pick)
    chosen = everyone[:, None], np.column_stack([best, *picks, best])
    means, factors = modes[chosen], roots[chosen]
    factors[picks[1] == best, 2] /= 2
    means[:, 3] = 0
    factors[:, 3] = np.linalg.cholesky(np.linalg.inv(likelihood.distribution.covariance(parameters)[0]))

    coefficients = tuple(name for marker in likelihood.markers for name in marker.signal.coefficients)
    cross = np.zeros((size, width, len(coefficients)))
    for marker in likelihood.markers:
        columns = [coefficients.index(name) for name in marker.signal.coefficients]
        with np.errstate(all="ignore"):
            cross[:, marker.signal.effects, columns] = Averaged(marker, 1).approximation(parameters, means[:, 0]).ZX
    response = -np.linalg.solve(precisions[everyone, best], np.nan_to_num(cross, posinf=0, neginf=0))
    return Proposal(means, factors, response, coefficients, stack(parameters, coefficients))


def _starts(likelihood: Likelihood, parameters: Parameters, heavy: bool) -> list[Array]:
    zero = np.zeros((likelihood.size, len(likelihood.distribution)))
    if not heavy:
        return [zero]
    robust = any(marker.family.heavy_tailed for marker in likelihood.markers)
    places, starts = [_places(marker) for marker in likelihood.markers], []
    for reading in READINGS if robust else READINGS[:2]:
        # Believed visits count many times over, so that they outweigh the prior.
        trust = [25.0 * reading(*place) for place in places]
        with np.errstate(all="ignore"):
            gradient, precision = scoring_system(likelihood, parameters, zero, trust)
        start = solve(precision, gradient)
        starts.append(np.where(np.isfinite(log_joint_at(likelihood, parameters, start))[:, None], start, 0))
    return starts


def _places(marker: MarkerTerm) -> tuple[Array, Array]:
    subject, row = marker.data.subject, np.arange(len(marker.data.subject))
    return row - np.searchsorted(subject, subject), np.searchsorted(subject, subject, side="right") - 1 - row


@lru_cache(maxsize=8)
def _standard_t(width: int, particles: int, draws: int, seed: int) -> Array:
    """(width, particles x draws)."""
    rng = np.random.default_rng([seed, particles, draws])
    parts = []
    for count in (SHARES * particles / 2).astype(int):
        # A Latin hypercube over the draws for each particle: the same distribution, with less noise in the average.
        ranks = rng.permuted(np.broadcast_to(np.arange(draws), (width + 1, 2 * count, draws)), axis=2)
        uniform = np.clip((ranks + rng.random(ranks.shape)) / draws, 1e-12, 1 - 1e-12)
        noise = special.ndtri(uniform[1:]) * np.sqrt(DF / special.chdtri(DF, uniform[0]))
        if count > 1:
            noise[:, count:] = -noise[:, :count]  # mirrored pairs, each within one half
        parts.append(noise)
    return np.concatenate(parts, axis=1).reshape(width, -1)
