"""One subject's likelihood as dense matrices on its unknowns: its paths as far as its data reach, then its effects."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from jmstan.components.effects import EffectsDistribution
from jmstan.model.drift import Drift
from jmstan.model.hazard import HazardAt, log_chance
from jmstan.model.likelihood import Likelihood, MarkerTerm
from jmstan.model.predictor import FunctionTerm
from jmstan.model.signals import LinearSignal, Signal
from jmstan.predict.particles import chunks, count_effects
from jmstan.support.arrays import Array, Parameters, stack

_NO_EFFECTS = np.zeros((1, 0, 1, 1))


@dataclass(frozen=True)
class Visits:
    """A marker's values, whose trajectory is the population's plus `design` times the unknowns at `places`."""

    term: MarkerTerm
    design: Array
    places: Array

    @property
    def is_gaussian(self) -> bool:
        return self.term.family.is_gaussian and not self.term.data.censoring.any()

    def population(self, parameters: Parameters) -> Array:
        """(visits, draws)."""
        return _population(self.term.signal, parameters)

    def log_likelihood(self, parameters: Parameters, unknowns: Array) -> Array:
        """(particles, draws) from (unknowns, particles, draws)."""
        mean = np.tensordot(self.design, unknowns[self.places], 1) + self.population(parameters)[:, None]
        return self.term.family.log_likelihood(self.term.data, mean, parameters, 1)[0]


@dataclass(frozen=True)
class Bend:
    """A function of an association, which is the population's plus `design` times the unknowns."""

    term: FunctionTerm
    design: Array

    def argument(self, parameters: Parameters, unknowns: Array) -> Array:
        return np.tensordot(self.design, unknowns, 1) + _population(self.term.signal, parameters)[:, None]


@dataclass(frozen=True)
class HazardPoints:
    """A hazard at nodes or at an event. Its log is the population's, each coefficient times its loadings, and bends."""

    population: HazardAt
    coefficients: tuple[str, ...]
    loadings: Array  # (points, coefficients, unknowns)
    bends: tuple[Bend, ...]

    def linearise(self, guide: Parameters, point: Array) -> tuple[Array, Array]:
        """The log of the hazard over the population's, and its slopes by the unknowns."""
        slopes = stack(guide, self.coefficients)[:, 0] @ self.loadings
        logs = slopes @ point
        for bend in self.bends:
            argument = bend.argument(guide, point[:, None, None])
            logs += bend.term.at(argument, guide)[:, 0, 0]
            slopes += bend.term.slope(argument[:, 0, 0], guide)[:, None] * bend.design
        return logs, slopes

    @property
    def used(self) -> Array:
        """Rows that are not zero for each unknown that it depends on."""
        return np.vstack([self.loadings.reshape(-1, self.loadings.shape[2]), *(bend.design for bend in self.bends)])

    def narrowed(self, columns: Array) -> "HazardPoints":
        bends = tuple(Bend(bend.term, bend.design[:, columns]) for bend in self.bends)
        return replace(self, loadings=self.loadings[..., columns], bends=bends)

    def expected(self, parameters: Parameters) -> Array:
        """(nodes, draws): the population's parts of the cumulative hazard."""
        return self.population.increments(parameters, _NO_EFFECTS)[:, 0]

    def cumulative(self, parameters: Parameters, unknowns: Array) -> Array:
        relative = self.population.hazard.baseline.hazard(self._log_relative(parameters, unknowns))
        return np.maximum(np.einsum("nd,npd->pd", self.expected(parameters), relative), 0)

    def event_terms(self, parameters: Parameters, unknowns: Array) -> Array:
        if self.population.is_interval:
            return log_chance(self.cumulative(parameters, unknowns))
        return self.population.event_terms(parameters, _NO_EFFECTS)[0] + self._log_relative(parameters, unknowns)[0]

    def _log_relative(self, parameters: Parameters, unknowns: Array) -> Array:
        total = np.tensordot(self.loadings, stack(parameters, self.coefficients)[:, None, None] * unknowns, 2)
        for bend in self.bends:
            total += bend.term.at(bend.argument(parameters, unknowns), parameters)
        return total


