"""The climb to the marginal posterior's mode."""

from dataclasses import dataclass

import numpy as np

from jmstan.inference.laplace.marginal import Evaluation, Marginal
from jmstan.support.arrays import Array
from jmstan.support.newton import maximise

STEPS = 150
PRIOR_CURVATURE = 0.3  # in units: about that of a default prior
MEMORY = 30


@dataclass(frozen=True)
class Mode:
    top: Evaluation
    root: Array  # of a rough covariance
    is_reached: bool


def climb(marginal: Marginal, start: Evaluation, tilt: Array, tolerance: float) -> Mode:
    """Until a step is under `tolerance` SDs. `tilt` is added to the slope.

    The curvature is the outer product of the subjects' scores, corrected by BFGS for what the last steps showed.
    """
    units = marginal.coordinates.units
    here = trial = start
    level, seen, covariance = 0.0, list[tuple[Array, Array]](), np.empty(0)

    def direction(points: Array, _: Array) -> tuple[Array, Array]:
        nonlocal here, level, covariance
        if trial is not here:
            seen.append((trial.point - here.point, here.slope - trial.slope))
            level, here = level + gain(), trial
        scaled = here.information * np.outer(units, units) + PRIOR_CURVATURE * np.eye(len(units))
        covariance, slope = np.linalg.inv(scaled) * np.outer(units, units), here.slope + tilt
        for step, change in seen[-MEMORY:]:
            # A long step says little about the curvature here.
            if step @ change > 0 and abs(step / units).max() < 0.5:
                projection = np.eye(len(units)) - np.outer(step, change) / (step @ change)
                covariance = projection @ covariance @ projection.T + np.outer(step, step) / (step @ change)
        step = covariance @ slope
        return step[None] / max(1, abs(step / units).max()), np.array([step @ slope < tolerance**2])

    def gain() -> float:
        """Over a short step the slopes measure it better than heights do, which move with the nodes."""
        step = trial.point - here.point
        is_short = trial.is_finite and abs(step @ (here.slope + tilt)) + abs(step @ (trial.slope + tilt)) < short
        return step @ tilt + (step @ (here.slope + trial.slope) / 2 if is_short else trial.height - here.height)

    def height(points: Array, _: Array) -> Array:
        nonlocal trial
        if (points[0] != here.point).any():
            trial = marginal.settle(points[0].copy(), here, here.height)
        return np.array([level + gain()])

    short = max(len(units), len(start.means) / 100)
    (is_reached,) = maximise(start.point[None], direction, height, STEPS)[2]
    return Mode(here, np.linalg.cholesky((covariance + covariance.T) / 2), bool(is_reached))
