"""The climb to the marginal posterior's mode."""

import numpy as np

from jmstan.inference.laplace.marginal import Evaluation, Marginal
from jmstan.support.arrays import Array
from jmstan.support.newton import maximise, positive_eigen

STEPS = 150
PRIOR_CURVATURE = 0.3  # in units: about that of a default prior
MEMORY = 30


def climb(marginal: Marginal, start: Evaluation, tilt: Array, tolerance: float) -> tuple[Evaluation, Array]:
    """Until a step is under `tolerance` SDs, with `tilt` added to the slope. Also gives a covariance's rough root.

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
        values, axes = positive_eigen(here.information * np.outer(units, units), 0)
        covariance, slope = axes / (values + PRIOR_CURVATURE) @ axes.T * np.outer(units, units), here.slope + tilt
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
    maximise(start.point[None], direction, height, STEPS)
    values, axes = positive_eigen(covariance / np.outer(units, units), 1e-12)
    return here, units[:, None] * axes * np.sqrt(values)
