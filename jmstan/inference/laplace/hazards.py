"""One cause's terms of the marginal likelihood."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from jmstan.data.cohort import Cohort
from jmstan.inference.laplace.scores import DIFFERENCE, Cloud, Scores, cross, weighted_sums
from jmstan.model.hazard import Hazard, HazardAt, log_chance
from jmstan.model.predictor import Predictor
from jmstan.support.arrays import Array, Parameters, combine, stack, sum_by
from jmstan.support.quadrature import Nodes, Points


@dataclass(frozen=True)
class CauseTerm:
    """A hazard at some subjects' events and at their nodes in time, as one run of points."""

    at: HazardAt
    is_event: Array
    weights: Array  # of the points, over the time survived
    hidden: Array | None = None  # their weights over an interval that hides the event
    span: slice | None = None  # under a Cox baseline: of the nodes among the cohort's, whose weights follow its jumps

    @classmethod
    def of(
        cls, hazard: Hazard, cohort: Cohort, count: int, guide: Parameters, given: tuple[Nodes, slice] | None
    ) -> CauseTerm:
        """A Cox baseline's nodes are `given`."""
        seen = hazard.outcomes(cohort)
        nodes, span = given or (hazard.nodes(cohort, seen.periods, count, guide), None)
        parts = [nodes, *([hazard.nodes(cohort, seen.hidden, count, guide)] if len(seen.hidden) else [])]
        points = Points(*(np.concatenate([getattr(x, f.name) for x in (seen.events, *parts)]) for f in fields(Points)))
        order = np.argsort(points.subject, kind="stable")
        kind = np.repeat(np.arange(len(parts) + 1), list(map(len, (seen.events, *parts))))[order]
        weights = np.concatenate([np.zeros(len(seen.events)), *(part.weight for part in parts)])[order]
        hidden = weights * (kind == 2) if len(seen.hidden) else None
        return cls(hazard.at(cohort, points.take(order), count), kind == 0, weights * (kind == 1), hidden, span)

    @classmethod
    def of_survival(cls, exposure: HazardAt) -> CauseTerm:
        assert isinstance(exposure.points, Nodes)
        return cls(exposure, np.zeros(len(exposure.points), bool), exposure.points.weight)

    @property
    def subject(self) -> Array:
        return self.at.points.subject

    def evaluate(self, parameters: Parameters, effects: Array) -> tuple[Array, Array]:
        """The events' log hazards by subject, and the hazard at each point; both have a column for each node."""
        log_hazard = self.at.log_hazard(parameters, effects[..., None])[..., 0]
        if self.at.predictor.curves or self.at.predictor.functions:
            log_hazard[~np.isfinite(log_hazard)] = np.inf  # which leaves an undefined curve no weight
        at_events = sum_by(self.subject[self.is_event], np.minimum(log_hazard[self.is_event], 500), len(effects))
        hazard = self.at.hazard.baseline.hazard(log_hazard)
        if self.hidden is not None:
            who = np.unique(self.subject[self.hidden > 0])
            at_events[who] += log_chance(sum_by(self.subject, hazard * self.hidden[:, None], len(effects))[who])
        return at_events, hazard

    def exposure(self, given: Array | None) -> Array:
        """By point. A Cox baseline has `given` the weights of all the cohort's nodes."""
        if given is None:
            return self.weights
        result = np.zeros(len(self.is_event))
        result[~self.is_event] = given[self.span]
        return result

    def add_scores(
        self, scores: Scores, parameters: Parameters, cloud: Cloud, mean: Array, hazard: Array, exposure: Array
    ) -> None:
        """`mean` is that of the effects."""
        predictor, subject, effects, weights = (
            self.at.predictor,
            self.subject,
            cloud.effects,
            cloud.weights[self.subject],
        )
        slope = hazard * -exposure[:, None]
        slope[self.is_event] = 1
        slope *= weights
        information = abs(self.is_event - np.einsum("mk->m", slope)) if scores.is_curved else None
        if self.hidden is not None:
            parts = hazard * self.hidden[:, None]
            total = np.clip(sum_by(subject, parts, len(mean)), 1e-300, 500)[subject]
            parts = np.minimum(parts, total) * weights / np.expm1(total)
            slope += parts
            if information is not None:
                information += np.einsum("mk,mk->m", parts, total / np.expm1(total) + total - 1)
        residual = np.einsum("mk->m", slope)
        self._add_baseline(scores, parameters, residual)
        by_column = weighted_sums(subject, residual, predictor.columns, scores.size)
        for names, values in zip(predictor.products, by_column.T, strict=True):
            for name in names:
                others = np.prod([parameters[other] for other in names if other != name])
                scores.by_parameter[:, scores.places[name]] += others * values

        def add(name: str, signal: Array) -> None:
            by_point = np.einsum("mk,mk->m", slope, signal)
            scores.by_parameter[:, scores.places[name]] += np.bincount(subject, by_point, scores.size)

        for name, (loadings, at) in self._associations.items():
            add(name, combine(subject, loadings, effects[:, at]))
        for name, path in predictor.paths:
            add(name, path.evaluate(effects))
        for term in predictor.curves:
            values = np.nan_to_num(term.signal.evaluate(parameters, effects[..., None])[..., 0], posinf=0, neginf=0)
            add(term.coefficient, term.multiplier[:, None] * values)
            factor = parameters[term.coefficient] * term.multiplier[:, None]
            scores.add_signal(term.signal, parameters, effects, slope * factor)
        for each in predictor.functions:
            argument = np.nan_to_num(each.signal.evaluate(parameters, effects[..., None]), posinf=0, neginf=0)
            for name in each.coefficients:
                alone = {other: np.array([float(other == name)]) for other in each.coefficients}
                add(name, np.nan_to_num(each.at(argument, alone)[..., 0], posinf=0, neginf=0))
            factor = each.function.slope(argument.ravel(), stack(parameters, each.coefficients)).reshape(slope.shape)
            factor = np.nan_to_num(factor, posinf=0, neginf=0) * each.multiplier[:, None]
            scores.add_signal(each.signal, parameters, effects, slope * factor)
        scores.by_effect += weighted_sums(subject, residual, self._linear.effect_slopes(parameters, mean), len(mean))
        if information is not None:
            slopes = np.nan_to_num(predictor.effect_slopes(parameters, mean))
            scores.curvature[:, :, : mean.shape[1]] += cross(subject, slopes * information[:, None], slopes, len(mean))

    def _add_baseline(self, scores: Scores, parameters: Parameters, residual: Array) -> None:
        hazard = self.at.hazard
        values = hazard.baseline_values(parameters)
        strata, count, _ = values.shape
        owner = self.subject * strata + self.at.points.stratum
        sums = np.array([np.bincount(owner, residual * column, scores.size * strata) for column in self.at.basis.T])
        moved = hazard.baseline.coefficients(values + DIFFERENCE * np.eye(count))
        jacobian = (moved - hazard.baseline.coefficients(values)) / DIFFERENCE
        by_parameter = (sums.reshape(count, scores.size, strata).T @ jacobian).swapaxes(0, 1)
        scores.add([name for names in hazard.baseline_names for name in names], by_parameter.reshape(scores.size, -1))

    @cached_property
    def _associations(self) -> dict[str, tuple[Array, list[int]]]:
        """Each coefficient's loadings, and the effects that they multiply."""
        shares, result = self.at.predictor.shares, {}
        for name in dict(shares):
            own = [place for place, (coefficient, _) in enumerate(shares) if coefficient == name]
            result[name] = np.ascontiguousarray(self.at.predictor.loadings[:, own]), [shares[k][1] for k in own]
        return result

    @cached_property
    def _linear(self) -> Predictor:
        return replace(self.at.predictor, curves=(), functions=())
