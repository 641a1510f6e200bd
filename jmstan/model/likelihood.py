"""The joint density of subjects' data and effects, given the population parameters."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from jmstan.components.effects import EffectsDistribution
from jmstan.components.families.base import Family, Measurements, like
from jmstan.data.cohort import Cohort
from jmstan.model.drift import Drift
from jmstan.model.frozen import FrozenModel
from jmstan.model.hazard import HazardAt
from jmstan.model.signals import LinearSignal, Signal
from jmstan.model.transient import Transient
from jmstan.support.arrays import Array, Parameters, rows_of, sum_by
from jmstan.support.quadrature import Intervals


def with_sigma(family: Family, log_sigma: LinearSignal | None, parameters: Parameters, effects: Array) -> Parameters:
    """With any sigma that follows a formula, shaped like the trajectory. `effects` may be (subjects, effects)."""
    if log_sigma is None:
        return parameters
    logs = log_sigma.evaluate(parameters, effects) if effects.ndim > 2 else log_sigma.linearise(parameters, effects)[0]
    return {**parameters, f"{family.marker}.sigma": np.exp(logs)}


@dataclass(frozen=True)
class MarkerTerm:
    family: Family
    data: Measurements
    signal: Signal
    time: Array
    transient: Transient | None = None
    log_sigma: LinearSignal | None = None

    def given(self, parameters: Parameters, effects: Array) -> Parameters:
        """The parameters as the family needs them."""
        return with_sigma(self.family, self.log_sigma, parameters, effects)

    def sigma_scores(self, mean: Array, given: Parameters, variance: Array | float = 0.0) -> tuple[Array, Array]:
        """The score of each visit's log sigma, and the mean of its expected and observed information."""
        residual, weight = self.family.working(self.data, mean, given, variance)
        is_seen = self.data.censoring == 0
        squared = weight * (residual * (self.data.response - mean) + variance * is_seen)
        return squared - is_seen, is_seen + abs(squared) + 1e-6

    def log_likelihood(self, parameters: Parameters, effects: Array) -> Array:
        data, mean = self.data, self.signal.evaluate(parameters, effects)
        if not self.transient:
            return self.family.log_likelihood(data, mean, self.given(parameters, effects), len(effects))
        response = like(data.response, mean)
        errors, log_scale = self.transient.whiten(data.subject, self.time, response - mean, parameters)
        by_visit = self.family.log_density(data, response - errors, parameters) - log_scale[:, None]
        return sum_by(data.subject, by_visit, len(effects))

    def outlier_scores(self, parameters: Parameters, effects: Array) -> Array:
        mean = self.signal.evaluate(parameters, effects)
        return self.family.outlier_scores(self.data, mean, self.given(parameters, effects))

    def subset(self, chosen: Array) -> MarkerTerm:
        return self.take(*rows_of(self.data.subject, chosen))

    def take(self, rows: Array, subject: Array) -> MarkerTerm:
        data, signal = self.data.take(rows, subject), self.signal.take(rows, subject)
        log_sigma = self.log_sigma and self.log_sigma.take(rows, subject)
        return replace(self, data=data, signal=signal, time=self.time[rows], log_sigma=log_sigma)


@dataclass(frozen=True)
class Likelihood:
    size: int
    distribution: EffectsDistribution
    markers: tuple[MarkerTerm, ...]
    exposures: tuple[HazardAt, ...] = ()  # by cause, over the time survived
    events: tuple[HazardAt, ...] = ()
    drifts: tuple[Drift, ...] = ()

    @classmethod
    def of_markers(cls, frozen: FrozenModel, cohort: Cohort) -> Likelihood:
        cohort = frozen.spaced(cohort)
        markers = tuple(
            MarkerTerm(
                trajectory.family,
                visits.measurements,
                trajectory.at_visits(visits, cohort.marker_covariates),
                visits.time,
                trajectory.drift.transient if trajectory.drift else None,
                trajectory.log_sigma.signal(visits.frame) if trajectory.log_sigma else None,
            )
            for trajectory, visits in zip(frozen.trajectories, cohort.markers, strict=True)
        )
        return cls(len(cohort), frozen.effects, markers, drifts=frozen.drifts)

    @classmethod
    def of_survivors(
        cls, frozen: FrozenModel, cohort: Cohort, until: Array, nodes: int, parameters: Parameters
    ) -> Likelihood:
        """The markers, and survival from entry or the origin until the given times."""
        cohort = frozen.from_origin(cohort)
        survived = Intervals.between(np.column_stack([cohort.follow_up.entry, until]))
        exposures = tuple(hazard.over(cohort, survived, nodes, parameters) for hazard in frozen.hazards)
        return replace(cls.of_markers(frozen, cohort), exposures=exposures)

    @classmethod
    def of_outcomes(cls, frozen: FrozenModel, cohort: Cohort, nodes: int, parameters: Parameters) -> Likelihood:
        """The markers, the follow-up and the events: what a fit uses, but for the chances of entry in `Entrants`."""
        cohort = frozen.from_origin(cohort)
        outcomes = [(hazard, hazard.outcomes(cohort)) for hazard in frozen.hazards]
        exposures = tuple(hazard.over(cohort, seen.periods, nodes, parameters) for hazard, seen in outcomes)
        events = tuple(part for hazard in frozen.hazards for part in hazard.at_events(cohort, nodes, parameters))
        return replace(cls.of_markers(frozen, cohort), exposures=exposures, events=events)

    @property
    def rows(self) -> Array:
        """By subject: how many visits and nodes an evaluation takes."""
        owners = [term.data.subject for term in self.markers] + [part.points.subject for part in self.exposures]
        owners += [part.points.subject for part in self.events if part.is_interval]
        return np.bincount(np.concatenate(owners), minlength=self.size)

    def log_joint(self, parameters: Parameters, effects: Array) -> Array:
        """log p(data, effects | parameters) by subject. Where a curve is undefined it is -inf."""
        with np.errstate(all="ignore"):
            total = self.distribution.log_density(parameters, effects)
            for drift in self.drifts:
                total += drift.log_density(parameters, effects)
            for marker in self.markers:
                total += marker.log_likelihood(parameters, effects)
            for exposure in self.exposures:
                total -= exposure.cumulative(parameters, effects)[:, 0]
            for events in self.events:
                total += events.event_terms(parameters, effects)
        return np.fmax(total, -np.inf, out=total)

    def subset(self, chosen: Array) -> Likelihood:
        """The chosen subjects, repeats allowed."""
        return Likelihood(
            len(chosen),
            self.distribution,
            tuple(marker.subset(chosen) for marker in self.markers),
            tuple(exposure.subset(chosen) for exposure in self.exposures),
            tuple(events.subset(chosen) for events in self.events),
            self.drifts,
        )
