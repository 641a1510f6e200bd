"""A model with everything that it learned from the training data's layout: levels, knots and cuts."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from functools import cached_property

import numpy as np

from jmstan import limits
from jmstan.cohort.cohort import Cohort
from jmstan.errors import InputError, listing
from jmstan.families import make_family
from jmstan.formula.design import Design, learn_shape
from jmstan.formula.evaluate import Memory
from jmstan.formula.frame import name_subjects
from jmstan.formula.syntax import Node, names_in
from jmstan.maths.effects import EffectsLaw
from jmstan.maths.hazard import Hazard
from jmstan.maths.trajectory import LinearPart, Trajectory
from jmstan.model import JointModel
from jmstan.spec.events import Association, Cause
from jmstan.spec.markers import Curve

MOST_STRATA = 200


@dataclass(frozen=True)
class FrozenModel:
    """`state` is plain JSON data. With the model it is all that a saved fit needs, besides its draws."""

    model: JointModel
    state: Memory

    @cached_property
    def trajectories(self) -> tuple[Trajectory, ...]:
        result, effects = [], 0
        for marker, law in zip(self.model.marker_list, self.model.families, strict=True):
            memory, parts = self.state["markers"][marker.name], []
            for formula in marker.parts:
                random = tuple(Design(bracket.terms, memory) for bracket in formula.random)
                parts.append(LinearPart(formula.label, Design(formula.fixed, memory), random, effects))
                effects = parts[-1].effects.stop
            result.append(Trajectory(marker, make_family(marker.name, law), tuple(parts), self.model.time))
        return tuple(result)

    @cached_property
    def effects(self) -> EffectsLaw:
        """Each formula's first bracket joins one correlated block; further brackets, and `||`, stand apart."""
        names: list[str] = []
        keys: list[object] = []
        for number, trajectory in enumerate(self.trajectories):
            for part, formula in zip(trajectory.parts, trajectory.marker.parts, strict=True):
                names += part.effect_names
                for position, (design, bracket) in enumerate(zip(part.random, formula.random, strict=True)):
                    joint = (part.label, position) if position else (number * self.model.independent_markers,)
                    keys += [joint if bracket.correlated else (part.label, name) for name in design.names]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(f"The effect {listing(repeated)} appears twice. Write later brackets as (0 + x | id).")
        if len(names) > limits.EFFECTS:
            raise InputError(f"There are {len(names)} effects per subject; the limit is {limits.EFFECTS}.")
        return EffectsLaw(tuple(names), tuple(map(keys.index, keys)), self.model.effects_law)

    @cached_property
    def hazards(self) -> tuple[Hazard, ...]:
        return tuple(self._hazard(number) for number in range(len(self.model.causes)))

    @property
    def changing(self) -> list[str]:
        """The marker covariates that changed within subjects."""
        return self.state["changing"]

    def _hazard(self, number: int) -> Hazard:
        cause = self.model.causes[number]
        state = self.state["causes"][cause.name]
        prefix = f"{cause.name}.baseline" if self.model.names_causes else "baseline"
        return Hazard(
            cause,
            number + 1,
            self._event_design(cause),
            replace(self.model.baselines[number], **state.get("baseline", {})),
            cause.name if cause.is_binary else prefix,
            self.trajectories,
            self.model.time,
        )

    def _event_design(self, cause: Cause) -> Design:
        def columns(factor: Node, link: Association) -> list[str]:
            if link.kind != "effects":
                return [str(factor)]
            trajectory = self.trajectories[link.marker]
            return [f"{factor}[{name.removeprefix(f'{trajectory.marker.name}.')}]" for name in trajectory.effect_names]

        placeholders = {factor: columns(factor, link) for factor, link in cause.associations.items()}
        return Design(cause.terms, self.state["causes"][cause.name]["design"], placeholders)


def freeze_designs(model: JointModel, cohort: Cohort) -> FrozenModel:
    """Learn levels and bases from the cohort's covariates and visit times."""
    changing = [name for name, track in cohort.marker_covariates.tracks.items() if track.varies.any()]
    state: Memory = {"markers": {}, "causes": {}, "changing": changing}
    everyone = np.arange(len(cohort))
    for marker, visits in zip(model.marker_list, cohort.markers, strict=True):
        if not len(visits.time):
            raise InputError(f"{marker.name} has no measurements.")
        memory: Memory = state["markers"].setdefault(marker.name, {})
        for name in set(changing) & set(names_in(*marker.factors)) if isinstance(marker, Curve) else ():
            track = cohort.marker_covariates.tracks[name]
            who = name_subjects(cohort.ids[track.subject[track.varies]])
            raise InputError(f"{name} varies within {who}, but a curve's parameters are fixed for each subject.")
        for factor in marker.factors:
            memory[f"shape {factor}"] = learn_shape(factor, visits.frame, memory)
            if "levels" in memory[f"shape {factor}"] and not {model.time, *changing} & set(names_in(factor)):
                # Subjects without visits stay in the event model, so their levels count too.
                frame = cohort.marker_covariates.at(everyone, np.zeros(len(cohort)), names_in(factor))
                memory[f"shape {factor}"] = learn_shape(factor, frame, memory)
    rows = cohort.follow_up
    for cause in model.causes:
        memory = {}
        frame = cohort.event_covariates.at(rows.subject, rows.start, names_in(*cause.covariates))
        time = rows.stop if np.isfinite(rows.stop).all() else np.resize(cohort.markers[0].time, len(frame))
        for factor in cause.covariates:
            memory[f"shape {factor}"] = learn_shape(factor, frame.assign(model.time, time), memory)
        if np.prod([len(memory[f"shape {by}"]["levels"]) for by in cause.strata]) > MOST_STRATA:
            raise InputError(f"There are more than {MOST_STRATA} strata, which is the limit.")
        state["causes"][cause.name] = {"design": memory}
    return FrozenModel(model, state)


def freeze(model: JointModel, cohort: Cohort) -> FrozenModel:
    """Learn the designs, and place the baselines' cuts, knots or jumps by the outcomes."""
    frozen = freeze_designs(model, cohort)
    for hazard in frozen.hazards:
        outcomes = hazard.outcomes(cohort)
        if not len(outcomes.events):
            raise InputError(
                f"There are no events: {hazard.cause.status} is never true. Check the status column, its spelling "
                "and letter case."
            )
        baseline = hazard.baseline.placed(outcomes)
        state = frozen.state["causes"][hazard.cause.name]
        state["baseline"] = asdict(baseline)
    frozen.state["fingerprint"] = cohort.fingerprint
    frozen.state["follow_up"] = float(cohort.follow_up.exit.max())
    frozen.state["ranges"] = [np.quantile(v.measurements.response, [0, 1]).tolist() for v in cohort.markers]
    return replace(frozen)
