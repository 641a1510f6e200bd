"""Weighted particles of one subject's unknowns: its paths as far as its data reach, and then its ordinary effects."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special
from scipy.linalg import lapack

from jmstan.components.mixing import log_spherical
from jmstan.model.likelihood import Likelihood, MarkerTerm
from jmstan.model.signals import LinearSignal
from jmstan.predict.particles import DF, count_effects, has_heavy_tails
from jmstan.predict.paths.gaussian import Quadratic, Visits
from jmstan.predict.paths.matching import Hazards, Match
from jmstan.support.arrays import Array, Parameters, count_draws

MOST_EXPECTED = 1e6  # events at a node. Only the match is capped, to keep its matrices regular
EVEN_WEIGHTS = 0.5  # as a share of the particles, their effective number. Below it they are annealed
MOST_TEMPERATURES = 48
ACCEPTANCE = 0.35


@dataclass(frozen=True)
class Subject:
    known: tuple[int, ...]  # by drift: how many of its path's values the data bear on
    columns: Array  # of the unknowns, among all effects
    gaussian: tuple[Visits, ...]
    rest: Likelihood  # without the Gaussian markers
    match: Match
    is_heavy: bool

    @classmethod
    def of(cls, likelihood: Likelihood, guide: Parameters) -> Subject:
        """From the likelihood of this subject alone."""
        drifts, origin = likelihood.drifts, np.zeros((1, count_effects(likelihood)))
        terms = [term for term in likelihood.markers if len(term.time)]
        designs = [_loadings(term, origin.size) for term in terms]
        slopes, events = (
            np.vstack([origin[:0], *(part.predictor.effect_slopes(guide, origin) for part in parts)])
            for parts in (likelihood.exposures, likelihood.events)
        )
        used = np.count_nonzero(np.vstack([*designs, slopes, events]), axis=0)
        known = tuple(len(np.trim_zeros(used[drift.effects], "b")) for drift in drifts)
        paths = [drift.first_effect + np.arange(count) for drift, count in zip(drifts, known, strict=True)]
        columns = np.concatenate([*paths, np.arange(len(likelihood.distribution))])

        markers = []
        for term, design in zip(terms, designs, strict=True):
            places = np.flatnonzero(design[:, columns].any(axis=0))
            markers.append(Visits(term, design[:, columns[places]], places))
        gaussian, others = ([each for each in markers if each.is_gaussian == wanted] for wanted in (True, False))
        expected = [part.increments(guide, origin[..., None, None]).ravel() for part in likelihood.exposures]
        capped = np.minimum(abs(np.concatenate([np.empty(0), *expected])), MOST_EXPECTED)
        hazards = Hazards(events.sum(axis=0)[columns], capped, slopes[:, columns])
        exact = _exact(likelihood, known, tuple(gaussian), guide)
        return cls(
            known,
            columns,
            tuple(gaussian),
            replace(likelihood, markers=tuple(each.term for each in others)),
            Match.of(exact, others, hazards, likelihood.distribution, guide),
            has_heavy_tails(likelihood),
        )

    @property
    def noises(self) -> int:
        """How many standard normals make a particle. Under heavy tails the last ones turn others into a t."""
        return len(self.columns) + DF * self.is_heavy

    def cells(self, particles: int) -> int:
        """The size of its arrays for each draw."""
        size, visits = len(self.columns), sum(len(each.design) for each in self.gaussian)
        rows = sum(len(term.time) for term in self.rest.markers) + sum(len(part.points) for part in self.rest.exposures)
        return (1 + rows + size) * particles + size * (size + visits)

    def draw(self, parameters: Parameters, noise: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """From (noises, particles, draws): the unknowns, and log weights whose exponentials average the density."""
        size, rest = len(self.columns), replace(self.rest, drifts=())
        # Heavy tails reach the ordinary effects, and under a weight that all visits share the paths too.
        first = 0 if any(term.family.shares_weight for term in rest.markers) else sum(self.known)
        exact = _exact(self.rest, self.known, self.gaussian, parameters)
        whole = self.match.added_to(exact, parameters)
        root = np.linalg.cholesky(whole.precision)
        factor = np.array([lapack.dtrtri(each.T)[0] for each in root]) if size else root
        mean = factor @ (factor.mT @ whole.linear[:, :, None])
        log_root = np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
        effects = np.zeros((1, count_effects(self.rest), *noise.shape[1:]))

        def weigh(noise: Array) -> Array:
            """Leaves the particles in `effects`."""
            white = noise[:size]
            if self.is_heavy:
                white = np.concatenate([white[:first], white[first:] * np.sqrt(DF / _squares(noise[size:]))])
            log_proposal = log_spherical(_squares(white[:first]), first, None) + log_root
            log_proposal += log_spherical(
                _squares(white[first:]), size - first, np.array(DF) if self.is_heavy else None
            )
            points = mean + factor @ np.ascontiguousarray(white.transpose(2, 0, 1))
            effects[0, self.columns] = points.transpose(1, 2, 0)
            return np.maximum(exact.at(points).T + rest.log_joint(parameters, effects)[0] - log_proposal, -1e300)

        log_weights, particles = weigh(noise), noise.shape[1]
        if (special.softmax(log_weights, axis=0) ** 2).sum(axis=0).mean() * particles * EVEN_WEIGHTS > 1:
            noise, log_weights = _anneal(weigh, noise, log_weights, min(particles // 2, MOST_TEMPERATURES), rng)
            weigh(noise)
        return effects[0, self.columns], log_weights


def _loadings(term: MarkerTerm, width: int) -> Array:
    signal, design = term.signal, np.zeros((len(term.time), width))
    assert isinstance(signal, LinearSignal)
    design[:, signal.effects] = signal.random
    if signal.path:
        design[:, signal.path.effects] = signal.path.loadings.toarray()
    return design


def _exact(
    likelihood: Likelihood, known: tuple[int, ...], gaussian: tuple[Visits, ...], parameters: Parameters
) -> Quadratic:
    exact = Quadratic.zero(count_draws(parameters), sum(known) + len(likelihood.distribution))
    for drift, count, end in zip(likelihood.drifts, known, np.cumsum(known), strict=True):
        exact.add_walk(drift, np.arange(end - count, end), parameters)
    for visits in gaussian:
        exact.add_marker(visits, parameters)
    return exact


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
