"""A marker's trajectory, or a function of it, at given points: a function of the parameters and the effects."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from jmstan.model.drift import PathSignal
from jmstan.support.arrays import Array, Parameters, combine, stack

if TYPE_CHECKING:
    from jmstan.formula.curves import CurveExpression


@dataclass(frozen=True)
class LinearSignal:
    """x'alpha + d'b at each point, plus any drift."""

    subject: Array
    fixed: Array
    random: Array
    coefficients: tuple[str, ...]
    effects: slice
    path: PathSignal | None = None

    def evaluate(self, parameters: Parameters, effects: Array) -> Array:
        population = (self.fixed @ stack(parameters, self.coefficients))[:, None, :]
        own = combine(self.subject, self.random, effects[:, self.effects])
        if self.path:
            own += self.path.evaluate(effects)
        return own + population if own.shape[2] < population.shape[2] else np.add(own, population, out=own)

    def linearise(self, parameters: Parameters, effects: Array) -> tuple[Array, Array, Array]:
        """For one draw and (subjects, effects): the values, and their slopes by coefficient and ordinary effect."""
        return self.evaluate(parameters, effects[..., None, None])[:, 0, 0], self.fixed, self.random

    def scaled(self, factor: Array) -> LinearSignal:
        fixed, random = self.fixed * factor[:, None], self.random * factor[:, None]
        return replace(self, fixed=fixed, random=random, path=self.path and self.path.times(factor))

    def minus(self, other: Signal) -> LinearSignal:
        """The same trajectory at other times."""
        assert isinstance(other, LinearSignal)
        path = self.path and other.path and replace(self.path, loadings=self.path.loadings - other.path.loadings)
        return replace(self, fixed=self.fixed - other.fixed, random=self.random - other.random, path=path)

    def take(self, rows: Array, subject: Array) -> LinearSignal:
        path = self.path and self.path.take(rows, subject)
        return replace(self, subject=subject, fixed=self.fixed[rows], random=self.random[rows], path=path)


@dataclass(frozen=True)
class CurveSignal:
    """The sum over g of weights[g] * curve(times[g]): one term for a value or slope, several for an integral."""

    subject: Array
    parts: tuple[LinearSignal, ...]  # each curve parameter, one row per subject
    curve: CurveExpression
    times: Array
    weights: Array

    @property
    def coefficients(self) -> tuple[str, ...]:
        return tuple(name for part in self.parts for name in part.coefficients)

    @property
    def effects(self) -> slice:
        return slice(self.parts[0].effects.start, self.parts[-1].effects.stop)

    def evaluate(self, parameters: Parameters, effects: Array) -> Array:
        phi = [part.evaluate(parameters, effects)[self.subject] for part in self.parts]
        terms = zip(self.times.T[..., None, None], self.weights.T[..., None, None], strict=True)
        return sum(weight * self.curve.value(time, phi) for time, weight in terms)  # type: ignore[return-value]

    def linearise(self, parameters: Parameters, effects: Array) -> tuple[Array, Array, Array]:
        phi = [part.linearise(parameters, effects)[0][self.subject, None] for part in self.parts]
        slopes = [(self.weights * slope).sum(axis=1, keepdims=True) for slope in self.curve.gradient(self.times, phi)]
        chain = list(zip(slopes, self.parts, strict=True))
        fixed = np.hstack([slope * part.fixed[self.subject] for slope, part in chain])
        random = np.hstack([slope * part.random[self.subject] for slope, part in chain])
        return (self.weights * self.curve.value(self.times, phi)).sum(axis=1), fixed, random

    def scaled(self, factor: Array) -> CurveSignal:
        return replace(self, weights=self.weights * factor[:, None])

    def minus(self, other: Signal) -> CurveSignal:
        assert isinstance(other, CurveSignal)
        return replace(self, times=np.c_[self.times, other.times], weights=np.c_[self.weights, -other.weights])

    def take(self, rows: Array, subject: Array) -> CurveSignal:
        # Each new subject's old number; one without points here may stand for any.
        origin = np.zeros(subject.max(initial=-1) + 1, int)
        origin[subject] = self.subject[rows]
        parts = tuple(part.take(origin, np.arange(len(origin))) for part in self.parts)
        return CurveSignal(subject, parts, self.curve, self.times[rows], self.weights[rows])


Signal = LinearSignal | CurveSignal
