"""Update a fit's baseline level, and on request its overall strength, from a cohort too small to refit.

For each cause the log hazard becomes  log h0(t) + level + c + strength * (x - c),  where x is the fit's linear
predictor and c its mean in the new cohort. Level and strength are drawn for each of the fit's posterior draws, from
the new subjects' likelihood with their effects integrated out. The new data inform nothing else.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import integrate, optimize, special
from scipy.interpolate import PchipInterpolator

from jmstan.assess.validation.outside import check_units
from jmstan.data.cohort import Cohort
from jmstan.data.reading import Rules, read_cohort
from jmstan.data.sources import Source, Visits
from jmstan.data.training import numeric_columns
from jmstan.formula.frame import name_subjects
from jmstan.inference.draws import Draws
from jmstan.inference.result import Result
from jmstan.model.centres import Centres
from jmstan.model.entry import Entrants
from jmstan.model.frozen import FrozenModel
from jmstan.model.hazard import Hazard
from jmstan.model.likelihood import Likelihood
from jmstan.predict.particles import Sampler, particles_by_chunk
from jmstan.predict.paths.sampler import covering
from jmstan.predict.proposal import propose
from jmstan.predict.units import check_visit_times
from jmstan.support.arrays import Array, Parameters, at_most, average_draws, by_draws, count_draws
from jmstan.support.errors import InputError, listing
from jmstan.support.running import one_blas_thread

# The mean and SD of each normal prior. The mean changes nothing.
PRIORS = {"level": (0.0, 2.0), "strength": (1.0, 0.5)}
MOST_DRAWS = 1000
PARTICLES_AT_THE_MEAN, PARTICLES_BY_DRAW = 128, 8
# The proposals for the effects depend on the estimate, so it is found this many times.
ROUNDS = 2
STEP = 1e-4
_PREFIX = "recalibration"


def is_recalibrated(fit: Result) -> bool:
    return any(name.startswith(f"{_PREFIX}.") and name.endswith(".level") for name in fit.names)


def recalibrate(fit: Result, sources: tuple[Visits, Source | None], strength: bool, seed: int, rules: Rules) -> Result:
    if not isinstance(strength, bool):
        raise InputError(f"strength is True or False, not {strength!r}.")
    if fit.options.prior_only or is_recalibrated(fit):
        state = "has only its prior" if fit.options.prior_only else "is recalibrated already"
        raise InputError(f"This fit {state}. Recalibrate the fit to the training data, with all of the new data.")
    cohort, passed_over = _read(fit, sources, rules)
    chains, count = fit.draws.parameters[fit.names[0]].shape
    step = -(-chains * count // MOST_DRAWS)
    groups = fit.draws.parameters, fit.draws.statistics
    kept, statistics = ({name: x[:, ::step] for name, x in group.items()} for group in groups)
    draws = Draws(kept, statistics)
    with one_blas_thread():
        update, values = _sample(fit, cohort, draws.flat, ("level", "strength")[: 1 + strength], seed)
        flat = update.applied(draws.flat, values) | dict(zip(update.names, values, strict=True))
    parameters = {name: x.reshape(chains, -1, *x.shape[1:]) for name, x in flat.items()}
    events = int((cohort.follow_up.cause > 0).sum())
    note = (
        f"recalibrated in {' and '.join(update.kinds)} to {len(cohort):,} new subjects with {events:,} events; "
        "the counts, priors and diagnostics are otherwise those of the original fit"
    )
    counts = {
        "subjects": len(cohort),
        "events": events,
        "events where the baseline has no hazard, censored": passed_over,
    }
    counts |= {reason: number for reason, number in cohort.counts.items() if "dropped" in reason or "skipped" in reason}
    priors = {name: "normal({:g}, {:g})".format(*PRIORS[name.rpartition(".")[2]]) for name in update.names}
    return replace(
        fit,
        draws=Draws(parameters, draws.statistics),
        names=(*fit.names, *update.names),
        diagnostics=replace(
            fit.diagnostics, ess_bulk=fit.diagnostics.ess_bulk and min(fit.diagnostics.ess_bulk, draws.size)
        ),
        counts={**fit.counts, **{f"{_PREFIX}: {what}": number for what, number in counts.items() if number}},
        notes=(*fit.notes, note),
        prior_texts={**fit.prior_texts, **priors} if fit.prior_texts else {},
        cohort=None,
        tables=None,
        changes=None,
        verdict=None,
    )


def _read(fit: Result, sources: tuple[Visits, Source | None], rules: Rules) -> tuple[Cohort, int]:
    """The cohort, and how many of its events became censorings."""
    frozen = fit.frozen
    cohort = read_cohort(fit.model, *sources, rules, frozen.training.layout)
    rows = cohort.follow_up
    check_units(frozen, cohort, rules)
    if rules.check_units:
        check_visit_times(frozen, cohort, rows.exit.max())
    for name, values in numeric_columns(cohort).items():
        limits = frozen.training.layout.range_of(name)
        if limits and name not in rules.trust and (wild := limits.is_impossible(values)).any():
            raise InputError(
                f"{name} holds {listing(f'{x:.4g}' for x in np.unique(values[wild]))}, far outside the training range "
                f'({limits.seen[0]:.3g} to {limits.seen[1]:.3g}). Correct that, or if it is right pass trust="{name}".'
            )
    if (new := frozen.in_new_centre(cohort)).any():
        raise InputError(
            f"The fit has no effect for the centre of {name_subjects(cohort.ids[new])}, and recalibration cannot "
            "estimate one. Refit with these subjects, or recalibrate a model without centres."
        )
    cause = rows.cause * ~_without_hazard(frozen, cohort)
    if not cause.any():
        raise InputError("These subjects have no event to recalibrate by. Check the status column and its coding.")
    return replace(cohort, follow_up=replace(rows, cause=cause)), int((cause != rows.cause).sum())


def _without_hazard(frozen: FrozenModel, cohort: Cohort) -> Array:
    """The events at times when a Cox baseline had nobody at risk. It expects none there, so none may count."""
    rows = cohort.follow_up
    outside = np.zeros(len(rows.cause), bool)
    for hazard, strata in zip(frozen.hazards, frozen.training.at_risk, strict=True):
        if hazard.baseline.has_jumps:
            events, covered = hazard.outcomes(cohort).events, np.zeros((rows.cause == hazard.number).sum(), bool)
            for stratum in np.unique(hazard.baseline.jumps.real).astype(int):
                for start, stop in strata[stratum]:
                    covered |= (events.stratum == stratum) & (start < events.time) & at_most(events.time, stop)
            outside[rows.cause == hazard.number] = ~covered
    return outside


@dataclass(frozen=True)
class _Update:
    """`values` have a row for each of `names`."""

    hazards: tuple[Hazard, ...]
    kinds: tuple[str, ...]
    centres: Array | None = None  # (causes, draws): the mean linear predictor

    @property
    def names(self) -> list[str]:
        causes = [f".{hazard.cause.name}" * (len(self.hazards) > 1) for hazard in self.hazards]
        return [f"{_PREFIX}{cause}.{kind}" for cause in causes for kind in self.kinds]

    @property
    def prior(self) -> Array:
        return np.array([PRIORS[kind] for kind in self.kinds] * len(self.hazards)).T

    def centred(self, likelihood: Likelihood, proposal: Sampler, parameters: Parameters) -> _Update:
        if "strength" not in self.kinds:
            return self
        modes, centres = proposal.modes[:, :, None, None], []
        effects = np.broadcast_to(modes, (*modes.shape[:3], count_draws(parameters)))
        for some, own in by_draws(parameters, effects, 32):
            linear = (part.predictor.without_offset.evaluate(some, own, np.zeros(1)) for part in likelihood.exposures)
            centres.append([x.sum(axis=(0, 1)) / max(len(x), 1) for x in linear])
        return replace(self, centres=np.concatenate(centres, axis=1))

    def applied(self, parameters: Parameters, values: Array) -> dict[str, Array]:
        result = dict(parameters)
        for number, (hazard, own) in enumerate(zip(self.hazards, np.split(values, len(self.hazards)), strict=True)):
            shift = own[0]
            if self.centres is not None:
                shift = shift + (1 - own[1]) * self.centres[number]
                result |= {name: parameters[name] * own[1] for name in hazard.coefficients}
                frailties = (each.sd_name for each in Centres.of(hazard.cause.name, hazard.design))
                result |= {name: parameters[name] * abs(own[1]) for name in frailties}
            # Every baseline's log moves with the sum of its parameters, but for the positive ones, such as a shape.
            for names in hazard.baseline_names:
                for name, (row, *_) in zip(names, hazard.baseline.rows(), strict=True):
                    result[name] = parameters[name] + shift * (row not in hazard.baseline.positive_rows)
        return result


class _Particles(NamedTuple):
    """Of some subjects' effects, weighted by all but their outcomes."""

    likelihood: Likelihood
    effects: Array
    log_weights: Array

    def log_likelihood(self, parameters: Parameters) -> Array:
        """By draw, with the effects integrated out."""
        with np.errstate(all="ignore"):
            joint = self.log_weights + _log_outcome(self.likelihood, parameters, self.effects)
            return special.logsumexp(np.fmax(joint, -np.inf), axis=1).sum(axis=0)


