"""Ordered levels under the cumulative logit: P(above a level) = expit(trajectory - the cut point after that level).

The first cut point is 0, as for a Bernoulli marker. So the trajectory keeps its intercept, and may be a curve.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from math import log

import numpy as np
from scipy import special

from jmstan.components.families.base import WORKING_RANGE, Family, Measurements
from jmstan.components.parameter import Parameter, positive
from jmstan.components.priors import Prior
from jmstan.formula.frame import label
from jmstan.support.arrays import Array, Parameters, stack
from jmstan.support.errors import InputError, listing

MOST_LEVELS = 30
WIDENING = 2.0  # subjects differ, so one subject's cut points lie about this much wider apart than the cohort's


@dataclass(frozen=True)
class Ordinal(Family):
    name, link, stan_function = "ordinal", "cumulative logit", "ordinal_marker"
    is_discrete = is_bounded = has_levels = True

    def __post_init__(self) -> None:
        if self.levels and not 3 <= len(self.levels) <= MOST_LEVELS:
            raise InputError(
                f"An ordinal marker has 3 to {MOST_LEVELS} levels, but {self.marker} has {len(self.levels):,} "
                f'({listing(self.levels)}). For two use "bernoulli", and for many a continuous family. To simulate '
                "without a fit, list them in Marker(levels=)."
            )

    @property
    def parameters(self) -> dict[str, str]:
        roles = [f"cut[{label(low)}|{label(high)}]" for low, high in pairwise(self.levels[1:])]
        return {role: f"{self.marker}.{role}" for role in roles}

    @property
    def stan_parameters(self) -> list[str]:
        return list(self.parameters.values())

    def default_parameters(self, data: Measurements) -> list[Parameter]:
        """Centred, a cut point is its gap from the one before. That is positive, which keeps them in order."""
        names, cuts = self.stan_parameters, self._latent(data)[0].tolist()
        rows = []
        for k, name in enumerate(names):
            row = positive(name, "cut", cuts[k + 1], Prior("lognormal", (log(cuts[k + 1] - cuts[k]), 1.0)))
            rows.append(replace(row, centring={name: 1.0, names[k - 1]: -1.0}) if k else row)
        return rows

    def counts(self, data: Measurements) -> Array:
        return self._ranks(data) + 1

    def log_density(self, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        # expit(a) - expit(b) = expit(a) expit(-b) (1 - exp(b - a)), which loses no digits in the tails.
        low, high = self._bounds(data, mean, parameters)
        return special.log_expit(high - mean) + special.log_expit(mean - low) + np.log(-np.expm1(low - high))

    def working(
        self, data: Measurements, mean: Array, parameters: Parameters, variance: Array | float = 0.0
    ) -> tuple[Array, Array]:
        low, high = self._bounds(data, mean, parameters)
        score = special.expit(low - mean) - special.expit(mean - high)
        information = np.maximum((1 - (self._shares(mean, parameters) ** 3).sum(axis=0)) / 3, np.exp(-WORKING_RANGE))
        return score / information, information

    def improve(self, data: Measurements, mean: Array, parameters: Parameters, variance: Array) -> dict[str, Array]:
        """A Newton step towards each cut point's observed share of visits, which changes no gap more than twofold."""
        cuts = self._cuts(parameters)
        below = special.expit(cuts - mean)
        step = (self._cumulative(data) - np.nanmean(below, axis=1)) / np.nanmean(below * (1 - below), axis=1)
        gaps = np.diff(cuts[:, 0])
        moved = np.clip(gaps + np.diff(step), gaps / 2, gaps * 2).cumsum()
        return dict(zip(self.stan_parameters, moved[:, None], strict=True))

    def draw(self, rng: np.random.Generator, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        cuts, latent = self._cuts(parameters), mean + rng.logistic(size=mean.shape)
        if (np.diff(cuts, axis=0) < 0).any():
            raise InputError(f"The cut points {listing(self.stan_parameters, MOST_LEVELS)} must increase.")
        return np.array(self.levels)[sum(latent > cut for cut in cuts)]

    def moments(self, data: Measurements, mean: Array, parameters: Parameters) -> tuple[Array, Array]:
        """Of the levels' own values."""
        shares = self._shares(mean, parameters)
        expected = np.tensordot(self.levels, shares, 1)
        return expected, np.sqrt((shares * np.subtract.outer(self.levels, expected) ** 2).sum(axis=0))

    def linked(self, data: Measurements) -> Array:
        return self._latent(data)[1][self._ranks(data)]

    def _ranks(self, data: Measurements) -> Array:
        return np.searchsorted(self.levels[:-1], data.response)

    def _cuts(self, parameters: Parameters) -> Array:
        """(cut points, draws)."""
        return np.pad(stack(parameters, self.stan_parameters), ((1, 0), (0, 0)))

    def _bounds(self, data: Measurements, mean: Array, parameters: Parameters) -> tuple[Array, Array]:
        """The cut points below and above each measurement, shaped to broadcast against `mean`."""
        edges = np.pad(self._cuts(parameters), ((1, 1), (0, 0)), constant_values=(-np.inf, np.inf))
        edges, ranks = edges[:, 0] if mean.ndim == 1 else edges[:, None], self._ranks(data)
        return edges[ranks], edges[ranks + 1]

    def _shares(self, mean: Array, parameters: Parameters) -> Array:
        """Each level's probability, on a new first axis."""
        return np.diff([special.expit(cut - mean) for cut in self._cuts(parameters)], axis=0, prepend=0, append=1)

    def _cumulative(self, data: Measurements) -> Array:
        """The share of visits below each cut point. Half a visit more at each level keeps an empty one open."""
        visits = np.bincount(self._ranks(data), minlength=len(self.levels)) + 0.5
        return visits.cumsum()[:-1] / visits.sum()

    def _latent(self, data: Measurements) -> tuple[Array, Array]:
        """Rough cut points, and each level's middle on their scale."""
        below = self._cumulative(data)
        cuts, middles = special.logit(below), special.logit((np.r_[0, below] + np.r_[below, 1]) / 2)
        return WIDENING * (cuts - cuts[0]), WIDENING * (middles - cuts[0])
