"""Damped Newton's method, for one problem or for many side by side."""

from collections.abc import Callable

import numpy as np

from jmstan.support.arrays import Array

HALVINGS = 20


def maximise(
    start: Array,
    direction: Callable[[Array, Array], tuple[Array, Array]],
    height: Callable[[Array, Array], Array] | None,
    steps: int,
) -> tuple[Array, Array, Array]:
    """From a row of `start` for each problem: the last points, their heights, and whether each has settled.

    The functions take some problems' points and numbers. `direction` gives their steps, and which are too small to
    matter. A step is halved until it gains height; without `height` it is taken, so it must be of a safe length.
    Each problem stops by itself, so its result does not depend on the others.
    """
    points, active, settled = start.copy(), np.arange(len(start)), np.zeros(len(start), bool)
    heights = height(points, active) if height else np.zeros(len(start))
    for _ in range(steps):
        if not len(active):
            break
        step, settled[active] = direction(points[active], active)
        trying = active = active[moving := ~settled[active]]
        step = step[moving]
        for _ in range(HALVINGS):
            if not len(trying):
                break
            reached = height(points[trying] + step, trying) if height else heights[trying]
            better = reached >= heights[trying]
            points[trying[better]] += step[better]
            heights[trying[better]] = reached[better]
            trying, step = trying[~better], step[~better] / 2
        active = np.setdiff1d(active, trying) if len(trying) else active
    return points, heights, settled


def positive_eigen(matrix: Array, least: float) -> tuple[Array, Array]:
    """Curvatures and axes that make a Newton step climb even where the surface is not concave."""
    values, axes = np.linalg.eigh((matrix + matrix.T) / 2)
    return np.maximum(abs(values), least), axes
