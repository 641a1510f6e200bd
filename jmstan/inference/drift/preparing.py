"""From a rough fit without drift to all that sampling with it needs, and the checks of those choices."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jmstan.components.parameter import Parameter
from jmstan.data.cohort import Cohort
from jmstan.inference.diagnostics import QUADRATURE, Diagnostics
from jmstan.inference.drift.anchors import Anchors, choose_anchors
from jmstan.inference.drift.knots import KNOT_ERROR, LADDER, ROOM, knot_error
from jmstan.inference.drift.pilot import DriftPilot, run_drift_pilot
from jmstan.inference.pilot import Pilot
from jmstan.model.approximation import Approximation
from jmstan.model.frozen import FrozenModel, place_knots
from jmstan.model.likelihood import Likelihood
from jmstan.model.table import ParameterTable
from jmstan.support.arrays import Array, Parameters, stack


@dataclass(frozen=True)
class Drifts:
    frozen: FrozenModel
    markers: Likelihood
    pilots: tuple[DriftPilot, ...]
    anchors: tuple[Anchors | None, ...]
    pilot: Pilot  # of all markers; those that drift have their sums in `pilots`
    unboxed: frozenset[str]

    def boxed(self, table: ParameterTable) -> ParameterTable:
        """With each transient held to the box in which its sums are known."""
        boxes = {name: box for a in self.anchors if a for name, box in zip(a.names, a.box.tolist(), strict=True)}
        rows = (
            replace(r, lower=boxes[r.name][0], upper=boxes[r.name][1]) if r.name in boxes else r for r in table.rows
        )
        return replace(table, rows=tuple(rows))

    def pressed(self, draws: Parameters) -> list[str]:
        return [name for anchors in self.anchors if anchors for name in anchors.pressed(draws)]

    def knot_error(self, draws: Parameters) -> float:
        typical = {name: np.median(values, axis=0, keepdims=True) for name, values in draws.items()}
        return knot_error(self.frozen, self.markers, typical)

    def widened(self, cohort: Cohort, rows: Sequence[Parameter], draws: Parameters) -> Drifts | None:
        pressed, missed = self.pressed(draws), self.knot_error(draws)
        knots = round((self.frozen.knots[-1] - self.frozen.knots[1]) / self.pilots[0].drift.gaps[-1])
        are_few = missed > KNOT_ERROR and not self.frozen.model.drift_knots and knots < LADDER[-2]
        if not pressed and not are_few:
            return None
        least = knots * max(1, missed / (ROOM * KNOT_ERROR))
        return prepare_drifts(self.frozen, cohort, self.pilot, rows, {*self.unboxed, *pressed}, least)

    def checked(self, found: Diagnostics, draws: Parameters, some: Parameters, effects: Array) -> Diagnostics:
        """With the checks of the knots and the anchors. `effects` are those of `some` of the draws."""
        missed, knots, problems = self.knot_error(draws), len(self.pilots[0].drift), []
        if missed > KNOT_ERROR and not self.frozen.model.drift_knots:
            problems.append(
                f"{knots} knots leave out {missed:.1%} of a trajectory's variance (limit {KNOT_ERROR:.0%}): set their "
                "number with drift(knots = ), which overrules this check"
            )
        problems += [f"{name} lies far from its rough fit: give it a prior of your own" for name in self.pressed(draws)]
        error = 0.0
        for pilot, anchors in zip(self.pilots, self.anchors, strict=True):
            if anchors:
                model, signal = pilot.model, pilot.model.signal
                own = np.hstack([effects[:, signal.effects, 0], effects[:, pilot.drift.effects, 0]])
                errors = model.errors(stack(some, signal.coefficients) - model.alpha[:, None], own)
                error += anchors.error(model, errors / model.term.family.get("sigma", some), some)
        if error > QUADRATURE:
            problems.append(
                f"the transient's interpolation error is {error:.3f} SD (limit {QUADRATURE}): narrow the prior of "
                "its range, as with uniform(a, b)"
            )
        figures = {"knots": knots, "knot_error": missed, "interpolation_error": error}
        return replace(found, problems=(*found.problems, *problems), **figures)  # type: ignore[arg-type]


def prepare_drifts(
    frozen: FrozenModel,
    cohort: Cohort,
    smooth: Pilot,
    rows: Sequence[Parameter],
    unboxed: Collection[str],
    least_knots: float = 0,
) -> Drifts:
    """`rows` have their final bounds. The transients of `unboxed` parameters are interpolated over all their range."""
    by_name = {row.name: row for row in rows}
    parameters = {row.name: np.array([row.start]) for row in rows} | smooth.parameters
    given = frozen.model.drift_knots
    counts = [given] if given else [count for count in LADDER[:-1] if count >= least_knots] + [LADDER[-1]]
    while True:
        frozen = frozen.with_knots(place_knots(cohort, counts.pop(0)))
        markers, pilots = Likelihood.of_markers(frozen, cohort), []
        for number, trajectory in enumerate(frozen.trajectories):
            if trajectory.drift:
                pilots.append(run_drift_pilot(markers, number, trajectory.drift, by_name, parameters, smooth.effects))
                parameters = pilots[-1].parameters

        def is_enough(knots: tuple[float, ...]) -> bool:
            return knot_error(frozen.with_knots(knots), markers, parameters) <= ROOM * KNOT_ERROR  # noqa: B023

        if not counts or is_enough(frozen.knots):
            break
        counts = [count for count in counts[:-1] if is_enough(place_knots(cohort, count))] + counts[-1:]
    anchors = tuple(_anchors(pilot, by_name, unboxed) for pilot in pilots)
    return Drifts(frozen, markers, tuple(pilots), anchors, _merged(frozen, smooth, pilots), frozenset(unboxed))


def _merged(frozen: FrozenModel, smooth: Pilot, pilots: Sequence[DriftPilot]) -> Pilot:
    effects, approximations = smooth.effects.copy(), list(smooth.approximations)
    for pilot in pilots:
        number, signal = [t.drift for t in frozen.trajectories].index(pilot.drift), pilot.model.signal
        effects[:, signal.effects] = pilot.means[:, : signal.random.shape[1]]
        nothing = {name: 0 * values for name, values in vars(approximations[number]).items()}
        approximations[number] = replace(Approximation(**nothing), alpha=pilot.model.alpha)
    return replace(smooth, parameters=pilots[-1].parameters, effects=effects, approximations=tuple(approximations))


def visits_passed_over(frozen: FrozenModel, cohort: Cohort) -> list[str]:
    return [
        f"{lost:,} of the {len(every.time):,} visits with {every.name} come less than {frozen.spacing:.2g} "
        "before another and are not used, as they may share its error. If errors are independent, write "
        "drift(transient = FALSE)"
        for every, kept in zip(cohort.markers, frozen.spaced(cohort).markers, strict=True)
        if (lost := len(every.time) - len(kept.time))
    ]


def _anchors(pilot: DriftPilot, rows: Mapping[str, Parameter], unboxed: Collection[str]) -> Anchors | None:
    if not (transient := pilot.drift.transient):
        return None
    names = (transient.share_name, transient.range_name)
    bounds = np.array([[rows[name].lower, rows[name].upper] for name in names])
    return choose_anchors(pilot, bounds, is_boxed=not any(name in unboxed for name in names))
