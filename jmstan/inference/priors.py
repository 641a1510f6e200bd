"""The parameters' priors: the defaults, with the user's preset and overrides applied."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import isfinite

import numpy as np

from jmstan.components.effects import EffectsDistribution
from jmstan.components.parameter import Parameter, positive
from jmstan.components.priors import Prior, parse_prior, parse_priors
from jmstan.data.cohort import Cohort
from jmstan.model.frozen import FrozenModel
from jmstan.model.hazard import Hazard
from jmstan.model.table import GammaProcess, ParameterTable, centring_matrix
from jmstan.support.errors import InputError, check_names

CONFIDENCE = 0.001
PRESETS = {
    "default": {},
    "asar": {
        "intercept": "cauchy(0, 20)",
        **dict.fromkeys(["coefficient", "log_rate", "piece", "sigma", "sd", "drift"], "cauchy(0, 5)"),
        "shape": "log ~ cauchy(0, 5)",
        "df": "uniform(2, 100)",
    },
    "murawska": {
        **dict.fromkeys(["intercept", "coefficient"], "normal(0, 100)"),
        "sigma": "square ~ inv_gamma(0.001, 0.001)",
        "log_rate": "exp ~ gamma(0.001, 0.001)",
        "piece": "gamma_process(0.001, 0.1)",
        "increments": "gamma_process(0.001, 0.1)",
    },
}


def build_table(frozen: FrozenModel, cohort: Cohort, defaults: Sequence[Parameter]) -> ParameterTable:
    preset, overrides = parse_priors(frozen.model.priors)
    by_role = {role: parse_prior(text) for role, text in PRESETS[preset].items()}
    distribution, cox = frozen.effects, [hazard for hazard in frozen.hazards if hazard.baseline.has_jumps]
    open_rows = [row for row in defaults if not row.fixed and row.role not in ("spline", "centre")]
    valid = [name for row in open_rows for name in _aliases(row)] + [f"{hazard.prefix}.increments" for hazard in cox]
    check_names("prior name", overrides, dict.fromkeys([*valid, "covariance", "associations", "preset"]))

    chosen = {row.name: next((overrides[a] for a in _aliases(row) if a in overrides), None) for row in open_rows}
    wishart = _wishart(
        overrides, preset, distribution, any(chosen[name] for name in (*distribution.sd_names, *distribution.pairs))
    )
    centres = centring_matrix(defaults) @ [row.start for row in defaults]
    rows = {}
    for row, centre in zip(defaults, centres, strict=True):
        prior = (chosen[row.name] or by_role.get(row.role)) if row.name in chosen else None
        default = row.prior or Prior("normal", (float(centre), 2.5 * row.unit))
        rows[row.name] = replace(row, prior=default) if prior is None else _with_prior(row, prior)
    for hazard in frozen.hazards if "associations" in overrides else ():
        free = [name for name in hazard.association_coefficients if not chosen[name]]
        rows = _with_ridge(
            rows, free, hazard, overrides["associations"], (cohort.follow_up.cause == hazard.number).sum()
        )
    described = {name: _describe(row) for name, row in rows.items() if not row.fixed and row.role != "centre"}
    _set_covariance_priors(rows, described, distribution, wishart, chosen)

    processes = {}
    for hazard in cox:
        name = f"{hazard.prefix}.increments"
        prior = overrides.get(name, by_role.get("increments"))
        processes[hazard.prefix] = _gamma_process(hazard, cohort, name, prior)
        described[name] = str(prior or f"gamma process around the crude rate, confidence {CONFIDENCE}, centred")
        for (offset,) in hazard.baseline_names if prior else ():
            rows[offset] = replace(rows[offset], centring={}, start=0.0)
    return ParameterTable(
        tuple(sorted(rows.values(), key=lambda row: row.fixed)), distribution, wishart, processes, described
    )


def _with_ridge(
    rows: dict[str, Parameter], names: list[str], hazard: Hazard, prior: Prior, events: int
) -> dict[str, Parameter]:
    """The named coefficients, each per SD of its association, share a normal prior whose scale is estimated."""
    if prior.family != "ridge":
        raise InputError(f"associations takes ridge(scale), not {prior}. Give other priors by a coefficient's name.")
    if len(names) < 2:
        raise InputError(f"{prior} needs two or more associations in the formula of {hazard.cause.name}.")
    scale = positive(f"{hazard.cause.name}.shrinkage", "smoothing", 0.3, Prior("normal", (0.0, *prior.arguments)))
    result = {}
    for name, row in rows.items():
        if name in names:
            result[scale.name], centring = scale, {key: weight / row.unit for key, weight in row.centring.items()}
            row = replace(
                row, centring=centring, unit=1.0, shrunk_by=scale.name, information=events / 2, prior_is_centred=True
            )
        result[name] = row
    return result


def with_own_priors(frozen: FrozenModel, rows: Sequence[Parameter]) -> set[str]:
    """The parameters that the user gave a prior, by name or group, and the centres' effects. Presets don't count."""
    names = set(parse_priors(frozen.model.priors)[1])
    names |= {"sd", "cor"} if "covariance" in names else set()
    return {row.name for row in rows if row.role == "centre" or names.intersection(_aliases(row))}


def _aliases(row: Parameter) -> list[str]:
    """Its own name, then the name of its group."""
    group = {"sd": "sd", "correlation": "cor"}.get(
        row.role, row.name.partition("[")[0] if row.name[-1] == "]" else row.name
    )
    return [row.name, group]


def _describe(row: Parameter) -> str:
    if row.shrunk_by:
        return f"{'curvature penalty' if row.role == 'spline' else 'normal per SD,'} with scale {row.shrunk_by}"
    is_cut = row.prior and row.role != "correlation" and (row.lower, row.upper) != row.prior.support
    is_centred = row.prior_is_centred and len(row.centring) > 1
    return f"{row.prior}{f' on ({row.lower:g}, {row.upper:g})' if is_cut else ''}{', centred' * is_centred}"


def _with_prior(row: Parameter, prior: Prior) -> Parameter:
    if prior.family == "gamma_process" and row.role == "piece":
        confidence, increment = prior.arguments
        prior = Prior("gamma", (confidence * increment, confidence * row.exposure), "exp")
    if prior.family in ("gamma_process", "inv_wishart", "ridge") or (
        prior.family == "lkj" and row.role != "correlation"
    ):
        raise InputError(f"The prior {prior} does not apply to {row.name}.")
    natural = (1.0, np.inf) if row.role == "df" and prior.family == "uniform" else (row.lower, row.upper)
    if row.role == "range" and prior.family == "uniform":
        natural = (max(prior.support[0], 0.0) or row.lower, np.inf)
    lower, upper = max(natural[0], prior.support[0]), min(natural[1], prior.support[1])
    if lower >= upper:
        raise InputError(f"The prior {prior} allows no value that {row.name} can take.")
    if isfinite(lower) and not isfinite(row.lower):
        row = replace(row, centring={}, unit=1.0)
    # Bounds hold for the centred parameter, such as a gap between cut points, so then the prior describes that too.
    return replace(row, prior=prior, lower=lower, upper=upper, prior_is_centred=isfinite(lower) and bool(row.centring))


def _wishart(
    overrides: Mapping[str, Prior], preset: str, distribution: EffectsDistribution, has_own_priors: bool
) -> Prior | None:
    largest = max(map(distribution.blocks.count, distribution.blocks))
    if "covariance" not in overrides:
        return Prior("inv_wishart", (float(largest), 1.0)) if preset == "murawska" and not has_own_priors else None
    prior = overrides["covariance"]
    if prior.family != "inv_wishart" or prior.arguments[0] <= largest - 1 or has_own_priors:
        raise InputError(
            f"covariance takes inv_wishart(df, scale) with df above {largest - 1}, in place of priors on SDs and "
            "correlations."
        )
    return prior


def _set_covariance_priors(
    rows: dict[str, Parameter],
    described: dict[str, str],
    distribution: EffectsDistribution,
    wishart: Prior | None,
    chosen: Mapping[str, Prior | None],
) -> None:
    """LKJ is a product of betas on the partial correlations; an inverse Wishart is that times powers of SDs."""
    for name, (_, column) in distribution.pairs.items():
        block = distribution.blocks[column]
        size, earlier = distribution.blocks.count(block), distribution.blocks[:column].count(block)
        given = {chosen[other] for other, (_, at) in distribution.pairs.items() if distribution.blocks[at] == block} - {
            None
        }
        prior = next(iter(given), None) or Prior("lkj", (2.0,))
        if len(given) > 1 or (prior.family != "lkj" and size > 2):
            raise InputError('The correlations of three or more effects share one prior: priors={"cor": "lkj(2)"}.')
        if prior.family == "lkj":
            shape = 1 - (wishart.arguments[0] + size + 1) / 2 if wishart else prior.arguments[0]
            rows[name] = replace(rows[name], prior=Prior("symmetric_beta", (shape + (size - 2 - earlier) / 2,)))
            described[name] = str(prior)
    if wishart:
        for name in distribution.sd_names:
            rows[name] = replace(rows[name], prior=Prior("gamma", (-wishart.arguments[0], 0.0)))
        described.update(dict.fromkeys([*distribution.sd_names, *distribution.pairs], f"covariance ~ {wishart}"))


def _gamma_process(hazard: Hazard, cohort: Cohort, name: str, prior: Prior | None) -> GammaProcess:
    jumps = hazard.baseline.jumps
    if prior is None:
        gaps = np.where(np.diff(jumps.real, prepend=-1) == 0, np.diff(jumps.imag, prepend=0), jumps.imag)
        return GammaProcess(CONFIDENCE * np.exp(hazard.outcomes(cohort).log_rate) * gaps, CONFIDENCE)
    if prior.family != "gamma_process":
        raise InputError(f"{name} takes gamma_process(confidence, increment), not {prior}.")
    confidence, increment = prior.arguments
    return GammaProcess(np.full(len(jumps), confidence * increment), confidence)
