"""A marker with its designs frozen, and the functions of its trajectory that a hazard can use."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from jmstan.components.families import Family
from jmstan.data.cohort import MarkerVisits
from jmstan.data.covariates import Covariates
from jmstan.formula.design import Design
from jmstan.formula.frame import Frame
from jmstan.formula.syntax import names_in
from jmstan.model.drift import Drift
from jmstan.model.signals import CurveSignal, LinearSignal, Signal
from jmstan.spec.markers import Curve, Marker
from jmstan.support.arrays import Array, first_rows, pairs, sum_by
from jmstan.support.errors import InputError, listing
from jmstan.support.quadrature import Intervals, gauss_nodes, unit_rule

MOST_AREA_NODES = 8  # on each smooth piece of a design: exact to degree 15


@dataclass(frozen=True)
class LinearPart:
    """A linear marker's trajectory, or one parameter of a curve."""

    label: str
    fixed: Design
    random: tuple[Design, ...]
    first_effect: int

    @cached_property
    def coefficients(self) -> tuple[str, ...]:
        return tuple(f"{self.label}.{name}" for name in self.fixed.names)

    @cached_property
    def effect_names(self) -> tuple[str, ...]:
        return tuple(f"{self.label}.{name}" for design in self.random for name in design.names)

    @property
    def effects(self) -> slice:
        return slice(self.first_effect, self.first_effect + len(self.effect_names))

    def signal(self, frame: Frame, slope_in: str | None = None) -> LinearSignal:
        designs = (self.fixed, *self.random)
        fixed, *random = (d.matrix(frame) if slope_in is None else d.slope(frame, slope_in) for d in designs)
        return LinearSignal(frame.subject, fixed, np.hstack([fixed[:, :0], *random]), self.coefficients, self.effects)


@dataclass(frozen=True)
class Trajectory:
    marker: Marker
    family: Family
    parts: tuple[LinearPart, ...]
    time: str
    drift: Drift | None = None
    log_sigma: LinearPart | None = None  # its effects follow those of all trajectories

    @property
    def coefficients(self) -> tuple[str, ...]:
        return tuple(name for part in self.parts for name in part.coefficients)

    @property
    def effect_names(self) -> tuple[str, ...]:
        return tuple(name for part in self.parts for name in part.effect_names)

    @property
    def effects(self) -> slice:
        return slice(self.parts[0].effects.start, self.parts[-1].effects.stop)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return names_in(*self.marker.factors)

    def frame(self, covariates: Covariates, subject: Array, time: Array, as_of: Array) -> Frame:
        return covariates.at(subject, as_of, self.columns).assign(self.time, time)

    def at_visits(self, visits: MarkerVisits, covariates: Covariates) -> Signal:
        values, levels = visits.measurements.response, self.family.levels
        if levels and (new := ~np.isin(values, levels)).any():
            raise InputError(
                f"{self.marker.response} is {listing(values[new])} for {visits.frame.who(new)}, but the model's levels "
                f"are {listing(levels, 20)}. Correct these, or fit with every level in Marker(levels=)."
            )
        if isinstance(self.marker, Curve):
            return self.value(covariates, visits.frame.subject, visits.time, visits.time)
        return self._drifting(self.parts[0].signal(visits.frame), visits.time)

    def value(self, covariates: Covariates, subject: Array, time: Array, as_of: Array, slope: bool = False) -> Signal:
        if not isinstance(self.marker, Curve):
            line = self.parts[0].signal(self.frame(covariates, subject, time, as_of), self.time if slope else None)
            return line if slope else self._drifting(line, time)  # a random walk has no slope
        curve = self.marker.expression.derivative() if slope else self.marker.expression
        return CurveSignal(subject, self.curve_parameters(covariates), curve, time[:, None], np.ones((len(time), 1)))

    def log_sigma_at(self, covariates: Covariates, subject: Array, time: Array, as_of: Array) -> LinearSignal | None:
        return self.log_sigma.signal(self.frame(covariates, subject, time, as_of)) if self.log_sigma else None

    def curve_parameters(self, covariates: Covariates) -> tuple[LinearSignal, ...]:
        everyone = np.arange(len(covariates.ids))
        frame = covariates.at(everyone, np.zeros(len(everyone)), self.columns)
        return tuple(part.signal(frame) for part in self.parts)

    def smooth_pieces(self, covariates: Covariates, intervals: Intervals, lag: float = 0.0) -> Intervals:
        """Cut the intervals wherever the lagged trajectory has a knot, a kink or a covariate's change."""
        subject, time = covariates.changes(self.columns)
        intervals = intervals.split(subject, time + lag)
        if self.drift:
            intervals = intervals.split_all(np.add(self.drift.knots, lag))
        middle = np.maximum((intervals.start + intervals.stop) / 2 - lag, 0)
        kinks = self.kinks(self.frame(covariates, intervals.subject, middle, middle))
        times = np.concatenate([np.zeros(len(intervals)), *kinks]) + lag
        return intervals.split(np.tile(intervals.subject, len(kinks) + 1), times) if kinks or lag else intervals

    def kinks(self, frame: Frame) -> list[Array]:
        if isinstance(self.marker, Curve):
            return [np.full(len(frame), kink) for kink in self.marker.expression.kinks]
        designs = [
            design for part in filter(None, (*self.parts, self.log_sigma)) for design in (part.fixed, *part.random)
        ]
        return [kink for design in designs for kink in design.kinks(frame, self.time)]

    def _drifting(self, line: LinearSignal, time: Array) -> LinearSignal:
        return replace(line, path=self.drift.value(line.subject, time)) if self.drift else line


