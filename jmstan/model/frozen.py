"""A model with everything that it learned from the training data's layout: levels, knots and cuts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jmstan.components.baselines import Baseline
from jmstan.components.effects import EffectsDistribution
from jmstan.data.cohort import Cohort
from jmstan.data.schema import LOGICAL, NUMBER, ColumnDescription
from jmstan.data.training import (
    Training,
    VisitPattern,
    describe_layout,
    fingerprint,
    merge_spans,
    numeric_columns,
    short_records,
)
from jmstan.formula.design import Design, learn_shape
from jmstan.formula.evaluate import Memory
from jmstan.formula.frame import as_labels, name_subjects
from jmstan.formula.syntax import Node, names_in
from jmstan.formula.uses import is_condition
from jmstan.model.centres import Centres
from jmstan.model.drift import Drift, even_knots, reaching
from jmstan.model.hazard import Hazard
from jmstan.model.trajectory import LinearPart, Trajectory
from jmstan.model.transient import Transient
from jmstan.spec.events import Cause
from jmstan.spec.markers import LinearFormula
from jmstan.spec.model import Specification
from jmstan.support import limits
from jmstan.support.arrays import Array, at_most
from jmstan.support.errors import InputError, listing

MOST_STRATA = 200
SPACING = 0.01  # of the mean follow-up: three times a transient's usual range
USUAL_KNOTS = 40  # where no fit has chosen them


@dataclass(frozen=True)
class FrozenModel:
    """With its draws, this is all that a saved fit needs."""

    model: Specification
    marker_designs: tuple[Memory, ...]
    event_designs: tuple[Memory, ...]
    baselines: tuple[Baseline, ...]  # with their cuts, knots or jumps
    summary: Training | None = None  # a model frozen for simulation has no training data
    knots: tuple[float, ...] = ()  # of all drifts, from time 0
    spacing: float = 0.0  # the least time between the visits that a drift without a transient uses

    @cached_property
    def trajectories(self) -> tuple[Trajectory, ...]:
        result, effects, transients = [], 0, self.model.transients
        for marker, family, memory in zip(
            self.model.marker_list, self.model.families, self.marker_designs, strict=True
        ):
            parts = []
            for formula in marker.parts:
                parts.append(_linear_part(formula, memory, effects))
                effects = parts[-1].effects.stop
            if family.has_levels:
                family = replace(family, levels=tuple(memory.bases[marker.name]["levels"]))
            result.append(Trajectory(marker, family, tuple(parts), self.model.time))
        for number, (trajectory, memory) in enumerate(zip(result, self.marker_designs, strict=True)):
            if trajectory.marker.log_sigma:
                part = _linear_part(trajectory.marker.log_sigma, memory, effects)
                result[number], effects = replace(trajectory, log_sigma=part), part.effects.stop
        for number, trajectory in enumerate(result):
            if self.knots and (term := trajectory.marker.drift):
                name = trajectory.marker.name
                drift = Drift(name, self.knots, effects, term.range, Transient(name) if transients[number] else None)
                result[number], effects = replace(trajectory, drift=drift), drift.effects.stop
        return tuple(result)

    @property
    def drifts(self) -> tuple[Drift, ...]:
        return tuple(trajectory.drift for trajectory in self.trajectories if trajectory.drift)

    @property
    def width(self) -> int:
        """Of each subject's `effects`: the ordinary ones, then each drift's path."""
        return len(self.effects) + sum(map(len, self.drifts))

    @cached_property
    def smooth(self) -> FrozenModel:
        """Without the drifts and their transient errors."""
        return self.with_knots(()) if self.knots else self

    def spaced(self, cohort: Cohort) -> Cohort:
        """With the visits that the likelihood uses.

        Visits close in time share an error, which a drift would take for true change. Only Gaussian errors can be
        given a transient for that; of other markers, such visits are passed over.
        """
        if not self.spacing or not self.knots:
            return cohort
        markers = zip(cohort.markers, self.model.is_spaced, strict=True)
        return replace(cohort, markers=tuple(x.spaced(self.spacing) if is_spaced else x for x, is_spaced in markers))

    def with_knots(self, knots: tuple[float, ...]) -> FrozenModel:
        return replace(self, knots=knots)

    def reaching(self, time: float) -> FrozenModel:
        """With paths that go on until `time`."""
        return self.with_knots(reaching(self.knots, time)) if self.knots and time > self.knots[-1] else self

    @cached_property
    def effects(self) -> EffectsDistribution:
        """Each formula's first bracket joins one correlated block; further brackets, and `||`, stand apart."""
        names: list[str] = []
        keys: list[object] = []
        markers = list(enumerate(self.trajectories))
        formulas = [(k, *pair) for k, t in markers for pair in zip(t.parts, t.marker.parts, strict=True)]
        formulas += [(k, t.log_sigma, t.marker.log_sigma) for k, t in markers if t.log_sigma and t.marker.log_sigma]
        for number, part, formula in formulas:
            names += part.effect_names
            for position, (design, bracket) in enumerate(zip(part.random, formula.random, strict=True)):
                joint = (part.label, position) if position else (number * self.model.independent_markers,)
                keys += [joint if bracket.correlated else (part.label, name) for name in design.names]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(f"The effect {listing(repeated)} appears twice. Write later brackets as (0 + x | id).")
        if len(names) > limits.EFFECTS:
            raise InputError(f"There are {len(names)} effects per subject; the limit is {limits.EFFECTS}.")
        return EffectsDistribution(tuple(names), tuple(map(keys.index, keys)), self.model.effects_distribution)

    @cached_property
    def hazards(self) -> tuple[Hazard, ...]:
        return tuple(self._hazard(number) for number in range(len(self.model.causes)))

    @property
    def training(self) -> Training:
        assert self.summary is not None
        return self.summary

    @cached_property
    def centres(self) -> tuple[Centres, ...]:
        parts = [part for t in self.trajectories for part in filter(None, (*t.parts, t.log_sigma))]
        designs = [(part.label, part.fixed) for part in parts] + [(h.cause.name, h.design) for h in self.hazards]
        return tuple(centres for each in designs for centres in Centres.of(*each))

    def in_new_centre(self, cohort: Cohort) -> Array:
        """By subject: whether it ever is in a centre that training did not have."""
        found = np.zeros(len(cohort), bool)
        for centres in self.centres:
            track = {**cohort.event_covariates.tracks, **cohort.marker_covariates.tracks}[centres.column]
            found[track.subject[~as_labels(track.values).isin(centres.levels)]] = True
        return found

    @cached_property
    def origin(self) -> float | None:
        """The time at which the effects have their distribution. None if they have it at each subject's entry."""
        return self.training.entry if self.summary and self.model.has_marginal_entry else None

    def late_entrants(self, cohort: Cohort) -> Array:
        """The subjects whose effects were selected by survival from the origin to their entry."""
        return np.flatnonzero(~at_most(cohort.follow_up.entry, np.inf if self.origin is None else self.origin))

    def from_origin(self, cohort: Cohort) -> Cohort:
        """The cohort over all the time whose survival tells of its effects."""
        return cohort if self.origin is None else cohort.followed_from(self.origin)

    @cached_property
    def jumps(self) -> Array:
        """The times at which some Cox baseline jumps."""
        return np.unique(np.concatenate([baseline.jumps.imag for baseline in self.baselines]))

    def _hazard(self, number: int) -> Hazard:
        cause = self.model.causes[number]
        prefix = f"{cause.name}.baseline" if self.model.names_causes else "baseline"
        design, baseline = self._event_design(cause, self.event_designs[number]), self.baselines[number]
        prefix = prefix if baseline.is_timed else cause.name
        return Hazard(cause, number + 1, design, baseline, prefix, self.trajectories, self.model.time)

    def _event_design(self, cause: Cause, memory: Memory) -> Design:
        effects = [[name.removeprefix(f"{t.marker.name}.") for name in t.effect_names] for t in self.trajectories]
        placeholders = {f: link.columns(str(f), effects[link.marker]) for f, link in cause.associations.items()}
        placeholders |= {factor: function.columns for factor, function in cause.functions.items()}
        return Design(cause.terms, memory, placeholders)


