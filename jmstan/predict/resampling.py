"""Conditional resampling: for each posterior draw, weighted particles from p(effects | history, parameters).

Weights are normalised within each draw, so a new subject's history does not update the parameters.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, Self

import numpy as np
from scipy import special, stats

from jmstan.inference.result import Result
from jmstan.model.centres import Centres
from jmstan.model.likelihood import Likelihood
from jmstan.predict.balance import Balance, standardise
from jmstan.predict.particles import Sampler, chunks, in_parts, rows_at_once
from jmstan.predict.proposal import propose
from jmstan.support.arrays import Array, Parameters, average_draws, count_draws, select_draws

# Each effort is a multiple of the asked draws, and the particles for each draw.
EFFORTS = ((1, 16), (1, 64), (4, 64), (4, 256))
LEAST_CENTRES = 8
NODES = (3, 6, 12, 24, 48)
QUADRATURE_ERROR = 2e-4
LEAST_EFFECTIVE_PARTICLES = 4.0
SMALL_BIAS, LARGEST_BIAS = 0.001, 0.005


class Question(Protocol):
    """Quantities of some subjects, as functions of their effects."""

    @property
    def rows(self) -> Array:
        """By subject: how many points an evaluation takes."""

    def subset(self, chosen: Array) -> Self: ...

    def evaluate(self, parameters: Parameters, effects: Array) -> Array:
        """(subjects, quantities, particles, draws)."""


@dataclass(frozen=True)
class Particles:
    """Some subjects' weighted particles, and the quantities at them."""

    subjects: Array
    parameters: Parameters  # in a new centre, several for each draw: see `by_parameters`
    effects: Array
    weights: Array  # (subjects, particles, draws), summing to one within each draw
    values: Array
    mean: Array
    mcse: Array
    poor: Array
    modes: Array  # (subjects, effects): the most probable, at the posterior mean

    def take(self, mask: Array) -> Particles:
        arrays = (self.effects, self.weights, self.values, self.mean, self.mcse, self.poor, self.modes)
        return self if mask.all() else Particles(self.subjects[mask], self.parameters, *(x[mask] for x in arrays))

    def by_parameters(self, values: Array) -> Array:
        """(..., particles, draws) regrouped so that the last axis is that of `parameters`."""
        return values.reshape(*values.shape[:-2], -1, count_draws(self.parameters))

    def quantiles(self, levels: tuple[float, ...], values: Array | None = None) -> Array:
        """(subjects, quantities, levels), over parameters and effects together."""
        values = self.values if values is None else values
        size, quantities, count = *values.shape[:2], self.weights[0].size
        # Systematic resampling, as a plain sort is several times as fast as a weighted one.
        marks = (self.weights.reshape(size, -1).cumsum(axis=1) * self.weights.shape[1] + 0.5).astype(int)
        copies = np.broadcast_to(np.diff(marks, prepend=0)[:, None], (size, quantities, count))
        ordered = np.sort(np.repeat(values.ravel(), copies.ravel()).reshape(size, quantities, count))
        return ordered[:, :, (np.array(levels) * count).astype(int)]

    def resampled(self, uniform: Array) -> Array:
        """(subjects, quantities, draws): one particle for each of the first draws, by (subjects, draws) uniforms."""
        draws = uniform.shape[1]
        picks = (self.weights[:, :-1, :draws].cumsum(axis=1) < uniform[:, None]).sum(axis=1)
        return np.take_along_axis(self.values[..., :draws], picks[:, None, None], axis=2)[:, :, 0]


