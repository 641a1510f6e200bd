"""The three methods. Each ends in draws, so its fit predicts, evaluates and saves like any other."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from jmstan.components.priors import parse_priors
from jmstan.data.sources import Tables
from jmstan.formula.syntax import names_in
from jmstan.inference.diagnostics import Diagnostics
from jmstan.inference.draws import Draws
from jmstan.inference.matching import exactly
from jmstan.inference.options import FitOptions
from jmstan.inference.posterior import Posterior
from jmstan.inference.two_stage.conditioned import condition
from jmstan.inference.two_stage.mixed_model import MixedFit, fit_mixed_model
from jmstan.inference.two_stage.published import Chains
from jmstan.inference.two_stage.regressions import CoxRegression, LogisticRegression, Regression
from jmstan.spec.model import Specification
from jmstan.spec.stages import check_two_stages
from jmstan.support.arrays import Array, Parameters, select_draws
from jmstan.support.errors import InputError, listing

USES_PRIORS = False
BLOCK_CELLS = 100_000
MOST_BLOCK = 25
# A block's effects, from its stage-I parameters and its place among the draws.
Effects = Callable[[Parameters, slice], Array]


def adapt(model: Specification) -> tuple[Specification, list[str]]:
    """The model with the Cox baseline that stage II has, and a note if that is a change."""
    check_two_stages(model)
    if during := [marker.name for marker in model.marker_list if not marker.before_followup]:
        raise InputError(
            f"{listing(during)} is measured during follow-up, where dropout would bias a two-stage method. Use "
            'method="nuts"; or, if it is measured before follow-up starts, say so with before_followup=True.'
        )
    if model.time in names_in(*model.event_covariates):
        raise InputError('The two-stage methods take no effects that change with time. Use method="nuts".')
    if model.centre_columns:
        raise InputError(f'The two-stage methods take no (1 | {model.centre_columns[0]}). Use method="nuts".')
    if parse_priors(model.priors) != parse_priors("default"):
        raise InputError(
            'The two-stage methods maximise likelihoods and take no priors. Remove priors=, or use method="nuts".'
        )
    if model.baseline != "weibull" and not all(baseline.has_jumps for baseline in model.baselines):
        raise InputError('Stage II is a Cox model and takes no other baseline. Use baseline="cox", or method="nuts".')
    if model.is_binary or all(baseline.has_jumps for baseline in model.baselines):
        return model, []
    return replace(model, baseline="cox"), ["stage II is a Cox model, in place of the model's baseline"]


def run(
    posterior: Posterior, options: FitOptions, seed: int, known: Parameters, tables: Tables | None
) -> tuple[int, Draws, Diagnostics]:
    method, count, rng = options.method, options.draws_for(len(posterior.cohort)), np.random.default_rng(seed)
    stage_one, mends = fit_mixed_model(posterior), []
    if stage_one.problems and options.mend:
        stage_one = fit_mixed_model(posterior, avoids_boundary=True)
        mends.append("a penalty in stage I that keeps the effects' covariance regular")
    modes, problems = stage_one.quadrature.modes[..., None, None], list(stage_one.problems)
    regressions = _regressions(posterior, stage_one.estimate, modes)
    plug_in = [regression.fit(regression.features(stage_one.estimate, modes)) for regression in regressions]
    estimate, covariance = _joined(plug_in)
    if count < 2 * (size := len(stage_one.root) + estimate.shape[1]):
        raise InputError(f"draws must be at least {2 * size} for this model.")
    normal = exactly(rng.standard_normal((count, size)), np.zeros(size), np.eye(size))
    first, second = normal[:, : len(stage_one.root)], normal[:, len(stage_one.root) :]
    parameters, block = (
        stage_one.parameters(first),
        int(np.clip(BLOCK_CELLS // posterior.markers.rows.sum(), 2, MOST_BLOCK)),
    )
    coefficients = estimate + second @ np.linalg.cholesky(covariance[0]).T
    succeeded, fits = [fit[2] for fit in plug_in], []

    if method == "two-stage":
        found = condition(stage_one, regressions, estimate[0], np.sqrt(np.diag(covariance[0])))
        coefficients, succeeded = found.estimate + second @ found.root.T + first @ found.response.T, []
        problems += found.problems
        effects_of = _at_nodes(stage_one, first, found.weights, rng)
    elif method == "plug-in":
        effects_of = _at_nodes(stage_one, first, None, rng)
    else:
        chains = Chains.calibrated(stage_one, block, rng)

    draws = Draws()
    for span in (slice(start, min(start + block, count)) for start in range(0, count, block)):
        some = select_draws(parameters, span)
        if method == "two-stage-published":
            chains.step({name: np.resize(values, block) for name, values in some.items()})
            effects = chains.effects[..., : span.stop - span.start]
        else:
            effects = effects_of(some, span)
        features = [regression.features(some, effects) for regression in regressions]
        if method == "two-stage-published":
            own = [r.fit(x, start[0][0]) for r, x, start in zip(regressions, features, plug_in, strict=True)]
            fits.append(_joined(own))
            succeeded += [fit[2] for fit in own]
            coefficients[span] = fits[-1][0] + np.einsum("cij,cj->ci", np.linalg.cholesky(fits[-1][1]), second[span])
        for regression, x, values in zip(regressions, features, _split(coefficients[span], plug_in), strict=True):
            some |= regression.jumps(x, values, rng)
        draws = draws.extended(
            Draws({name: x[None] for name, x in some.items()}, {}, effects[:, :, 0].transpose(2, 0, 1)[None])
        )

    if fits:
        coefficients = exactly(coefficients, *pool(*(np.concatenate(part) for part in zip(*fits, strict=True))))
    if not all(flags.all() for flags in succeeded):
        problems.append("stage II has no finite estimate: a covariate separates the events from the rest")
    named = {
        k: v[None]
        for r, values in zip(regressions, _split(coefficients, plug_in), strict=True)
        for k, v in r.named(values).items()
    }
    return (
        seed,
        replace(draws, parameters={**draws.parameters, **named}),
        Diagnostics(problems=tuple(problems), mends=tuple(mends)),
    )


def pool(estimates: Array, covariances: Array) -> tuple[Array, Array]:
    """Rubin's rules: the mean, and the covariance W + (1 + 1/M) B."""
    centred = estimates - estimates.mean(axis=0)
    between = centred.T @ centred / (len(estimates) - 1)
    return estimates.mean(axis=0), covariances.mean(axis=0) + (1 + 1 / len(estimates)) * between


