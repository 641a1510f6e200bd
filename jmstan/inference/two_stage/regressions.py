"""Stage II: Cox and logistic regressions on the markers' effects.

Features are (coefficients, rows, columns) arrays. A column is one draw of the effects, or one quadrature node.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from jmstan.components.baselines import Cox
from jmstan.data.cohort import Cohort
from jmstan.model.hazard import Hazard, HazardAt
from jmstan.support.arrays import Array, Parameters, count_draws
from jmstan.support.newton import maximise
from jmstan.support.risk_sets import RiskSets

NEWTON_STEPS = 30


@dataclass(frozen=True)
class Regression(ABC):
    hazard: Hazard
    cohort: Cohort
    centre: Array  # each feature's typical value, which is taken off it

    @cached_property
    def subject(self) -> Array:
        return self.cohort.follow_up.subject

    @cached_property
    def event(self) -> Array:
        return self.cohort.follow_up.cause == self.hazard.number

    @cached_property
    def _at_rows(self) -> HazardAt:
        return self.hazard.at(self.cohort, self.hazard.points(self.cohort, self.subject, self.cohort.follow_up.stop))

    def features(self, parameters: Parameters, effects: Array) -> Array:
        names, draws = self.hazard.coefficients, count_draws(parameters)
        result = np.empty((len(names), len(self.subject), effects.shape[2] * draws))
        for place, name in enumerate(names):
            only = {**parameters, **dict.fromkeys(names, np.zeros(draws)), name: np.ones(draws)}
            result[place] = self._at_rows.predictor.evaluate(only, effects, -self.centre[place]).reshape(
                result.shape[1:]
            )
        return result

    def fit(self, features: Array, start: Array | None = None) -> tuple[Array, Array, Array]:
        """By Newton's method for each column: the (columns, coefficients) estimates, their covariances, and success."""
        estimates = np.zeros((features.shape[2], len(features))) + (0 if start is None else start)
        sizes = np.sqrt((features**2).mean(axis=1)).T
        covariances = np.empty((len(sizes), len(features), len(features)))

        def direction(points: Array, columns: Array) -> tuple[Array, Array]:
            own = features if len(columns) == len(sizes) else features[:, :, columns]
            score, information = map(np.nan_to_num, self._derivatives(own, np.einsum("prc,cp->rc", own, points)))
            covariances[columns] = np.linalg.inv(information + 1e-10 * np.eye(len(own)) * sizes[columns, None] ** 2)
            step = np.einsum("cij,cj->ci", covariances[columns], score)
            length = np.linalg.norm(step * sizes[columns], axis=1)
            return step / np.maximum(length, 1)[:, None], length < 1e-6

        with np.errstate(all="ignore"):
            estimates, _, settled = maximise(estimates, direction, None, NEWTON_STEPS)
        return estimates, covariances, settled

    @abstractmethod
    def _derivatives(self, features: Array, linear: Array) -> tuple[Array, Array]:
        """The score and the information."""

    @abstractmethod
    def terms(self, linear: Array, weights: Array) -> tuple[Array, Array]:
        """Each row's log likelihood and its derivative, with any baseline fitted under these weights over columns."""

    @abstractmethod
    def named(self, estimates: Array) -> dict[str, Array]:
        """(draws, coefficients) by summary name, with the centring undone."""

    def jumps(self, features: Array, estimates: Array, rng: np.random.Generator) -> dict[str, Array]:
        """A draw of the baseline for each column."""
        return {}


class CoxRegression(Regression):
    """Breslow's partial likelihood."""

    @cached_property
    def _sets(self) -> RiskSets:
        assert isinstance(self.hazard.baseline, Cox)
        rows = self.cohort.follow_up
        return RiskSets.of(self.hazard.baseline.jumps, self._at_rows.points.stratum, rows.start, rows.stop)

    @cached_property
    def _events(self) -> Array:
        """How many there are at each jump."""
        return np.bincount(self._sets.last[self.event] - 1)[:, None]

    def _derivatives(self, features: Array, linear: Array) -> tuple[Array, Array]:
        relative, events = np.exp(linear), self._events
        total = self._sets.sums(relative)
        expected = relative * self._sets.over_rows(events / total)
        means = np.array([self._sets.sums(relative * feature) / total for feature in features]).reshape(
            -1, *total.shape
        )
        information = _weighted_squares(features, expected) - _weighted_squares(means, events)
        return np.einsum("prc,rc->cp", features, self.event[:, None] - expected), information

    def terms(self, linear: Array, weights: Array) -> tuple[Array, Array]:
        relative = np.exp(linear)
        increments = self._events / self._sets.sums((relative * weights).sum(axis=1, keepdims=True))
        expected = relative * self._sets.over_rows(increments)
        return self.event[:, None] * linear - expected, self.event[:, None] - expected

    def named(self, estimates: Array) -> dict[str, Array]:
        offsets = {name: -estimates @ self.centre for (name,) in self.hazard.baseline_names}
        return dict(zip(self.hazard.coefficients, estimates.T, strict=True)) | offsets

    def jumps(self, features: Array, estimates: Array, rng: np.random.Generator) -> dict[str, Array]:
        with np.errstate(all="ignore"):
            total = self._sets.sums(np.exp(np.einsum("prc,cp->rc", features, estimates)))
            return {f"{self.hazard.prefix}.increments": (rng.gamma(self._events, size=total.shape) / total).T}


class LogisticRegression(Regression):
    """Its last coefficient is the intercept."""

    def features(self, parameters: Parameters, effects: Array) -> Array:
        return np.pad(super().features(parameters, effects), ((0, 1), (0, 0), (0, 0)), constant_values=1)

    def _derivatives(self, features: Array, linear: Array) -> tuple[Array, Array]:
        chance = special.expit(linear)
        return np.einsum("prc,rc->cp", features, self.event[:, None] - chance), _weighted_squares(
            features, chance * (1 - chance)
        )

    def terms(self, linear: Array, weights: Array) -> tuple[Array, Array]:
        return self.event[:, None] * linear - np.logaddexp(0, linear), self.event[:, None] - special.expit(linear)

    def named(self, estimates: Array) -> dict[str, Array]:
        intercept = {self.hazard.baseline_names[0][0]: estimates[:, -1] - estimates[:, :-1] @ self.centre}
        return intercept | dict(zip(self.hazard.coefficients, estimates.T, strict=False))


def _weighted_squares(features: Array, weights: Array) -> Array:
    return np.einsum("prc,qrc->cpq", features * weights, features)