@dataclass(frozen=True)
class Resampler:
    """`parameters` are posterior draws in random order; the first `draws` serve the subjects that are easy."""

    parameters: Parameters
    draws: int
    seed: int
    largest_error: float  # a larger Monte Carlo error earns more effort
    balances: Mapping[int, Balance]  # by number of draws
    centres: tuple[Centres, ...]

    @classmethod
    def of(cls, fit: Result, draws: int, seed: int, largest_error: float = np.inf) -> Resampler:
        posterior = fit.draws.flat
        order = np.resize(np.random.default_rng(seed).permutation(count_draws(posterior)), draws * EFFORTS[-1][0])
        # The hazards' parameters matter most and are reported last. A Cox baseline's offsets are not reported.
        offsets = [name for h in fit.frozen.hazards if h.baseline.has_jumps for (name,) in h.baseline_names]
        names = [name for name in reversed([*fit.names, *offsets]) if name in posterior]
        with np.errstate(all="ignore"):
            scores, size = standardise(posterior, names)[order], fit.diagnostics.ess_bulk or count_draws(posterior)
            balances = {multiple * draws: Balance.of(scores[: multiple * draws], size) for multiple, _ in EFFORTS}
        return cls(select_draws(posterior, order), draws, seed, largest_error, balances, fit.frozen.centres)

    def run(self, is_new: Array, pose: Callable[[Array, int], tuple[Likelihood, Question]]) -> Iterator[Particles]:
        """Every subject once, in any order. `pose` gives the chosen subjects' problem with so many nodes.

        `is_new` marks the subjects of centres that training did not have.
        """
        for resampler, chosen in ((replace(self, centres=()), ~is_new), (self, is_new)):
            if chosen.any():
                yield from resampler._run(np.flatnonzero(chosen), pose)

    def _run(self, pending: Array, pose: Callable[[Array, int], tuple[Likelihood, Question]]) -> Iterator[Particles]:
        likelihood, question = pose(pending, NODES[0])
        for finer_nodes in NODES[1:]:
            proposal, finer = propose(likelihood, average_draws(self.parameters)), pose(pending, finer_nodes)
            rough = self._quadrature_error(proposal, (likelihood, question), finer) > QUADRATURE_ERROR
            is_last = finer_nodes == NODES[-1]
            for particles in self._escalate(np.flatnonzero(~rough | is_last), proposal, likelihood, question):
                particles.poor[rough[particles.subjects]] = True
                particles.subjects[:] = pending[particles.subjects]
                yield particles
            if is_last or not rough.any():
                return
            again = np.flatnonzero(rough)
            pending, likelihood, question = pending[again], finer[0].subset(again), finer[1].subset(again)

    def _quadrature_error(self, proposal: Sampler, *problems: tuple[Likelihood, Question]) -> Array:
        """By subject: how far the first problem's answers lie from the second's, on a few particles."""
        parameters = select_draws(self.parameters, slice(2))
        markers = replace(problems[0][0], exposures=())
        effects, log_weights = proposal.probes(markers, parameters, EFFORTS[0][1], self.seed)
        answers = []
        for likelihood, question in problems:
            with np.errstate(all="ignore"):
                lived = sum(part.cumulative(parameters, effects)[:, 0] for part in likelihood.exposures)
            weights = _normalise(np.fmax(log_weights - lived, -np.inf))
            answers.append(_average(weights, _evaluate(question, parameters, effects)))
        return (abs(answers[0] - answers[1]) / np.maximum(abs(answers[1]), 1)).mean(axis=2).max(axis=1, initial=0)

    def _escalate(
        self, chosen: Array, proposal: Sampler, likelihood: Likelihood, question: Question
    ) -> Iterator[Particles]:
        rows = rows_at_once(likelihood) + question.rows
        for multiple, particles in EFFORTS:
            parameters, retry = select_draws(self.parameters, slice(multiple * self.draws)), []
            for chunk in chunks(chosen, rows[chosen] * np.prod(self._split(particles)) * multiple * self.draws):
                guess, target = proposal.subset(chunk), likelihood.subset(chunk)
                if particles > EFFORTS[0][1]:
                    guess = guess.refined(target, average_draws(self.parameters), self.seed + 1)
                result, noisy = self._weigh(chunk.copy(), parameters, particles, guess, target, question.subset(chunk))
                again = (result.poor | noisy) & (particles < EFFORTS[-1][1])
                retry.append(chunk[again])
                if not again.all():
                    yield result.take(~again)
            chosen = np.concatenate([chosen[:0], *retry])

    def _split(self, particles: int) -> tuple[int, int]:
        """For each draw: the particles for each value of a new centre's effects, and how many such values."""
        return (EFFORTS[0][1], max(particles // 4, LEAST_CENTRES)) if self.centres else (particles, 1)

    def _in_new_centres(self, parameters: Parameters, copies: int) -> Parameters:
        """Each draw with several values of a new centre's effects. The subject's history then weighs them."""
        if not self.centres:
            return parameters
        draws = count_draws(parameters)
        result = select_draws(parameters, np.tile(np.arange(draws), copies))
        scores = special.ndtri(stats.qmc.Halton(len(self.centres), seed=self.seed).random(draws * copies))
        # Each draw takes a run of the sequence, whose even and odd copies are its two halves.
        scores = scores.reshape(draws, 2, copies // 2, -1).T.reshape(len(self.centres), -1)
        return result | {x.names[-1]: result[x.sd_name] * z for x, z in zip(self.centres, scores, strict=True)}

    def _weigh(
        self,
        subjects: Array,
        parameters: Parameters,
        particles: int,
        proposal: Sampler,
        likelihood: Likelihood,
        question: Question,
    ) -> tuple[Particles, Array]:
        """Also which subjects have too large an error, most of which more effort would remove."""
        draws, (each, copies) = count_draws(parameters), self._split(particles)
        parameters = self._in_new_centres(parameters, copies)
        effects, log_weights = proposal.draw(likelihood, parameters, each, self.seed)
        values = in_parts(partial(_evaluate, question), parameters, effects, question.rows.sum())
        effects, log_weights, values = (x.reshape(*x.shape[:-2], -1, draws) for x in (effects, log_weights, values))
        weights = _normalise(log_weights)

        totals = [weights[:, half::2].sum(axis=1)[:, None] for half in (0, 1)]
        sums = [_average(weights[:, half::2], values[:, :, half::2]) for half in (0, 1)]
        by_draw = sums[0] + sums[1]
        # Self-normalised weights have a bias in 1 / particles, so each half has twice as much.
        halves = (sums[0] / np.maximum(totals[0], 1e-300) + sums[1] / np.maximum(totals[1], 1e-300)) / 2
        balance = self.balances[draws]
        bias, (sampling, of_chains) = abs((halves - by_draw).mean(axis=2)), balance.errors(by_draw)
        noise = np.hypot(sampling, of_chains)
        effective = 1 / np.einsum("nkd,nkd->n", weights, weights) * draws
        # Bias that rivals the noise earns more effort. At the last effort it counts only if it could matter.
        slack = SMALL_BIAS if particles < EFFORTS[-1][1] else LARGEST_BIAS
        poor = (effective < LEAST_EFFECTIVE_PARTICLES) | (bias > 0.75 * noise + slack).any(axis=1)
        poor |= ~np.isfinite(log_weights.max(axis=1)).all(axis=1)
        mean, error = balance.mean(by_draw), np.hypot(noise, bias)
        noisy = ((error > self.largest_error) & (np.hypot(sampling, bias) > of_chains)).any(axis=1)
        return Particles(subjects, parameters, effects, weights, values, mean, error, poor, proposal.modes), noisy


def _evaluate(question: Question, parameters: Parameters, effects: Array) -> Array:
    # A particle at which a curve is undefined has no weight, and must not spoil the sums.
    with np.errstate(all="ignore"):
        values = question.evaluate(parameters, effects)
    return values if np.isfinite(values).all() else np.nan_to_num(values, posinf=0, neginf=0)


def _normalise(log_weights: Array) -> Array:
    return special.softmax(np.maximum(log_weights, -1e300), axis=1)


def _average(weights: Array, values: Array) -> Array:
    return np.einsum("nkd,nokd->nod", weights, values)
