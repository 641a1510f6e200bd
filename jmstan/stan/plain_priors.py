"""A model's priors as the plain programs' data, where those programs can state them exactly."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jmstan.components.parameter import Parameter
from jmstan.components.priors import Prior
from jmstan.model.table import ParameterTable
from jmstan.support.arrays import Array

_VAGUE = (0.001, 0.001)


class NotCovered(Exception):
    """No plain program is exactly this model. The message names what they lack."""


def require(holds: object, lacking: str) -> None:
    if not holds:
        raise NotCovered(lacking)


@dataclass(frozen=True)
class PlainPriors:
    table: ParameterTable

    def row(self, name: str) -> Parameter:
        return self.table.rows[self.table.position(name) - 1]

    def student_t(self, names: Sequence[str], on: str = "value") -> Array:
        """A row (df, location, scale) for each name. A normal prior has the df 0."""
        priors = [self._of_kind(name, on, "normal", "student_t") for name in names]
        return np.reshape([(0.0, *prior.arguments)[-3:] for prior in priors], (-1, 3))

    def centring(self, names: Sequence[str]) -> Array:
        """The linear combinations of these coefficients that their priors describe."""
        rows = [row.centring if row.prior_is_centred else {row.name: 1.0} for row in map(self.row, names)]
        return np.reshape([[row.get(name, 0.0) for name in names] for row in rows], (len(names), len(names)))

    def on_level(self, log_rates: Sequence[str]) -> int:
        """Whether the priors describe a typical subject's log rates, and not those at covariates of zero."""
        kinds = {self.row(name).prior_is_centred for name in log_rates}
        require(len(kinds) == 1, "a prior of its own for one piece of the baseline")
        return int(kinds.pop())

    def lkj_shape(self) -> float:
        require(not self.table.wishart, "an inverse Wishart prior, outside the paper's nonlinear model")
        if not (pairs := list(self.table.distribution.pairs)):
            return 1.0
        # The table holds LKJ as beta distributions, the first of which has the shape lkj + (q - 2) / 2.
        return self._of_kind(pairs[0], "value", "symmetric_beta").arguments[0] - (len(self.table.distribution) - 2) / 2

    def degrees_of_freedom(self, name: str) -> list[float]:
        """A gamma's shape and rate, and the bounds."""
        row = self.row(name)
        require(not row.fixed, "fixed degrees of freedom")
        prior = self._of_kind(name, "value", "gamma", "uniform")
        require(np.isfinite(row.upper), f"an unbounded {name}")
        return [*(prior.arguments if prior.family == "gamma" else (1.0, 0.0)), row.lower, row.upper]

    def are_murawskas(self, sigma: str, log_rate: str) -> bool:
        found = self.row(sigma).prior, self.row(log_rate).prior, self.table.wishart
        return found == (
            Prior("inv_gamma", _VAGUE, "square"),
            Prior("gamma", _VAGUE, "exp"),
            Prior("inv_wishart", (3, 1)),
        )

    def _of_kind(self, name: str, on: str, *families: str) -> Prior:
        given = self.row(name).prior
        assert given is not None
        prior = given.canonical()
        require(prior.family in families and prior.on == on, f"the prior {self.table.described[name]} for {name}")
        return prior
