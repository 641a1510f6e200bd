"""Particles of many subjects' effects and whole paths. The past is conditioned on, and the future is simulated."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import special

from jmstan.model.drift import Drift
from jmstan.model.frozen import FrozenModel
from jmstan.model.likelihood import Likelihood
from jmstan.predict.particles import CELLS, DF, Randomness, has_heavy_tails
from jmstan.predict.paths.matching import Match
from jmstan.predict.paths.subject import Subject
from jmstan.predict.paths.terms import by_subject
from jmstan.support.arrays import Array, Parameters, batches, count_draws, select_draws
from jmstan.support.errors import InputError

FURTHEST = (
    10  # past the fit's last knot, in lengths of all its knots; time and memory grow with the knots that are added
)


def covering(frozen: FrozenModel, time: float) -> FrozenModel:
    """With just the knots that it takes to reach the time: the fit's own, and more at their last spacing."""
    if not frozen.drifts:
        return frozen
    span = (frozen.knots[-1] - frozen.knots[-2]) * len(frozen.drifts[0])
    if time > (furthest := frozen.knots[-1] + FURTHEST * span):
        raise InputError(f"A drift is followed as far as {frozen.model.time} = {furthest:.4g}, not to {time:.4g}.")
    whole = frozen.reaching(time)
    return whole.with_knots(whole.knots[: whole.drifts[0].needed(np.array([time]))[0] + 1])


@dataclass(frozen=True)
class PathSampler:
    subjects: tuple[Subject, ...]
    drifts: tuple[Drift, ...]
    ordinary: int  # how many effects come before the paths
    guide: Parameters

    @classmethod
    def of(cls, likelihood: Likelihood, guide: Parameters) -> PathSampler:
        is_heavy = has_heavy_tails(likelihood)
        subjects = tuple(Subject(terms, Match.of(terms, guide), is_heavy) for terms in by_subject(likelihood))
        return cls(subjects, likelihood.drifts, len(likelihood.distribution), guide)

    def subset(self, chosen: Array) -> PathSampler:
        return replace(self, subjects=tuple(self.subjects[place] for place in chosen))

    def refined(self, likelihood: Likelihood, parameters: Parameters, seed: int) -> PathSampler:
        """There is nothing to do: more particles are also annealed for longer."""
        return self

    @property
    def modes(self) -> Array:
        return self._at_modes(self.guide, self._blank(1, 1))[:, :, 0, 0]

    def probes(self, markers: Likelihood, parameters: Parameters, particles: int, seed: int) -> tuple[Array, Array]:
        """The most probable past with several futures."""
        noise = self._noise(particles, count_draws(parameters), seed)[:, :-DF]
        effects = self._at_modes(parameters, noise)
        return effects, np.zeros((len(effects), *effects.shape[2:]))

    def draw(
        self, likelihood: Likelihood, parameters: Parameters, particles: int, source: Randomness, future: bool = True
    ) -> tuple[Array, Array]:
        draws = count_draws(parameters)
        is_seed, log_weights = (
            not isinstance(source, np.random.Generator),
            np.empty((len(self.subjects), particles, draws)),
        )
        effects = self._noise(particles, draws, source) if is_seed or future else self._blank(particles, draws, DF)
        for place, subject in enumerate(self.subjects):
            rng, columns = np.random.default_rng(source), np.r_[subject.terms.columns, -DF:0][: subject.noises]
            noise = effects[place, columns] if is_seed else rng.standard_normal((len(columns), particles, draws))
            for some in batches(draws, max(4 * CELLS // subject.cells(particles), 1)):
                span = slice(some[0], some[-1] + 1)
                effects[place, subject.terms.columns, :, span], log_weights[place, :, span] = subject.draw(
                    select_draws(parameters, span), noise[..., span], rng
                )
        effects = effects[:, :-DF]
        return self._continued(parameters, effects) if future else effects, log_weights

    def _at_modes(self, parameters: Parameters, noise: Array) -> Array:
        for place, subject in enumerate(self.subjects):
            noise[place, subject.terms.columns] = subject.match.mode[:, None, None]
        return self._continued(parameters, noise)

    def _continued(self, parameters: Parameters, effects: Array) -> Array:
        """In place: the standard normals after each path's known values become the walk's next values."""
        for number, drift in enumerate(self.drifts):
            decay, sd = drift.steps(parameters)
            for subject, path in zip(self.subjects, effects[:, drift.effects], strict=True):
                known = subject.terms.known[number]
                path[known:] *= sd[known:, None]
                for k in range(max(known, 1), len(drift)):
                    path[k] += decay[k] * path[k - 1]
        return effects

    def _blank(self, particles: int, draws: int, spare: int = 0) -> Array:
        return np.zeros((len(self.subjects), self.ordinary + sum(map(len, self.drifts)) + spare, particles, draws))

    def _noise(self, particles: int, draws: int, source: Randomness) -> Array:
        """A standard normal for each effect and path value, and last those that make a t."""
        sizes = (self.ordinary, *map(len, self.drifts), DF)
        if isinstance(source, np.random.Generator):
            return source.standard_normal((len(self.subjects), sum(sizes), particles, draws))
        return _standard_normal(sizes, particles, draws, source)[None].repeat(len(self.subjects), axis=0)


@lru_cache(maxsize=4)
def _standard_normal(sizes: tuple[int, ...], particles: int, draws: int, seed: int) -> Array:
    """Mirrored pairs, each within one half, and Latin hypercubes over the draws.

    Each block has its own stream, so its first rows stay the same however far a batch takes the knots.
    """
    blocks = []
    for block, size in enumerate(sizes):
        uniform = np.random.default_rng([seed, particles, draws, block]).random((size, 2, particles // 2, draws))
        noise = special.ndtri(np.clip((uniform[:, 0].argsort() + uniform[:, 1]) / draws, 1e-12, 1 - 1e-12))
        blocks.append(np.concatenate([noise, -noise], axis=1))
    return np.concatenate(blocks)
