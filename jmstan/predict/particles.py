"""Weighted particles of subjects' effects, in pieces that fit the processor's cache."""

from collections.abc import Callable, Iterator
from typing import Protocol, Self

import numpy as np

from jmstan.model.likelihood import Likelihood
from jmstan.model.signals import LinearSignal
from jmstan.support.arrays import Array, Parameters, by_draws, count_draws

CELLS = 800_000
MANY_EFFECTS = 10
DF = 4  # of the t distributions that particles come from
# A seed gives all subjects the same numbers, so that a risk does not depend on the batch. Whatever is summed over
# subjects needs a generator, which gives each its own: shared errors would add up.
Randomness = int | np.random.Generator


class Sampler(Protocol):
    """A source of particles. Its methods take the likelihood that it was made for, or the same subset of that."""

    @property
    def modes(self) -> Array:
        """(subjects, effects): the most probable, at the posterior mean."""

    def subset(self, chosen: Array) -> Self: ...

    def refined(self, likelihood: Likelihood, parameters: Parameters, seed: int) -> Self:
        """Better, for subjects that proved hard."""

    def probes(self, markers: Likelihood, parameters: Parameters, particles: int, seed: int) -> tuple[Array, Array]:
        """Cheap effects on which to try the quadrature, and their log weights by the markers alone."""

    def draw(
        self, likelihood: Likelihood, parameters: Parameters, particles: int, source: Randomness, future: bool = True
    ) -> tuple[Array, Array]:
        """Effects, and the logs of their importance weights. Without `future`, paths end where the data do."""


def count_effects(likelihood: Likelihood) -> int:
    """The values of any paths included."""
    return len(likelihood.distribution) + sum(map(len, likelihood.drifts))


def has_many_effects(likelihood: Likelihood) -> bool:
    """Too many for a mixture of t distributions, so that their Gaussian part is worked out for each draw."""
    has_one_mode = not has_heavy_tails(likelihood) and all(
        isinstance(marker.signal, LinearSignal) and not marker.log_sigma for marker in likelihood.markers
    )
    return bool(likelihood.drifts) or (has_one_mode and len(likelihood.distribution) >= MANY_EFFECTS)


def rows_at_once(likelihood: Likelihood) -> Array:
    """By subject: a chunk's rows for each particle. With many effects, visits are taken a subject at a time."""
    return likelihood.rows * (not has_many_effects(likelihood)) + 2 * count_effects(likelihood)


def has_heavy_tails(likelihood: Likelihood) -> bool:
    return likelihood.distribution.distribution.name == "t" or any(m.family.heavy_tailed for m in likelihood.markers)


def particles_by_chunk(
    likelihood: Likelihood,
    sampler: Sampler,
    parameters: Parameters,
    particles: int,
    rng: np.random.Generator,
    future: bool = True,
) -> Iterator[tuple[Array, Array, Array]]:
    """`Sampler.draw` for a few subjects at a time, after their positions."""
    rows = rows_at_once(likelihood)
    for chunk in chunks(np.arange(likelihood.size), rows * particles * count_draws(parameters)):
        yield chunk, *sampler.subset(chunk).draw(likelihood.subset(chunk), parameters, particles, rng, future)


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