@dataclass(frozen=True)
class Course:
    """A trajectory at points sorted by subject, from which an association takes its signal."""

    trajectory: Trajectory
    covariates: Covariates
    subject: Array
    time: Array
    as_of: Array
    nodes: int  # inner rules grow with the hazard's, so the quadrature check covers them too

    def value(self, slope: bool = False) -> Signal:
        return self.trajectory.value(self.covariates, self.subject, self.time, self.as_of, slope)

    def log_sigma(self) -> Signal:
        signal = self.trajectory.log_sigma_at(self.covariates, self.subject, self.time, self.as_of)
        assert signal
        return signal

    def parameter(self, number: int) -> Signal:
        return self.trajectory.curve_parameters(self.covariates)[number].take(self.subject, self.subject)

    def effect(self, number: int) -> Signal:
        effect, ones = self.trajectory.effects.start + number, np.ones((len(self.subject), 1))
        return LinearSignal(self.subject, ones[:, :0], ones, (), slice(effect, effect + 1))

    def change(self, window: float) -> Signal:
        return self.value().minus(self._earlier(window).value())

    def integral(self, window: float, averaged: bool = False) -> Signal:
        whole = self._from_zero(averaged)
        if window == np.inf:
            return whole
        before = self._earlier(window)._from_zero(averaged)
        if not averaged:
            return whole.minus(before)
        windows = np.maximum(self.time / window, 1)
        return whole.scaled(windows).minus(before.scaled(windows - 1))

    def _earlier(self, delay: float) -> Self:
        return replace(self, time=np.maximum(self.time - delay, 0), as_of=np.maximum(self.as_of - delay, 0))

    def _from_zero(self, averaged: bool) -> Signal:
        subject, time, marker = self.subject, self.time, self.trajectory.marker
        if isinstance(marker, Curve):
            fraction, weight = unit_rule(self.nodes + 3)
            parts, curve = self.trajectory.curve_parameters(self.covariates), marker.expression
            # Each smooth piece of (0, time) has its own rule. The edges are fractions of the time.
            inner = [kink / np.maximum(time, kink) for kink in curve.kinks]
            edges = np.column_stack([np.zeros(len(time)), *inner, np.ones(len(time))])
            fractions = edges[:, :-1].repeat(len(fraction), axis=1) + np.kron(np.diff(edges), fraction)
            weights = np.kron(np.diff(edges), weight) * (1 if averaged else time[:, None])
            return CurveSignal(subject, parts, curve, time[:, None] * fractions, weights)
        area = self._area()
        if drift := self.trajectory.drift:
            path = drift.area(subject, time)
            area = replace(area, path=path.times(1 / np.where(time > 0, time, 1)) if averaged else path)
        if not averaged:
            return area
        start = self._line(subject[time == 0], time[time == 0], time[time == 0])
        fixed, random = (matrix / np.where(time > 0, time, 1)[:, None] for matrix in (area.fixed, area.random))
        fixed[time == 0], random[time == 0] = start.fixed, start.random
        return replace(area, fixed=fixed, random=random)

    def _line(self, subject: Array, time: Array, as_of: Array) -> LinearSignal:
        return self.trajectory.parts[0].signal(self.trajectory.frame(self.covariates, subject, time, as_of))

    def _area(self) -> LinearSignal:
        """Integrate the designs from each point to the subject's next one, and add up."""
        keys, back = np.unique(pairs(self.subject, self.time), return_inverse=True)
        owner, stop = keys.real.astype(int), keys.imag
        first = first_rows(owner)
        gaps = Intervals(owner, np.where(first, 0, np.roll(stop, 1)), stop, np.arange(len(keys)))
        pieces = self.trajectory.smooth_pieces(self.covariates, gaps.take(gaps.stop > gaps.start))
        nodes = gauss_nodes(pieces, np.zeros(len(pieces), int), min(self.nodes + 1, MOST_AREA_NODES))
        signal = self._line(nodes.subject, nodes.time, nodes.as_of)

        def accumulate(matrix: Array) -> Array:
            steps = sum_by(nodes.slot, matrix * nodes.weight[:, None], len(keys))
            running = steps.cumsum(axis=0)
            return (running - (running - steps)[first][np.cumsum(first) - 1])[back]

        return replace(signal, subject=self.subject, fixed=accumulate(signal.fixed), random=accumulate(signal.random))