class _Entered(NamedTuple):
    """The likelihood is divided by the late entrants' chances of entry."""

    entrants: Entrants

    def log_likelihood(self, parameters: Parameters) -> Array:
        return -self.entrants.log_chance(parameters).sum(axis=0)


def _log_outcome(likelihood: Likelihood, parameters: Parameters, effects: Array) -> Array:
    survived = sum((part.cumulative(parameters, effects)[:, 0] for part in likelihood.exposures), np.zeros(1))
    return sum(part.event_terms(parameters, effects) for part in likelihood.events) - survived


def _particles(
    likelihood: Likelihood, proposal: Sampler, parameters: Parameters, count: int, rng: np.random.Generator
) -> Iterator[_Particles]:
    for chunk, effects, log_weights in particles_by_chunk(likelihood, proposal, parameters, count, rng, future=False):
        part = likelihood.subset(chunk)
        with np.errstate(all="ignore"):
            log_weights -= _log_outcome(part, parameters, effects)
        yield _Particles(part, effects, log_weights)


def _sample(
    fit: Result, cohort: Cohort, parameters: Parameters, kinds: tuple[str, ...], seed: int
) -> tuple[_Update, Array]:
    """Draws from the posterior at the fit's mean, each moved by one Newton step to suit its own draw of the fit."""
    frozen = covering(fit.frozen, max(cohort.follow_up.exit.max(), cohort.last_visits().max()))
    rng, guide, update = np.random.default_rng(seed), average_draws(parameters), _Update(frozen.hazards, kinds)
    nodes = max(fit.diagnostics.nodes, 4)
    likelihood = Likelihood.of_outcomes(frozen, cohort, nodes, guide)
    # A Cox baseline has no jump at a new event's time. Any jump of the stratum serves, as its size is only a factor.
    events = tuple(replace(part, points=replace(part.points, time=0 * part.points.time)) for part in likelihood.events)
    likelihood, mode = replace(likelihood, events=events), update.prior[0]
    for _ in range(ROUNDS):
        updated = update.applied(guide, mode[:, None])
        proposal = propose(likelihood, updated)
        update = update.centred(likelihood, proposal, guide)
        entered = [_Entered(entrants)] if (entrants := Entrants.of(frozen, cohort, nodes, updated)) else []
        parts: list[_Particles | _Entered] = [
            *_particles(likelihood, proposal, updated, PARTICLES_AT_THE_MEAN, rng),
            *entered,
        ]
        loss = partial(_loss, update, parts, guide)
        mode = optimize.minimize(loss, mode, method="BFGS", jac="3-point").x
    gradient = partial(optimize.approx_fprime, f=loss, epsilon=STEP)
    information = np.atleast_2d(optimize.approx_fprime(mode, gradient, 10 * STEP))
    variances, axes = np.linalg.eigh(np.linalg.inv(information + information.T) * 2)
    root = axes * np.sqrt(np.maximum(variances, 0))
    if not (variances > 0).all() or not np.linalg.norm(gradient(mode) @ root) < 0.1:
        raise InputError("The recalibration has no clear estimate: these data lie too far from the fit. Refit instead.")
    noise = sum(axis[:, None] * _along(loss, mode, axis, count_draws(parameters), rng) for axis in root.T)

    update, scores = update.centred(likelihood, proposal, parameters), np.zeros((len(mode), count_draws(parameters)))
    nudged = [update.applied(parameters, x[:, None]) for x in (mode, *(mode + STEP * np.eye(len(mode))))]
    by_draw: Iterable[_Particles | _Entered] = _particles(likelihood, proposal, nudged[0], PARTICLES_BY_DRAW, rng)
    for part in itertools.chain(by_draw, entered):
        first, *others = map(part.log_likelihood, nudged)
        scores += (np.array(others) - first) / STEP
    return update, mode[:, None] + noise + root @ root.T @ (scores - scores.mean(axis=1, keepdims=True))


def _loss(update: _Update, parts: Iterable[_Particles | _Entered], guide: Parameters, values: Array) -> float:
    (mean, sd), parameters = update.prior, update.applied(guide, values[:, None])
    return float((((values - mean) / sd) ** 2).sum() / 2 - sum(part.log_likelihood(parameters)[0] for part in parts))


def _along(loss: Callable[[Array], float], mode: Array, axis: Array, count: int, rng: np.random.Generator) -> Array:
    """Stratified draws from the density along one axis, in SDs. With few events it is far from symmetric."""
    knots, grid = np.linspace(-6, 6, 13), np.linspace(-6, 6, 601)
    # The signed root of the loss is nearly a line, and so easy to interpolate.
    roots = np.sign(knots) * np.sqrt(np.maximum([loss(mode + knot * axis) for knot in knots] - np.array(loss(mode)), 0))
    shares = integrate.cumulative_trapezoid(np.exp(-(PchipInterpolator(knots, roots)(grid) ** 2)), initial=0)
    return np.interp((rng.permutation(count) + 0.5) / count, shares / shares[-1], grid)
