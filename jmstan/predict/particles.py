"""Weighted particles of subjects' effects, in pieces that fit the processor's cache."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from jmstan.model.likelihood import Likelihood
from jmstan.predict.proposal import Proposal, Randomness
from jmstan.support.arrays import Array, Parameters, by_draws, count_draws

CELLS = 800_000


def draw_particles(
    likelihood: Likelihood, proposal: Proposal, parameters: Parameters, particles: int, source: Randomness
) -> tuple[Array, Array]:
    """Effects from the proposal, and the logs of their importance weights."""
    effects, log_density = proposal.sample(parameters, particles, source)
    return effects, in_parts(likelihood.log_joint, parameters, effects, likelihood.rows.sum()) - log_density


def particles_by_chunk(
    likelihood: Likelihood, proposal: Proposal, parameters: Parameters, particles: int, rng: np.random.Generator
) -> Iterator[tuple[Array, Array, Array]]:
    """The same for a few subjects at a time, after their positions."""
    rows = likelihood.rows + 2 * len(likelihood.distribution)
    for chunk in chunks(np.arange(likelihood.size), rows * particles * count_draws(parameters)):
        yield chunk, *draw_particles(likelihood.subset(chunk), proposal.subset(chunk), parameters, particles, rng)


def chunks(chosen: Array, cells: Array) -> list[Array]:
    """Runs of subjects whose arrays stay near the processor's cache."""
    group = (np.cumsum(cells) - cells) // CELLS
    return np.split(chosen, np.flatnonzero(np.diff(group)) + 1) if len(chosen) else []


def in_parts(
    function: Callable[[Parameters, Array], Array], parameters: Parameters, effects: Array, rows: int
) -> Array:
    """Evaluate on as many draws at a time as the memory allows for so many rows."""
    step = int(4 * CELLS // (rows * effects.shape[2] + 1))
    if step >= effects.shape[3]:
        return function(parameters, effects)
    return np.concatenate([function(*part) for part in by_draws(parameters, effects, step)], axis=-1)