def _linear_part(formula: LinearFormula, memory: Memory, first_effect: int) -> LinearPart:
    random = tuple(Design(bracket.terms, memory) for bracket in formula.random)
    return LinearPart(formula.label, Design(formula.fixed, memory), random, first_effect)


def freeze_designs(model: Specification, cohort: Cohort) -> FrozenModel:
    """Learn levels and bases from the cohort's covariates and visit times."""
    changing = [name for name, track in cohort.marker_covariates.tracks.items() if track.varies.any()]
    logical = [name for name, column in cohort.columns.items() if column.kind == LOGICAL]
    markers, causes = (tuple(Memory() for _ in parts) for parts in (model.marker_list, model.causes))
    everyone = np.arange(len(cohort))

    def is_grouping(factor: Node) -> bool:
        """A condition on time is a switch, and stays 0 or 1."""
        return is_condition(factor, logical) and model.time not in names_in(factor)

    for marker, family, visits, memory in zip(model.marker_list, model.families, cohort.markers, markers, strict=True):
        if not len(visits.time):
            raise InputError(f"{marker.name} has no measurements.")
        if family.has_levels:
            levels = family.levels or np.unique(visits.measurements.response).tolist()
            memory.bases[marker.name] = {"levels": list(levels)}
        for name in set(changing) & set(names_in(*marker.factors)) if marker.curve_labels else ():
            track = cohort.marker_covariates.tracks[name]
            who = name_subjects(cohort.ids[track.subject[track.varies]])
            raise InputError(f"{name} varies within {who}, but a curve's parameters are fixed for each subject.")
        for factor in marker.factors:
            memory.shapes[str(factor)] = learn_shape(factor, visits.frame, memory, is_grouping(factor))
            if memory.shapes[str(factor)].levels and not {model.time, *changing} & set(names_in(factor)):
                # Subjects without visits stay in the event model, so their levels count too.
                frame = cohort.marker_covariates.at(everyone, np.zeros(len(cohort)), names_in(factor))
                memory.shapes[str(factor)] = learn_shape(factor, frame, memory)
    rows = cohort.follow_up
    for cause, memory in zip(model.causes, causes, strict=True):
        frame = cohort.event_covariates.at(rows.subject, rows.start, names_in(*cause.covariates))
        time = rows.stop if np.isfinite(rows.stop).all() else np.resize(cohort.markers[0].time, len(frame))
        for factor in cause.covariates:
            memory.shapes[str(factor)] = learn_shape(
                factor, frame.assign(model.time, time), memory, is_grouping(factor)
            )
        if np.prod([len(memory.shapes[str(by)].levels) for by in cause.strata]) > MOST_STRATA:
            raise InputError(f"There are more than {MOST_STRATA} strata, which is the limit.")
    knots = place_knots(cohort, model.drift_knots or USUAL_KNOTS) if model.has_drift else ()
    return FrozenModel(model, markers, causes, model.baselines, knots=knots)


