"""The table of population parameters, and their places in Stan's vectors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isfinite

import numpy as np
from scipy import special

from jmstan.components.effects import EffectsDistribution
from jmstan.components.parameter import Parameter
from jmstan.components.priors import Prior
from jmstan.support.arrays import Array, Parameters


@dataclass(frozen=True)
class GammaProcess:
    """Independent Gamma(shape, rate) priors on a Cox baseline's jumps."""

    shape: Array
    rate: float


@dataclass(frozen=True)
class ParameterTable:
    rows: tuple[Parameter, ...]  # the free ones first
    distribution: EffectsDistribution
    wishart: Prior | None
    processes: Mapping[str, GammaProcess]  # by the baseline's prefix
    described: Mapping[str, str]  # the priors in words

    @cached_property
    def names(self) -> list[str]:
        return [row.name for row in self.rows]

    @cached_property
    def free(self) -> list[Parameter]:
        return [row for row in self.rows if not row.fixed]

    @cached_property
    def centring(self) -> Array:
        return centring_matrix(self.rows)

    def position(self, name: str) -> int:
        """Stan's index of a parameter."""
        if name not in self.names:
            raise LookupError(f"The model has no parameter {name!r}.")
        return self.names.index(name) + 1

    def unconstrain(self, parameters: Parameters) -> Array:
        """Stan's unconstrained vector for one draw. Parameters left out take their starts."""
        given = {row.name: np.array([row.start]) for row in self.rows} | dict(parameters)
        given |= self.distribution.to_partial(given)
        centred = self.centring @ np.array([given[name][0] for name in self.names])
        result = []
        for row, value in zip(self.free, centred, strict=False):
            if isfinite(row.upper):
                value = special.logit(np.clip((value - row.lower) / (row.upper - row.lower), 0.01, 0.99))
            elif isfinite(row.lower):
                value = np.log(value - row.lower if value > row.lower else row.unit / 10)
            elif row.shrunk_by:
                value *= np.sqrt(given[row.shrunk_by][0] ** -2 + row.information)
            result.append(value)
        return np.array(result)

    def named(self, theta: Array) -> dict[str, Array]:
        """Stan's (draws, parameters) output by summary name."""
        parameters = dict(zip(self.names, np.array(theta.T), strict=True))
        return parameters | self.distribution.from_partial(parameters)


def centring_matrix(rows: Sequence[Parameter]) -> Array:
    names = [row.name for row in rows]
    return np.array([[(row.centring or {row.name: 1.0}).get(name, 0.0) for name in names] for row in rows])
