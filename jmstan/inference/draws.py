"""Posterior draws, gathered block by block."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from jmstan.support.arrays import Array

MOST_EFFECT_DRAWS = 1000
LEAST_EFFECT_DRAWS = 100
EFFECT_CELLS = 40_000_000


@dataclass(frozen=True)
class Draws:
    """Arrays of (chains, draws, ...). Effects are kept for every `thinning`-th draw, which bounds the memory."""

    parameters: Mapping[str, Array] = field(default_factory=dict)
    statistics: Mapping[str, Array] = field(default_factory=dict)
    effects: Array | None = None  # (chains, kept draws, subjects, effects), in single precision
    thinning: int = 1

    def __len__(self) -> int:
        return next((values.shape[1] for values in self.parameters.values()), 0)

    @property
    def size(self) -> int:
        """Of all chains together."""
        return len(self) * len(next(iter(self.parameters.values()), ()))

    @property
    def flat(self) -> dict[str, Array]:
        return {name: values.reshape(-1, *values.shape[2:]) for name, values in self.parameters.items()}

    def with_effects(self) -> tuple[dict[str, Array], Array]:
        """The kept draws' parameters, and their (subjects, effects, 1, draws) effects."""
        assert self.effects is not None
        kept = Draws({name: values[:, :: self.thinning] for name, values in self.parameters.items()})
        return kept.flat, self.effects.reshape(-1, *self.effects.shape[2:]).transpose(1, 2, 0)[:, :, None]

    def extended(self, block: Draws) -> Draws:
        """With a block that has the effects of all its draws."""
        assert block.effects is not None
        chains, thinning = len(block.effects), self.thinning
        effects = block.effects[:, -len(self) % thinning :: thinning].astype(np.float32)
        effects = effects if self.effects is None else np.concatenate([self.effects, effects], axis=1)
        most = np.clip(EFFECT_CELLS // block.effects[0, 0].size, LEAST_EFFECT_DRAWS, MOST_EFFECT_DRAWS)
        while chains * effects.shape[1] > most:
            effects, thinning = effects[:, ::2].copy(), thinning * 2
        return Draws(
            _join(self.parameters, block.parameters), _join(self.statistics, block.statistics), effects, thinning
        )


def _join(old: Mapping[str, Array], new: Mapping[str, Array]) -> dict[str, Array]:
    return {name: np.concatenate([old[name], values], axis=1) if old else values for name, values in new.items()}
