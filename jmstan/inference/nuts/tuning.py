"""The kernel's settings, and how its step size, trajectory length and haste go together."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from jmstan.inference.nuts.whitening import Whitening
from jmstan.support.arrays import Array, Parameters

FULL_DEPTH = 10
# By how tangled the effects are with the parameters: how far they must travel in one draw, in posterior SDs.
# The first distance is for Gaussian markers and effects. Their tangle overstates the need, as a large cohort's few
# outliers inflate it.
TRAVEL = {2.0: (0.5, 1.5), 3.5: (0.5, 3.0)}


@dataclass(frozen=True)
class Tuning:
    """All that is needed to carry on sampling."""

    whitening: Whitening
    positions: Array
    step_size: float
    max_depth: int
    nodes: int
    guide: Parameters  # rough values, which place the nodes
    haste: float = 1.0  # how many times as fast as the effects the parameters move

    def shortened(self, tangle: float, is_gaussian: bool, deepest: int) -> Tuning:
        """Cap the trajectories, and move the few population parameters faster than the many effects.

        The effects' number sets the step size, so NUTS alone would walk them all the way to a U-turn for each
        draw. Where the parameters hardly depend on the effects, that is not needed. The kernel stays exact.
        """
        travel = next((distances[not is_gaussian] for limit, distances in TRAVEL.items() if tangle < limit), None)
        if travel is None:
            return replace(self, max_depth=deepest)
        depth = min(depth_for(travel, self.step_size), deepest)
        stable = 0.85 * 1.5 * len(self.whitening.location) ** -0.25
        return replace(self.hastened(min(4.3 / (2**depth - 1), stable) / self.step_size), max_depth=depth)

    def lengthened(self, step: float = 1.0) -> Tuning:
        """Twice as many steps, each `step` times as long for the effects and half as long for the parameters."""
        slower = self.hastened(self.haste / 2 / step)
        return replace(slower, max_depth=self.max_depth + 1, step_size=self.step_size * step)

    def hastened(self, haste: float) -> Tuning:
        haste, positions = max(haste, 1.0), self.positions.copy()
        positions[:, : len(self.whitening.location)] /= haste / self.haste
        return replace(self, whitening=self.whitening.hastened(haste / self.haste), positions=positions, haste=haste)


def ideal_step(dimension: int) -> float:
    """About what a standard normal of this dimension allows."""
    return min(1.5 * dimension**-0.25, 0.5)


def depth_for(distance: float, step_size: float) -> int:
    return int(np.clip(np.round(np.log2(distance / step_size + 1)), 3, FULL_DEPTH))