def _regressions(posterior: Posterior, parameters: Parameters, effects: Array) -> list[Regression]:
    kind = LogisticRegression if posterior.frozen.model.is_binary else CoxRegression
    result: list[Regression] = []
    for hazard in posterior.frozen.hazards:
        raw = CoxRegression(hazard, posterior.cohort, np.zeros(len(hazard.coefficients))).features(parameters, effects)
        result.append(kind(hazard, posterior.cohort, raw.mean(axis=(1, 2))))
    return result


def _at_nodes(stage_one: MixedFit, normal: Array, weights: Array | None, rng: np.random.Generator) -> Effects:
    """Effects at nodes drawn by their weights, or without weights at the modes, moved with each draw's coefficients."""
    quadrature = stage_one.quadrature
    shifts = (stage_one.root @ normal.T)[: len(quadrature.is_offset)]
    nodes, everyone = quadrature.nodes(quadrature.point)[..., 0], np.arange(len(quadrature.modes))[:, None]
    ladder = None if weights is None else (everyone + np.nan_to_num(weights).cumsum(axis=1).clip(0, 1)).ravel()

    def effects(parameters: Parameters, span: slice) -> Array:
        chosen = quadrature.modes[:, :, None]
        if ladder is not None:
            picks = np.searchsorted(ladder, everyone + rng.random((len(nodes), span.stop - span.start)))
            chosen = np.take_along_axis(nodes, (picks % nodes.shape[2])[:, None], axis=2)
        return (chosen - quadrature.offsets @ shifts[:, span])[:, :, None]

    return effects


def _joined(fits: Sequence[tuple[Array, Array, Array]]) -> tuple[Array, Array]:
    """Several causes' estimates as one vector for each column, with its covariance."""
    sizes = np.cumsum([0, *(fit[0].shape[1] for fit in fits)])
    covariances = np.zeros((len(fits[0][0]), sizes[-1], sizes[-1]))
    for fit, start, stop in zip(fits, sizes, sizes[1:], strict=False):
        covariances[:, start:stop, start:stop] = (fit[1] + fit[1].mT) / 2
    return np.hstack([fit[0] for fit in fits]), covariances


def _split(coefficients: Array, fits: Sequence[tuple[Array, Array, Array]]) -> list[Array]:
    return np.split(coefficients, np.cumsum([fit[0].shape[1] for fit in fits])[:-1], axis=1)
