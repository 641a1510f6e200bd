"""One cause's hazard with its design frozen, and that hazard at given points."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import pandas as pd

from jmstan.components.associations import Association
from jmstan.components.baselines.base import Baseline, Grid, Outcomes
from jmstan.data.cohort import Cohort
from jmstan.formula.design import Atom, Design, level_codes
from jmstan.formula.evaluate import evaluate_numbers
from jmstan.formula.frame import Frame, categorical
from jmstan.formula.functions import Expansion
from jmstan.formula.syntax import Node, names_in
from jmstan.model.predictor import FunctionTerm, Predictor
from jmstan.model.signals import Signal
from jmstan.model.trajectory import Course, Trajectory
from jmstan.spec.events import Cause
from jmstan.support.arrays import Array, Parameters, combine, count_draws, rows_of, stack, sum_by
from jmstan.support.quadrature import Intervals, Nodes, Points


@dataclass(frozen=True)
class Hazard:
    cause: Cause
    number: int  # the cause's number in FollowUp.cause
    design: Design  # its first column is the intercept, which the baseline stands for
    baseline: Baseline
    prefix: str  # of the baseline's parameters
    trajectories: tuple[Trajectory, ...]
    time: str

    @cached_property
    def coefficients(self) -> tuple[str, ...]:
        return tuple(f"{self.cause.name}.{name}" for name in self.design.names[1:])

    @property
    def association_coefficients(self) -> list[str]:
        columns = zip(self.coefficients, self.design.columns[1:], strict=True)
        return [name for name, column in columns if any(atom.factor in self.cause.associations for atom in column)]

    @cached_property
    def strata(self) -> list[tuple[str, ...]]:
        return list(itertools.product(*(self.design.memory.shapes[str(by)].levels for by in self.cause.strata)))

    @cached_property
    def baseline_names(self) -> list[list[str]]:
        """By stratum."""

        def name(row: str, *index: str) -> str:
            return f"{self.prefix}.{row}[{', '.join(index)}]" if index else f"{self.prefix}.{row}"

        return [[name(row, *stratum, *index) for row, *index in self.baseline.rows()] for stratum in self.strata]

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return names_in(*self.cause.covariates)

    @cached_property
    def timed(self) -> tuple[Association, ...]:
        return tuple(dict.fromkeys(link for link in self.cause.associations.values() if link.is_timed))

    @cached_property
    def association_atoms(self) -> tuple[Atom, ...]:
        atoms = (atom for column in self.design.columns for atom in column)
        return tuple(dict.fromkeys(atom for atom in atoms if atom.factor in self.cause.associations))

    @cached_property
    def expansions(self) -> dict[Node, Expansion]:
        return {factor: function.expansion(self.design.memory) for factor, function in self.cause.functions.items()}

    def association_name(self, atom: Atom) -> str:
        """Of the atom's signal, without any function around it."""
        return str(self.cause.functions[atom.factor].argument) if atom.factor in self.cause.functions else atom.name

    def transformed(self, atom: Atom, values: Array) -> Array:
        """The atom at values of its signal."""
        function = self.expansions.get(atom.factor)
        return function.columns(values)[:, atom.position] if function else values

    def frame(self, cohort: Cohort, subject: Array, time: Array, as_of: Array) -> Frame:
        return cohort.event_covariates.at(subject, as_of, self.columns).assign(self.time, time)

    def offset(self, frame: Frame) -> Array:
        return evaluate_numbers(self.cause.offset, frame) if self.cause.offset else np.zeros(len(frame))

    def stratum(self, cohort: Cohort, subject: Array, as_of: Array) -> Array:
        stratum, frame = np.zeros(len(subject), int), self.frame(cohort, subject, as_of, as_of)
        for by in self.cause.strata:
            levels = self.design.memory.shapes[str(by)].levels
            stratum = stratum * len(levels) + level_codes(by, frame, self.design.memory)
        return stratum

    def levels(self, cohort: Cohort, subject: Array, time: Array, as_of: Array) -> dict[Node, pd.Categorical]:
        """The level of each factor and 0/1 covariate."""
        frame, memory, found = self.frame(cohort, subject, time, as_of), self.design.memory, {}
        for factor in (*self.design.factors, *self.cause.strata):
            if factor in self.design.centres:
                continue
            if levels := memory.shapes[str(factor)].levels:
                found[factor] = categorical(level_codes(factor, frame, memory), levels)
            elif (values := evaluate_numbers(factor, frame, memory)).ndim == 1 and np.isin(values, (0, 1)).all():
                found[factor] = categorical(values.astype(int), ["0", "1"])
        return found

    def points(self, cohort: Cohort, subject: Array, time: Array) -> Points:
        """Covariates are read just before each time, so a change at an event cannot explain that event."""
        as_of = time * (1 - 1e-12)
        return Points(subject, time, as_of, self.stratum(cohort, subject, as_of))

    def outcomes(self, cohort: Cohort) -> Outcomes:
        rows = cohort.follow_up
        failed, is_hidden, slot = rows.cause == self.number, rows.survived < rows.stop, np.zeros(len(rows.subject), int)
        return Outcomes(
            self.points(cohort, rows.subject[failed & ~is_hidden], rows.stop[failed & ~is_hidden]),
            Intervals(rows.subject, rows.start, rows.survived, slot).take(rows.survived > rows.start),
            Intervals(rows.subject, rows.survived, rows.stop, slot).take(failed & is_hidden),
        )

    def rough_outcomes(self, cohort: Cohort) -> Outcomes:
        """With a time for every event, by which to place knots and scale priors."""
        return self.outcomes(replace(cohort, follow_up=cohort.follow_up.at_midpoints()))

    def at_events(self, cohort: Cohort, nodes: int, parameters: Parameters) -> list[HazardAt]:
        """At those with a time, and then over the intervals that hide any others."""
        seen = self.outcomes(cohort)
        parts = [self.at(cohort, seen.events, nodes)]
        if len(seen.hidden):
            parts.append(replace(self.over(cohort, seen.hidden, nodes, parameters), is_interval=True))
        return parts

    def signal(self, atom: Atom, cohort: Cohort, points: Points, nodes: int) -> Signal:
        link = self.cause.associations[atom.factor]
        time, as_of = np.maximum(points.time - link.lag, 0), np.maximum(points.as_of - link.lag, 0)
        course = Course(self.trajectories[link.marker], cohort.marker_covariates, points.subject, time, as_of, nodes)
        return link.signal(course, atom.position)

    def at(self, cohort: Cohort, points: Points, nodes: int = 8) -> HazardAt:
        frame = self.frame(cohort, points.subject, points.time, points.as_of)
        covariates = self.design.matrix(frame)
        terms: list[tuple[str, Array, Signal | None]] = []
        functions: dict[tuple[object, ...], FunctionTerm] = {}
        signal_of = cache(lambda atom: self.signal(atom, cohort, points, nodes))
        for name, column, covariate in zip(self.coefficients, self.design.columns[1:], covariates.T[1:], strict=True):
            atom = next((atom for atom in column if atom.factor in self.cause.associations), None)
            if atom is None or not (function := self.expansions.get(atom.factor)):
                terms.append((name, covariate, atom and signal_of(atom)))
            elif line := function.line:
                terms += [(name, covariate * line.intercept, None), (name, covariate * line.slope, signal_of(atom))]
            else:
                terms.append((name, covariate * function.constants[atom.position], None))
                # A basis's columns come in order, and share one term if they have the same covariate.
                key = tuple(each.factor if each == atom else each for each in column)
                term = functions.get(key) or FunctionTerm((), covariate, signal_of(atom), function)
                functions[key] = replace(term, coefficients=(*term.coefficients, name))
        predictor = Predictor.build(points.subject, terms, self.offset(frame))
        predictor = replace(predictor, functions=tuple(functions.values()))
        return HazardAt(self, points, self.baseline.basis(points.time), predictor)

    def over(self, cohort: Cohort, intervals: Intervals, nodes: int, parameters: Parameters) -> HazardAt:
        """At nodes that integrate it over the intervals; `parameters` only guide their placing."""
        return self.at(cohort, self.nodes(cohort, intervals, nodes, parameters), nodes)

    def nodes(self, cohort: Cohort, intervals: Intervals, count: int, parameters: Parameters) -> Nodes:
        pieces = self.smooth_pieces(cohort, intervals).split_all(self.baseline.breaks)
        stratum = self.stratum(cohort, pieces.subject, (pieces.start + pieces.stop) / 2)
        varies = bool(self.timed) or self.time in self.columns
        grid = Grid(count, self.baseline_values(parameters).mean(axis=2), varies)
        return self.baseline.nodes(pieces, stratum, grid)

    def smooth_pieces(self, cohort: Cohort, intervals: Intervals) -> Intervals:
        pieces = intervals.split(*cohort.event_covariates.changes(self.columns))
        middle = (pieces.start + pieces.stop) / 2
        every = Design((self.cause.covariates,), self.design.memory)
        if kinks := every.kinks(self.frame(cohort, pieces.subject, middle, middle), self.time):
            pieces = pieces.split(np.tile(pieces.subject, len(kinks)), np.concatenate(kinks))
        for marker, lag in {(link.marker, delay) for link in self.timed for delay in link.delays}:
            pieces = self.trajectories[marker].smooth_pieces(cohort.marker_covariates, pieces, lag)
        return pieces

    def baseline_values(self, parameters: Parameters) -> Array:
        return np.array([stack(parameters, names) for names in self.baseline_names])

    def log_baseline(self, basis: Array, stratum: Array, parameters: Parameters) -> Array:
        coefficients = self.baseline.coefficients(self.baseline_values(parameters))
        return basis @ coefficients[0] if len(coefficients) == 1 else combine(stratum, basis, coefficients)


