"""Student t errors, whose mixing weights belong to visits or to subjects."""

import numpy as np

from jmstan.components.families.base import Measurements, like
from jmstan.components.families.normal import Normal
from jmstan.components.mixing import log_spherical, mixing_mean, mixing_scale
from jmstan.components.parameter import Parameter, degrees_of_freedom
from jmstan.support.arrays import Array, Parameters, sum_by


class StudentT(Normal):
    """A mixing weight for each visit."""

    name, stan_function = "t", "student_t_marker"
    roles = ("sigma", "df")
    heavy_tailed = True

    def default_parameters(self, data: Measurements) -> list[Parameter]:
        return [*super().default_parameters(data), degrees_of_freedom(f"{self.marker}.df", self.fixed_df)]

    def outlier_scores(self, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        scores = mixing_mean(
            *self._distance(data, self.standardise(data, mean, parameters) ** 2), self.get("df", parameters)
        )
        return np.where(like(data.censoring, mean) == 0, scores, np.nan)

    def _weight(self, data: Measurements, squared: Array, parameters: Parameters) -> Array:
        df, (squared, dimension) = self.get("df", parameters), self._distance(data, squared)
        return (df + dimension) / (df + squared)

    def _distance(self, data: Measurements, squared: Array) -> tuple[Array, Array | int]:
        """The squared length and the dimension of the error vector that shares each visit's weight."""
        return squared, 1


class SubjectT(StudentT):
    """One mixing weight for all of a subject's visits."""

    name, stan_function = "subject-t", "subject_t_marker"
    takes_limits, shares_weight = False, True

    def log_likelihood(self, data: Measurements, mean: Array, parameters: Parameters, size: int) -> Array:
        squared = sum_by(data.subject, self.standardise(data, mean, parameters) ** 2, size)
        visits = like(np.bincount(data.subject, minlength=size), mean)
        return log_spherical(squared, visits, self.df(parameters)) - visits * np.log(self.get("sigma", parameters))

    def _distance(self, data: Measurements, squared: Array) -> tuple[Array, Array | int]:
        visits = np.bincount(data.subject)
        return sum_by(data.subject, squared, len(visits))[data.subject], like(visits[data.subject], squared)

    def _scale(self, rng: np.random.Generator, data: Measurements, mean: Array, parameters: Parameters) -> Array:
        shape = (data.subject.max(initial=0) + 1, *mean.shape[1:])
        return mixing_scale(rng, self.df(parameters), shape)[data.subject]

    def draw_next(
        self, rng: np.random.Generator, data: Measurements, mean: Array, parameters: Parameters, past: Array
    ) -> Array:
        sigma, df = self.get("sigma", parameters), self.get("df", parameters)
        spread = df * sigma**2 + (past**2).sum(axis=0)
        weight = spread / rng.chisquare(np.broadcast_to(df + len(past), spread.shape))
        return mean + np.sqrt(weight) * rng.standard_normal(mean.shape)
