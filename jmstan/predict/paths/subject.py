"""Weighted particles of one subject's unknowns."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.linalg import lapack

from jmstan.components.mixing import log_spherical
from jmstan.predict.particles import DF
from jmstan.predict.paths.gaussian import Quadratic
from jmstan.predict.paths.matching import Match
from jmstan.predict.paths.terms import Terms
from jmstan.support.arrays import Array, Parameters

EVEN_WEIGHTS = 0.5  # as a share of the particles, their effective number. Below it they are annealed
MOST_TEMPERATURES = 48
ACCEPTANCE = 0.35


@dataclass(frozen=True)
class Subject:
    terms: Terms
    match: Match
    is_heavy: bool

    @property
    def noises(self) -> int:
        """How many standard normals make a particle. Under heavy tails the last ones turn others into a t."""
        return len(self.terms.columns) + DF * self.is_heavy

    def cells(self, particles: int) -> int:
        """The size of its arrays for each draw."""
        terms = self.terms
        size, visits = len(terms.columns), sum(len(each.design) for each in terms.gaussian)
        rows = sum(len(each.design) for each in terms.others) + sum(len(each.loadings) for each in terms.exposures)
        return (1 + rows + size) * particles + size * (size + visits)

    def draw(self, parameters: Parameters, noise: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """From (noises, particles, draws): the unknowns, and log weights whose exponentials average the density."""
        terms, size = self.terms, len(self.terms.columns)
        # Heavy tails reach the ordinary effects, and under a weight that all visits share the paths too.
        first = 0 if any(each.term.family.shares_weight for each in terms.others) else sum(terms.known)
        exact = Quadratic.of(terms, parameters)
        whole = self.match.added_to(exact, parameters)
        root = np.linalg.cholesky(whole.precision)
        factor = np.array([lapack.dtrtri(each.T)[0] for each in root]) if size else root
        mean = factor @ (factor.mT @ whole.linear[:, :, None])
        log_root = np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
        unknowns = np.empty((size, *noise.shape[1:]))

        def weigh(noise: Array) -> Array:
            """Leaves the particles in `unknowns`."""
            white = noise[:size]
            if self.is_heavy:
                white = np.concatenate([white[:first], white[first:] * np.sqrt(DF / _squares(noise[size:]))])
            log_proposal = log_spherical(_squares(white[:first]), first, None) + log_root
            log_proposal += log_spherical(
                _squares(white[first:]), size - first, np.array(DF) if self.is_heavy else None
            )
            points = mean + factor @ np.ascontiguousarray(white.transpose(2, 0, 1))
            unknowns[:] = points.transpose(1, 2, 0)
            return np.maximum(exact.at(points).T + terms.log_rest(parameters, unknowns) - log_proposal, -1e300)

        log_weights, particles = weigh(noise), noise.shape[1]
        if (special.softmax(log_weights, axis=0) ** 2).sum(axis=0).mean() * particles * EVEN_WEIGHTS > 1:
            noise, log_weights = _anneal(weigh, noise, log_weights, min(particles // 2, MOST_TEMPERATURES), rng)
            weigh(noise)
        return unknowns, log_weights


def _squares(values: Array) -> Array:
    return np.einsum("zpd,zpd->pd", values, values)


def _anneal(
    weigh: Callable[[Array], Array], noise: Array, heights: Array, temperatures: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Annealed importance sampling: the weights come in by steps, and after each the particles make a Metropolis move.

    A move mixes in fresh noise, which leaves the standard normal as it is, so only the weights decide on it.
    """
    log_weights, stride = np.zeros(heights.shape), 0.5
    for step in range(1, temperatures + 1):
        log_weights += heights / temperatures
        moved = np.sqrt(1 - stride**2) * noise + stride * rng.standard_normal(noise.shape)
        reached = weigh(moved)
        accepted = (heights - reached) * step / temperatures < rng.exponential(size=heights.shape)
        noise, heights = np.where(accepted, moved, noise), np.where(accepted, reached, heights)
        stride = min(stride * np.exp(accepted.mean() - ACCEPTANCE), 1)
    return noise, log_weights
