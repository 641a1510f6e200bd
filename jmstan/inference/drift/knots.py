"""How much of a trajectory the straight lines between knots leave out."""

import numpy as np

from jmstan.model.frozen import FrozenModel
from jmstan.model.likelihood import Likelihood
from jmstan.model.signals import LinearSignal
from jmstan.support.arrays import Parameters
from jmstan.support.quadrature import unit_rule

LADDER = (20, 28, 40, 56, 80, 112)
KNOT_ERROR = 0.05
ROOM = 0.8  # knots are chosen to meet this much of the limit


def knot_error(frozen: FrozenModel, markers: Likelihood, parameters: Parameters) -> float:
    """For the worst marker: the walk's variance about those lines, as a share of that between subjects at the visits.

    For a walk that does not forget, it is omega^2 gap / 6, so twice the knots halve it.
    """
    errors, (fraction, weight) = [], unit_rule(8)
    for trajectory, term in zip(frozen.trajectories, markers.markers, strict=True):
        if not (drift := trajectory.drift):
            continue
        assert isinstance(term.signal, LinearSignal)
        gap, at, random = drift.gaps[-1], term.signal.effects, term.signal.random
        # The variance of a weighted difference, from half that of the walk's change over each distance.
        left, right, whole = (
            drift.variance(parameters, x * gap / 2)[:, 0] for x in (fraction, 1 - fraction, np.ones(1))
        )
        missed = 2 * weight @ ((1 - fraction) * left + fraction * right - fraction * (1 - fraction) * whole)
        between = (random @ frozen.effects.covariance(parameters)[0, at, at] * random).sum(axis=1)
        between += drift.variance(parameters, np.maximum(term.time, gap))[:, 0]
        errors.append(missed / between.mean())
    return float(max(errors))
