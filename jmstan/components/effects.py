"""The distribution of the subjects' effects: Gaussian or multivariate t, with a block-diagonal scale matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jmstan.components.distributions import Distribution
from jmstan.components.mixing import log_spherical, mixing_mean, mixing_scale
from jmstan.support.arrays import Array, Parameters, count_draws, stack

DF = "effects.df"


@dataclass(frozen=True)
class EffectsDistribution:
    names: tuple[str, ...]
    blocks: tuple[int, ...]  # effects in different blocks are uncorrelated
    distribution: Distribution

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def sd_names(self) -> tuple[str, ...]:
        return tuple(f"sd({name})" for name in self.names)

    @cached_property
    def pairs(self) -> dict[str, tuple[int, int]]:
        """Each correlation's place (row, column) below the diagonal."""
        return {
            f"cor({self.names[column]}, {self.names[row]})": (row, column)
            for column in range(len(self))
            for row in range(column + 1, len(self))
            if self.blocks[row] == self.blocks[column]
        }

    def df(self, parameters: Parameters) -> Array | None:
        if self.distribution.name == "normal":
            return None
        return parameters[DF] if self.distribution.df is None else np.array([self.distribution.df])

    def covariance(self, parameters: Parameters) -> Array:
        """The (draws, effects, effects) scale matrix."""
        lower, sd = self._below_diagonal(parameters), stack(parameters, self.sd_names).T
        return (lower + lower.mT + np.eye(len(self))) * sd[:, :, None] * sd[:, None, :]

    def describe(self, covariance: Array) -> dict[str, Array]:
        """The inverse of `covariance`: SDs and correlations by name."""
        sd = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
        correlations = {name: covariance[:, i, j] / (sd[:, i] * sd[:, j]) for name, (i, j) in self.pairs.items()}
        return dict(zip(self.sd_names, sd.T, strict=True)) | correlations

    def from_partial(self, parameters: Parameters) -> dict[str, Array]:
        """Correlations from the partial correlations that Stan samples, which have the same names."""
        partial = self._below_diagonal(parameters)
        remaining = np.cumprod(np.sqrt(1 - partial**2), axis=2) / np.sqrt(1 - partial**2)
        factor = (partial + np.eye(len(self))) * remaining
        correlation = factor @ factor.mT
        return {name: correlation[:, i, j] for name, (i, j) in self.pairs.items()}

    def to_partial(self, parameters: Parameters) -> dict[str, Array]:
        lower = self._below_diagonal(parameters)
        factor = np.linalg.cholesky(lower + lower.mT + np.eye(len(self)))
        partial = factor / np.sqrt(np.maximum(1 - np.cumsum(factor**2, axis=2) + factor**2, 1e-300))
        return {name: partial[:, i, j] for name, (i, j) in self.pairs.items()}

    def distance(self, parameters: Parameters, effects: Array) -> tuple[Array, Array]:
        """The squared Mahalanobis length of each subject's effects, and half the log determinant by draw."""
        factor = np.linalg.cholesky(self.covariance(parameters))
        inverse = np.ascontiguousarray(np.linalg.inv(factor).transpose(1, 2, 0))
        squared: Array = np.zeros(1)
        for row in range(len(self)):
            whitened = effects[:, 0] * inverse[row, 0]
            for column in range(1, row + 1):
                whitened += effects[:, column] * inverse[row, column]
            whitened *= whitened
            squared = np.add(whitened, squared, out=whitened)
        return squared, np.log(np.diagonal(factor, axis1=1, axis2=2)).sum(axis=1)

    def log_density(self, parameters: Parameters, effects: Array) -> Array:
        squared, log_determinant = self.distance(parameters, effects)
        return log_spherical(squared, len(self), self.df(parameters)) - log_determinant

    def weight(self, parameters: Parameters, squared: Array) -> Array:
        """The factor on the Gaussian's precision that gives this distribution's score."""
        df = self.df(parameters)
        return np.ones(len(squared)) if df is None else (df + len(self)) / (df + squared)

    def outlier_scores(self, parameters: Parameters, effects: Array) -> Array:
        squared, df = self.distance(parameters, effects)[0], self.df(parameters)
        return np.ones(squared.shape) if df is None else mixing_mean(squared, len(self), df)

    def draw(self, rng: np.random.Generator, parameters: Parameters, subjects: int) -> Array:
        """(subjects, effects, 1, draws)."""
        draws = count_draws(parameters)
        normal = rng.standard_normal((subjects, len(self), draws))
        effects = np.einsum("dij,njd->nid", np.linalg.cholesky(self.covariance(parameters)), normal)
        return (effects * mixing_scale(rng, self.df(parameters), (subjects, 1, draws)))[:, :, None]

    def _below_diagonal(self, parameters: Parameters) -> Array:
        matrix = np.zeros((count_draws(parameters), len(self), len(self)))
        for name, (row, column) in self.pairs.items():
            matrix[:, row, column] = parameters[name]
        return matrix