def log_chance(cumulative: Array) -> Array:
    """Of an event, over a span with that cumulative hazard."""
    return np.log(np.maximum(-np.expm1(-cumulative), 1e-300))


@dataclass(frozen=True)
class HazardAt:
    hazard: Hazard
    points: Points
    basis: Array
    predictor: Predictor
    is_interval: bool = False  # the points are nodes over an interval in which each subject had its event

    def log_hazard(self, parameters: Parameters, effects: Array) -> Array:
        baseline = self.hazard.log_baseline(self.basis, self.points.stratum, parameters)
        return self.predictor.evaluate(parameters, effects, baseline)

    def event_terms(self, parameters: Parameters, effects: Array) -> Array:
        """The log likelihood of an event at each point, or within each interval, by subject."""
        if self.is_interval:
            terms = np.zeros((len(effects), effects.shape[2], count_draws(parameters)))
            who = np.unique(self.points.subject)
            terms[who] = log_chance(self.cumulative(parameters, effects)[who, 0])
            return terms
        terms = self.log_hazard(parameters, effects)
        terms += self.hazard.baseline.event_terms(self.points, parameters, self.hazard.prefix)
        return sum_by(self.points.subject, terms, len(effects))

    def event_weights(self, parameters: Parameters, effects: Array) -> Array:
        """For one draw and (subjects, effects): the derivative of `event_terms` by the log hazard at each point."""
        if not self.is_interval:
            return np.ones(len(self.points))
        parts = self.increments(parameters, effects[..., None, None])[:, 0, 0]
        return parts / np.expm1(sum_by(self.points.subject, parts, len(effects))[self.points.subject])

    def increments(self, parameters: Parameters, effects: Array) -> Array:
        """Each node's part of the cumulative hazard."""
        assert isinstance(self.points, Nodes)
        hazard = self.hazard.baseline.hazard(self.log_hazard(parameters, effects))
        hazard *= self.hazard.baseline.weights(self.points, parameters, self.hazard.prefix)[:, None, :]
        return hazard

    def cumulative(self, parameters: Parameters, effects: Array, slots: int = 1) -> Array:
        """(subjects, slots, particles, draws)."""
        assert isinstance(self.points, Nodes)
        owner = self.points.subject * slots + self.points.slot
        total = sum_by(owner, self.increments(parameters, effects), len(effects) * slots)
        # Interpolation between jumps can dip below zero where the hazard is nil.
        return np.maximum(total, 0, out=total).reshape(len(effects), slots, effects.shape[2], count_draws(parameters))

    def subset(self, chosen: Array) -> HazardAt:
        rows, subject = rows_of(self.points.subject, chosen)
        points = self.points.take(rows, subject=subject)
        return replace(self, points=points, basis=self.basis[rows], predictor=self.predictor.take(rows, subject))
