"""The kernel's settings, and how its step size, trajectory length and speed_up go together."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from jmstan.inference.nuts.whitening import Whitening
from jmstan.support.arrays import Array, Parameters

FULL_DEPTH = 10
# Leapfrog's best step for a standard normal is this over the fourth root of its dimension. Ours is not quite normal.
IDEAL_STEP, MARGIN = 1.5, 0.85
# In SDs. NUTS picks a point about a third along a capped trajectory, which is then a quarter turn from the start.
PARAMETER_TRAVEL = 4.3
# By how strongly the parameters depend on the effects: how far those must travel in one draw, in SDs.
# The first distance is for Gaussian markers and effects. Their dependence overstates the need, as a large cohort's few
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
    speed_up: float = 1.0  # how many times as fast as the effects the parameters move

    def shortened(self, dependence: float, is_gaussian: bool, deepest: int) -> Tuning:
        """Cap the trajectories, and move the few population parameters faster than the many effects.

        The effects' number sets the step size, so NUTS alone would walk them all the way to a U-turn for each
        draw. Where the parameters hardly depend on the effects, that is not needed. The kernel stays exact.
        """
        travel = next((distances[not is_gaussian] for limit, distances in TRAVEL.items() if dependence < limit), None)
        if travel is None:
            return replace(self, max_depth=deepest)
        stable = MARGIN * IDEAL_STEP * len(self.whitening.location) ** -0.25
        # Very many parameters have a short stable step of their own, and need more of them.
        depth = min(max(depth_for(travel, self.step_size), depth_for(PARAMETER_TRAVEL, stable)), deepest)
        return replace(self.sped_up(min(PARAMETER_TRAVEL / (2**depth - 1), stable) / self.step_size), max_depth=depth)

    def lengthened(self, step: float = 1.0) -> Tuning:
        """Twice as many steps, each `step` times as long for the effects and half as long for the parameters."""
        slower = self.sped_up(self.speed_up / 2 / step)
        return replace(slower, max_depth=self.max_depth + 1, step_size=self.step_size * step)

    def sped_up(self, speed_up: float) -> Tuning:
        speed_up, positions = max(speed_up, 1.0), self.positions.copy()
        positions[:, : len(self.whitening.location)] /= speed_up / self.speed_up
        return replace(
            self, whitening=self.whitening.sped_up(speed_up / self.speed_up), positions=positions, speed_up=speed_up
        )


def ideal_step(dimension: int) -> float:
    """About what a standard normal of this dimension allows."""
    return min(IDEAL_STEP * dimension**-0.25, 0.5)


def depth_for(distance: float, step_size: float) -> int:
    return int(np.clip(np.round(np.log2(distance / step_size + 1)), 3, FULL_DEPTH))
