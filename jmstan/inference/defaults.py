"""Every population parameter with its default prior, scaled to the data so that units do not matter."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from math import isfinite, prod

import numpy as np

from jmstan.components.effects import DF
from jmstan.components.parameter import Parameter, degrees_of_freedom, half_t, positive
from jmstan.components.priors import Prior
from jmstan.data.cohort import Cohort, MarkerVisits
from jmstan.formula.design import Atom, Design, check_rank
from jmstan.inference.centre_priors import with_centres
from jmstan.inference.curve_start import Scale, pooled_curve
from jmstan.model.frozen import FrozenModel
from jmstan.model.hazard import Hazard
from jmstan.model.trajectory import LinearPart
from jmstan.spec.markers import Curve
from jmstan.support.arrays import Array, Parameters, first_rows
from jmstan.support.errors import InputError

# Each atom's typical value and spread.
Scales = Mapping[Atom, tuple[float, float]]


def marker_parameters(frozen: FrozenModel, cohort: Cohort) -> list[Parameter]:
    result, effect_units = [], np.empty(len(frozen.effects))
    for trajectory, visits in zip(frozen.trajectories, cohort.markers, strict=True):
        linked = trajectory.family.linked(visits.measurements)
        if np.ptp(linked) == 0:
            raise InputError(f"{trajectory.marker.response} is constant, so there is nothing to model.")
        scales = [Scale(float(linked.mean()), float(linked.std()), float(linked.std()))]
        if isinstance(trajectory.marker, Curve):
            scales = pooled_curve(trajectory.marker, visits.time, linked)
        parts = list(zip(trajectory.parts, scales, strict=True))
        if trajectory.log_sigma:  # it starts where a constant sigma does
            parts.append((trajectory.log_sigma, Scale(float(np.log(linked.std() / 2)), 1.0, 0.5)))
        for part, scale in parts:
            coefficients, random = _linear_part(part, visits, scale.typical, scale.unit)
            result += coefficients
            effect_units[part.effects] = scale.effect_unit / np.sqrt(np.mean(random**2, axis=0))
        result += trajectory.family.default_parameters(visits.measurements)
    distribution = frozen.effects
    result += [
        positive(name, "sd", unit / 2, half_t(2.5 * unit))
        for name, unit in zip(distribution.sd_names, effect_units, strict=True)
    ]
    result += [Parameter(name, "correlation", 0.0, 2.0, Prior("lkj", (2.0,)), -1.0, 1.0) for name in distribution.pairs]
    return result + (
        [degrees_of_freedom(DF, distribution.distribution.df)] if distribution.distribution.name == "t" else []
    )


def event_parameters(frozen: FrozenModel, cohort: Cohort, parameters: Parameters, effects: Array) -> list[Parameter]:
    """`parameters` and `effects` are a rough fit of the markers, which gives the associations their scales."""
    result = []
    for hazard in frozen.hazards:
        rows = cohort.follow_up
        middle = hazard.points(cohort, rows.subject, (rows.start + rows.stop) / 2)
        frame = hazard.frame(cohort, middle.subject, middle.time, middle.as_of)
        values, matrix = hazard.design.atom_values(frame), hazard.design.matrix(frame)
        scales = _scales(values)
        for position, column in enumerate(hazard.design.columns):
            for atom in (atom for atom in column if atom.factor in hazard.cause.associations):
                if atom not in values:
                    own = hazard.signal(atom, cohort, middle, 4).linearise(parameters, effects)[0]
                    spread = _association_spread(frozen, hazard, atom, cohort, parameters) or own.std()
                    with np.errstate(all="ignore"):
                        values[atom] = hazard.transformed(atom, own)
                        spread *= values[atom].std() / own.std() if own.std() else 1.0
                    if not np.isfinite(spread):
                        raise InputError(
                            f"{atom.name} overflows, as {hazard.association_name(atom)} runs from about "
                            f"{own.min():.3g} to {own.max():.3g}. Rescale it within the function."
                        )
                    scales[atom] = (float(values[atom].mean()), float(spread))
                matrix[:, position] *= values[atom]
        strata = np.unique(middle.stratum)[1:]
        check_rank(
            np.column_stack([middle.stratum[:, None] == strata, matrix[:, hazard.design.is_ordinary]]),
            [*["the strata"] * len(strata), *compress(hazard.design.names, hazard.design.is_ordinary)],
            f"the formula of {hazard.cause.name}",
        )
        own_rows = _coefficients(hazard.design, ["", *hazard.coefficients], scales, 1.0, 0.0)
        events = matrix.mean(axis=0) * (rows.cause == hazard.number).sum()
        intercept, *coefficients = with_centres(hazard.cause.name, hazard.design, own_rows, events, 1.0)
        centre = {name: weight for name, weight in intercept.centring.items() if name}
        result += coefficients
        rates = hazard.baseline.parameters(hazard.prefix, hazard.baseline_names, hazard.rough_outcomes(cohort), centre)
        # The crude rate includes a typical offset. A baseline's log moves with all its parameters but the bounded.
        typical = float(hazard.offset(frame).mean())
        result += [row if isfinite(row.lower) else replace(row, start=row.start - typical) for row in rates]
    return result


def _association_spread(
    frozen: FrozenModel, hazard: Hazard, atom: Atom, cohort: Cohort, parameters: Parameters
) -> float:
    """The SD between subjects at a typical event time."""
    everyone = np.arange(len(cohort))
    points = hazard.points(cohort, everyone, np.full(len(cohort), hazard.rough_outcomes(cohort).events.time.mean()))
    signal = hazard.signal(atom, cohort, points, 4)
    population, _, slopes = signal.linearise(parameters, np.zeros((len(cohort), len(frozen.effects))))
    covariance = frozen.effects.covariance(parameters)[0][signal.effects, signal.effects]
    variance = np.var(population - population[0]) + ((slopes @ covariance) * slopes).sum(axis=1).mean()
    return float(np.sqrt(variance)) if variance > 1e-20 * np.mean(population**2) else 0.0


def _linear_part(part: LinearPart, visits: MarkerVisits, level: float, unit: float) -> tuple[list[Parameter], Array]:
    signal = part.signal(visits.frame)
    is_ordinary = part.fixed.is_ordinary
    check_rank(
        signal.fixed[:, is_ordinary], list(compress(part.fixed.names, is_ordinary)), f"the formula of {part.label}"
    )
    check_rank(signal.random, [name for design in part.random for name in design.names], f"the effects of {part.label}")
    # The priors centre on a flat trajectory at the typical level.
    flat = np.eye(1, signal.fixed.shape[1])[0] * level
    if () not in part.fixed.terms and part.coefficients:
        flat = np.linalg.lstsq(signal.fixed * is_ordinary, np.full(len(visits.time), level))[0]
    scales = _scales(part.fixed.atom_values(visits.frame))
    rows = _coefficients(part.fixed, part.coefficients, scales, unit, flat)
    # A subject's mean varies by about half the marker's variance, if subjects have effects; otherwise each visit does.
    counted = signal.fixed[first_rows(signal.subject)] if part.random else signal.fixed
    return with_centres(part.label, part.fixed, rows, 2 * counted.sum(axis=0) / unit**2, unit), signal.random


def _scales(values: Mapping[Atom, Array]) -> dict[Atom, tuple[float, float]]:
    return {atom: (float(x.mean()), float(x.std() if np.ptp(x) else abs(x[0]) or 1)) for atom, x in values.items()}


def _coefficients(
    design: Design, names: Sequence[str], scales: Scales, unit: float, start: Array | float
) -> list[Parameter]:
    """Centred, a coefficient is its term's effect with every other variable at its mean."""
    columns = {name: set(column) for name, column in zip(names, design.columns, strict=True)}
    result = []
    for (name, atoms), value in zip(columns.items(), np.broadcast_to(start, len(names)), strict=True):
        wider = {other: sorted(more - atoms, key=lambda a: a.name) for other, more in columns.items() if atoms <= more}
        centring = {other: prod((scales[atom][0] for atom in extra), start=1.0) for other, extra in wider.items()}
        size = prod(sorted(scales[atom][1] for atom in atoms))
        result.append(
            Parameter(name, "coefficient" if atoms else "intercept", float(value), unit / size, centring=centring)
        )
    return result
