"""Rules for integrating over one subject's standardised effects, from coarse to fine."""

import itertools
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special
from scipy.stats import qmc

from jmstan.support.arrays import Array

# By the number of effects: the Gauss-Hermite nodes on each axis. More effects than these get Sobol' points.
GRIDS = {1: (5, 9, 15, 25, 41, 71), 2: (4, 6, 9, 13, 19, 29), 3: (3, 5, 7, 10, 14, 19), 4: (3, 4, 5, 7, 9, 12)}
LEVELS = 6
TRUST = 0.75  # in a grid. Scattered points are too few to show a covariance
NEGLIGIBLE = 1e-7  # the weight of a grid's corner
STRETCHES = (0.05, 0.2, 0.3, 0.35, 0.4, 0.5)  # by level


@dataclass(frozen=True)
class Rule:
    """The integral of f is about the sum of exp(log_weights) f(nodes)."""

    nodes: Array  # (effects, nodes)
    log_weights: Array
    trust: float  # the share of the nodes' spread that follows their own weights, and not the curvature

    def __len__(self) -> int:
        return len(self.log_weights)


@cache
def rule_for(width: int, level: int, heavy_tailed: bool) -> Rule:
    """Each is exact for a standard Gaussian's first three moments."""
    nodes, log_weights = hermite_grid(width, GRIDS[width][level]) if width in GRIDS else _sobol(width, level)
    kept = log_weights >= log_weights.max() + np.log(NEGLIGIBLE)
    nodes, log_weights = nodes[:, kept], log_weights[kept]
    if heavy_tailed:
        # Under a sinh, tails that fall as a power fall exponentially. With many effects it would unbalance the weights.
        stretch = STRETCHES[level] * min(1, np.sqrt(4 / width))
        wider = np.sinh(stretch * nodes) / stretch
        log_weights = log_weights + (np.log(np.cosh(stretch * nodes)) + (nodes**2 - wider**2) / 2).sum(axis=0)
        nodes = wider
    log_weights = special.log_softmax(log_weights)
    nodes = np.linalg.solve(np.linalg.cholesky(nodes * np.exp(log_weights) @ nodes.T), nodes)
    return Rule(nodes, log_weights + (nodes**2 + np.log(2 * np.pi)).sum(axis=0) / 2, TRUST * (width in GRIDS))


def hermite_grid(width: int, count: int) -> tuple[Array, Array]:
    """(width, nodes) nodes, and their log weights for the factor exp(-z'z / 2)."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    grid = np.array(list(itertools.product(range(count), repeat=width))).T
    return nodes[grid], np.log(weights)[grid].sum(axis=0)


def _sobol(width: int, level: int) -> tuple[Array, Array]:
    """Gaussian points and their mirror images."""
    power = int(np.ceil(np.log2(max(1.5 * width, 32)))) + level
    half = special.ndtri(qmc.Sobol(width, rng=level).random_base2(power)).T
    return np.hstack([half, -half]), np.zeros(2 * half.shape[1])
