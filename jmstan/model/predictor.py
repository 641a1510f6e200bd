"""The log of a hazard's relative part at given points, multiplied out into sums that NumPy and Stan share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jmstan.formula.functions import Expansion
from jmstan.model.drift import PathSignal
from jmstan.model.signals import CurveSignal, LinearSignal, Signal
from jmstan.support.arrays import Array, Parameters, combine, count_draws, stack


@dataclass(frozen=True)
class CurveTerm:
    coefficient: str
    multiplier: Array
    signal: CurveSignal


@dataclass(frozen=True)
class FunctionTerm:
    """A multiplier times the sum of a function's columns, each with its eta. Their constants are left out."""

    coefficients: tuple[str, ...]
    multiplier: Array
    signal: Signal
    function: Expansion

    def at(self, argument: Array, parameters: Parameters) -> Array:
        """From the signal's (points, particles, draws) values."""
        return self.multiplier[:, None, None] * self.function.value(argument, stack(parameters, self.coefficients))

    def slope(self, argument: Array, parameters: Parameters) -> Array:
        """By the signal, for one draw."""
        return self.multiplier * self.function.slope(argument, stack(parameters, self.coefficients))

    def take(self, rows: Array, subject: Array) -> FunctionTerm:
        return replace(self, multiplier=self.multiplier[rows], signal=self.signal.take(rows, subject))


@dataclass(frozen=True)
class Predictor:
    """c'omega + the sum over associations of eta * (x'alpha + d'b), plus any terms in a curve, drift or function."""

    subject: Array
    columns: Array  # each is multiplied by omega or by eta * alpha, or is an offset
    products: tuple[tuple[str, ...], ...]
    loadings: Array  # each is multiplied by eta * b
    shares: tuple[tuple[str, int], ...]
    curves: tuple[CurveTerm, ...]
    paths: tuple[tuple[str, PathSignal], ...] = ()  # each is multiplied by its eta
    functions: tuple[FunctionTerm, ...] = ()

    @classmethod
    def build(cls, subject: Array, terms: Sequence[tuple[str, Array, Signal | None]], offset: Array) -> Predictor:
        """From each coefficient's name, covariate and association."""
        columns: dict[tuple[str, ...], Array] = {(): offset}
        loadings: dict[tuple[str, int], Array] = {}
        curves, paths = [], []
        for name, covariate, signal in terms:
            if signal is None:
                columns[name,] = covariate
            elif isinstance(signal, LinearSignal):
                columns |= {(name, c): covariate * x for c, x in zip(signal.coefficients, signal.fixed.T, strict=True)}
                loadings |= {(name, e): covariate * d for e, d in enumerate(signal.random.T, signal.effects.start)}
                paths += [(name, signal.path.times(covariate))] if signal.path else []
            else:
                curves.append(CurveTerm(name, covariate, signal))
        columns = {key: column for key, column in columns.items() if column.any()}
        loadings = {key: column for key, column in loadings.items() if column.any()}
        matrices = [np.column_stack([np.empty((len(subject), 0)), *part.values()]) for part in (columns, loadings)]
        return cls(subject, matrices[0], tuple(columns), matrices[1], tuple(loadings), tuple(curves), tuple(paths))

    @property
    def without_offset(self) -> Predictor:
        return replace(self, columns=self.columns * np.array([bool(names) for names in self.products]))

    def evaluate(self, parameters: Parameters, effects: Array, offset: Array) -> Array:
        """With `offset`, a (points, draws) array, added."""
        draws = count_draws(parameters)
        products = np.array([stack(parameters, names).prod(axis=0) for names in self.products]).reshape(-1, draws)
        shared = np.empty((len(effects), len(self.shares), effects.shape[2], draws))
        for position, (name, effect) in enumerate(self.shares):
            np.multiply(effects[:, effect], parameters[name], out=shared[:, position])
        result = combine(self.subject, self.loadings, shared)
        result += (self.columns @ products + offset)[:, None, :]
        for term in self.curves:
            weight = term.multiplier[:, None, None] * parameters[term.coefficient]
            result += weight * term.signal.evaluate(parameters, effects)
        for name, path in self.paths:
            result += parameters[name] * path.evaluate(effects)
        for each in self.functions:
            result += each.at(each.signal.evaluate(parameters, effects), parameters)
        return result

    def effect_slopes(self, parameters: Parameters, effects: Array) -> Array:
        """For one draw and (subjects, effects): the derivative by each effect."""
        slopes = np.zeros((len(self.subject), effects.shape[1]))
        for (name, effect), loading in zip(self.shares, self.loadings.T, strict=True):
            slopes[:, effect] += parameters[name] * loading
        for term in self.curves:
            weight = term.multiplier * parameters[term.coefficient]
            slopes[:, term.signal.effects] += weight[:, None] * term.signal.linearise(parameters, effects)[2]
        for name, path in self.paths:
            slopes[:, path.effects] += parameters[name] * path.loadings.toarray()
        for each in self.functions:
            argument, _, random = each.signal.linearise(parameters, effects)
            weight = each.slope(argument, parameters)[:, None]
            slopes[:, each.signal.effects] += weight * random
            if isinstance(each.signal, LinearSignal) and each.signal.path:
                slopes[:, each.signal.path.effects] += weight * each.signal.path.loadings.toarray()
        return slopes

    def take(self, rows: Array, subject: Array) -> Predictor:
        curves = tuple(CurveTerm(t.coefficient, t.multiplier[rows], t.signal.take(rows, subject)) for t in self.curves)
        paths = tuple((name, path.take(rows, subject)) for name, path in self.paths)
        columns, loadings = self.columns[rows], self.loadings[rows]
        functions = tuple(term.take(rows, subject) for term in self.functions)
        return replace(
            self, subject=subject, columns=columns, loadings=loadings, curves=curves, paths=paths, functions=functions
        )
