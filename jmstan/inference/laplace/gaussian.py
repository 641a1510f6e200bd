"""The Gaussian that stands for the posterior, and what it misses.

The mode and its curvature miss a skewed posterior's mean. So the Gaussian is moved until, over its own spread, the
log density's slope averages zero and its curvature averages the precision: it is then the closest in Kullback-Leibler
divergence. What is left of the slope shows how far the posterior is from any Gaussian.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from jmstan.inference.laplace.marginal import Evaluation, Marginal
from jmstan.inference.laplace.scales import Scales
from jmstan.support.arrays import Array
from jmstan.support.newton import positive_eigen

ROUNDS = 6
LOCAL = 0.1  # in SDs: the step that finds the curvature at a point
FLATTEST = 0.1  # a curvature, against that of the round before
FEW_PAIRS, MOST_PAIRS = 16, 128
NOISE = 0.045  # in SDs: the Monte Carlo error at which a round has pairs enough
SETTLED = 0.1
TRIMMINGS, WILD = 10, 2.5  # a pair's residuals are cut to this many times the median


@dataclass(frozen=True)
class Gaussian:
    mean: Array
    root: Array
    excess: Array  # the covariance that the posterior has beyond this Gaussian's, to second order
    middle: Array  # the effects' means and the log jumps, at the mean
    responses: Array  # (coordinates, those): their slopes
    top: Evaluation  # near the mean
    bonus_slope: Array  # the part of the slope that came from a Cox model's `bonus`
    is_settled: bool = False


class Survey:
    """Slopes at pairs of points, top +- root z. Each pair is kept as half its sum and half its difference."""

    def __init__(self, marginal: Marginal, top: Evaluation, root: Array, tilt: Array) -> None:
        self.marginal, self.top, self.root, self.tilt = marginal, top, root, tilt
        self.z, self.even, self.odd = list[Array](), list[Array](), list[Array]()
        self.bonus_slope = np.zeros(len(root))  # summed over the pairs
        self.middle = np.zeros(len(_followers(top)))
        self.responses = np.zeros((len(root), len(self.middle)), np.float32)

    def extend(self, pairs: int, rng: np.random.Generator) -> bool:
        """On random orthogonal axes, at the radius that gives the covariance. False if a point has no density."""
        size = len(self.root)
        for z in np.linalg.qr(rng.standard_normal((size, size)))[0][:pairs] * np.sqrt(size):
            ahead, behind = (self.marginal.evaluate(self.top.point + self.root @ end, self.top) for end in (z, -z))
            if not ahead.is_finite or not behind.is_finite:
                return False
            self.z.append(z)
            self.even.append(((ahead.slope + behind.slope) / 2 + self.tilt) @ self.root)
            self.odd.append((ahead.slope - behind.slope) / 2 @ self.root)
            self.bonus_slope += z * (ahead.bonus - behind.bonus) / 2
            self.middle += (_followers(ahead) + _followers(behind)) / 2
            self.responses += np.outer(np.float32(z), np.float32((_followers(ahead) - _followers(behind)) / 2))
        return True

    def fitted(self) -> Gaussian:
        z, even, odd, count = np.array(self.z), np.array(self.even), np.array(self.odd), len(self.z)
        for _ in range(TRIMMINGS):
            # A point on a steep wall, where the posterior has no mass, would otherwise sway the whole fit.
            left = np.array([even - even.mean(axis=0), odd + z @ _curvature(z, odd)])
            length = np.linalg.norm(left, axis=(0, 2)) + 1e-12
            even, odd = np.array([even, odd]) - left * np.maximum(1 - WILD * np.median(length) / length, 0)[:, None]
        curvature = _curvature(z, odd)
        values, axes = positive_eigen(curvature, FLATTEST)
        newton = self.root @ (axes / values @ axes.T)
        # Each part of the residuals over its degrees of freedom.
        left = np.r_[
            (even - even.mean(axis=0)) / np.sqrt(count - 1),
            (odd + z @ curvature) / np.sqrt(count - (len(curvature) + 1) / 2),
        ]
        shift, left = newton @ (even.mean(axis=0) + self.bonus_slope / count), left @ newton.T
        responses = np.linalg.inv(self.root.T * count).astype(np.float32) @ self.responses
        middle, root = self.middle / count + np.float32(shift) @ responses, self.root @ axes / np.sqrt(values)
        return Gaussian(
            self.top.point + shift,
            root,
            left.T @ left,
            middle,
            responses,
            self.top,
            np.linalg.solve(self.root.T, self.bonus_slope / count),
        )


def local_root(marginal: Marginal, top: Evaluation, root: Array) -> Array:
    """Of the inverse curvature at a point, from a rough one."""
    here = marginal.evaluate(top.point, top).slope
    changes = np.array([here - marginal.evaluate(top.point + LOCAL * step, top).slope for step in root.T])
    values, axes = positive_eigen(changes @ root / LOCAL, FLATTEST)
    return root @ axes / np.sqrt(values)


def fit_gaussian(
    marginal: Marginal, top: Evaluation, root: Array, tilt: Array, scales: Scales, rng: np.random.Generator
) -> Gaussian:
    """From the mode and a rough root of the covariance."""

    def towards(point: Array) -> Evaluation:
        step = point - top.point
        moved = marginal.settle(top.point + step / max(1, (abs(step) / np.linalg.norm(root, axis=1)).max()), top)
        return moved if moved.is_finite else top

    size, survey = len(root), Survey(marginal, top, root, tilt)
    found = Gaussian(top.point, root, 0 * root, _followers(top), survey.responses.copy(), top, 0 * tilt)
    # With many parameters a round is dear, and a few pairs go most of the way from the mode to the mean.
    if size > 2 * FEW_PAIRS and survey.extend(FEW_PAIRS, rng):
        top = towards(top.point + root @ np.mean(survey.even, axis=0))
    for _ in range(ROUNDS):
        survey, is_close = Survey(marginal, top, root, tilt), False
        while is_finite := survey.extend(size, rng):
            found = survey.fitted()
            sd, before = scales.sd(found.root @ found.root.T), scales.sd(root @ root.T)
            change = np.maximum(abs(scales.jacobian @ (found.mean - top.point)) / sd, abs(np.log(sd / before)))
            departure = scales.sd(found.excess) / sd
            # A change matters by its product with the posterior's departure from a Gaussian.
            is_close, left = scales.worst(change * departure)[0] < SETTLED, scales.worst(departure)[0]
            # A curvature that was held at FLATTEST has not been measured yet.
            is_close &= bool(np.linalg.norm(np.linalg.solve(root, found.root), 2) < 0.999 / np.sqrt(FLATTEST))
            if not is_close or left < NOISE * np.sqrt(len(survey.z)) or len(survey.z) + size > MOST_PAIRS:
                break
        if is_finite and is_close:
            return replace(found, is_settled=True)
        root = found.root if is_finite else root / 2
        top = towards(found.mean)
    return found


def _curvature(z: Array, odd: Array) -> Array:
    return -(odd.T @ z + z.T @ odd) / (2 * len(z))


def _followers(evaluation: Evaluation) -> Array:
    return np.concatenate([evaluation.means.ravel(), *map(np.log, evaluation.jumps.values())])