def place_knots(cohort: Cohort, count: int) -> tuple[float, ...]:
    """Evenly, over all visits and follow-up."""
    times = np.concatenate([cohort.follow_up.start, cohort.follow_up.stop, *(each.time for each in cohort.markers)])
    start, end = max(times.min(), 0.0), times[np.isfinite(times)].max()
    # A design for a simulation can have a single time, and `reaching` then supplies the knots.
    return even_knots(start, end, count) if end > start else even_knots(0.0, end or 1.0, count)


def freeze(model: Specification, cohort: Cohort) -> FrozenModel:
    """Learn the designs, and place the baselines' cuts, knots or jumps by the outcomes."""
    frozen = freeze_designs(model, cohort)
    for hazard in frozen.hazards:
        if not (cohort.follow_up.cause == hazard.number).any():
            if hazard.cause.upper:
                raise InputError(f"There are no events: in {hazard.cause.left_side} every subject is right-censored.")
            raise InputError(
                f"There are no events: {hazard.cause.status} is never true. Check the status column, its spelling "
                "and letter case."
            )
    baselines = tuple(hazard.baseline.placed(hazard.rough_outcomes(cohort)) for hazard in frozen.hazards)
    spacing = SPACING * cohort.follow_up.mean_length * any(model.is_spaced)
    return remember(replace(frozen, baselines=baselines, spacing=spacing), cohort)


def remember(frozen: FrozenModel, cohort: Cohort) -> FrozenModel:
    """With its summary of the training data."""
    rows, model = cohort.follow_up, frozen.model
    markers = zip(frozen.trajectories, cohort.markers, strict=True)
    strata = [hazard.stratum(cohort, rows.subject, rows.start) for hazard in frozen.hazards]
    training = Training(
        describe_layout(cohort, model.uses, model.id),
        tuple(VisitPattern.of(each, t.family.linked(each.measurements), len(cohort)) for t, each in markers),
        tuple(
            tuple(merge_spans(rows.start[stratum == k], rows.stop[stratum == k]) for k in range(len(hazard.strata)))
            for hazard, stratum in zip(frozen.hazards, strata, strict=True)
        ),
        tuple(_levels_without_events(hazard, cohort) for hazard in frozen.hazards),
        float(np.quantile(rows.stop[rows.cause > 0], 0.01)),
        fingerprint(cohort),
        short_records(cohort),
    )
    return replace(frozen, summary=training)


def completed(frozen: FrozenModel, cohort: Cohort) -> FrozenModel:
    """Given its training data again, a fit of format 1 gets the true ranges in place of the implied ones."""
    if frozen.training.records is not None:
        return frozen
    columns = {name: ColumnDescription(NUMBER) for name in numeric_columns(cohort)}
    training = remember(frozen, replace(cohort, columns=columns | dict(cohort.columns))).training
    return replace(frozen, summary=replace(training, layout=replace(training.layout, widened=False)))


def _levels_without_events(hazard: Hazard, cohort: Cohort) -> tuple[tuple[str, str], ...]:
    rows = cohort.follow_up
    failed = rows.cause == hazard.number
    return tuple(
        (str(factor), str(level))
        for factor, values in hazard.levels(cohort, rows.subject, rows.stop, rows.start).items()
        for level in values.categories
        if not (values[failed] == level).any()
    )