@dataclass(frozen=True)
class Terms:
    distribution: EffectsDistribution
    drifts: tuple[Drift, ...]
    known: tuple[int, ...]  # by drift: how many of its path's values the data bear on
    columns: Array  # of the unknowns, among all effects
    gaussian: tuple[Visits, ...]
    others: tuple[Visits, ...]
    exposures: tuple[HazardPoints, ...]
    events: tuple[HazardPoints, ...]

    def log_rest(self, parameters: Parameters, unknowns: Array) -> Array:
        """All of the log density but the Gaussian markers and the walks."""
        with np.errstate(all="ignore"):
            total = self.distribution.log_density(parameters, unknowns[None, sum(self.known) :])[0]
            total = total + sum(visits.log_likelihood(parameters, unknowns) for visits in self.others)
            total += sum(part.event_terms(parameters, unknowns) for part in self.events)
            total -= sum(part.cumulative(parameters, unknowns) for part in self.exposures)
        return np.fmax(total, -np.inf)


def by_subject(likelihood: Likelihood) -> Iterator[Terms]:
    width, drifts, causes = count_effects(likelihood), likelihood.drifts, len(likelihood.exposures)
    for chunk in chunks(np.arange(likelihood.size), likelihood.rows * width):
        part = likelihood.subset(chunk)
        markers = [_split_marker(term, part.size, width) for term in part.markers]
        hazards = [_split_hazard(hazard, part.size, width) for hazard in (*part.exposures, *part.events)]
        for subject in range(part.size):
            visits, points = [each[subject] for each in markers], [each[subject] for each in hazards]
            loadings = [each.design for each in visits] + [each.used for each in points]
            used = np.count_nonzero(np.vstack(loadings), axis=0)
            known = tuple(int(np.flatnonzero(used[drift.effects]).max(initial=-1)) + 1 for drift in drifts)
            paths = [drift.first_effect + np.arange(count) for drift, count in zip(drifts, known, strict=True)]
            columns = np.concatenate([*paths, np.arange(len(likelihood.distribution))])
            visits = [_narrowed(each, columns) for each in visits if len(each.design)]
            points = [each.narrowed(columns) for each in points]
            yield Terms(
                likelihood.distribution,
                drifts,
                known,
                columns,
                tuple(each for each in visits if each.is_gaussian),
                tuple(each for each in visits if not each.is_gaussian),
                tuple(each for each in points[:causes] if len(each.loadings)),
                tuple(each for each in points[causes:] if len(each.loadings)),
            )


def _narrowed(visits: Visits, columns: Array) -> Visits:
    places = np.flatnonzero(visits.design[:, columns].any(axis=0))
    return Visits(visits.term, visits.design[:, columns[places]], places)


def _population(signal: Signal, parameters: Parameters) -> Array:
    assert isinstance(signal, LinearSignal)
    return signal.fixed @ stack(parameters, signal.coefficients)


def _dense(signal: Signal, width: int) -> tuple[LinearSignal, Array]:
    """Without its path, and its loadings on all effects."""
    assert isinstance(signal, LinearSignal)
    design = np.zeros((len(signal.subject), width))
    design[:, signal.effects] = signal.random
    if signal.path:
        design[:, signal.path.effects] = signal.path.loadings.toarray()
    return replace(signal, path=None), design


def _split_marker(term: MarkerTerm, size: int, width: int) -> list[Visits]:
    signal, design = _dense(term.signal, width)
    bare = replace(term, signal=signal)
    return [Visits(bare.take(rows, 0 * rows), design[rows], np.arange(width)) for rows in _rows(signal.subject, size)]


def _split_hazard(hazard: HazardAt, size: int, width: int) -> list[HazardPoints]:
    dense = [(term, *_dense(term.signal, width)) for term in hazard.predictor.functions]
    bends = [(replace(term, signal=signal), design) for term, signal, design in dense]
    predictor = replace(hazard.predictor, functions=())
    names = tuple(dict.fromkeys(name for name, _ in (*predictor.shares, *predictor.paths)))
    loadings = np.empty((len(hazard.points), len(names), width))
    for place, unit in enumerate(np.eye(len(names))):
        loadings[:, place] = predictor.effect_slopes(dict(zip(names, unit, strict=True)), np.zeros((size, width)))
    bare = replace(hazard, predictor=replace(predictor, loadings=predictor.loadings[:, :0], shares=(), paths=()))
    return [
        HazardPoints(
            bare.subset(np.array([subject])),
            names,
            loadings[rows],
            tuple(Bend(term.take(rows, 0 * rows), design[rows]) for term, design in bends),
        )
        for subject, rows in enumerate(_rows(predictor.subject, size))
    ]


def _rows(subject: Array, size: int) -> list[Array]:
    return np.split(np.arange(len(subject)), np.searchsorted(subject, np.arange(1, size)))
