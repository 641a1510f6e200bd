"""Residuals of the markers and of the events."""

import numpy as np
import pandas as pd
from scipy import linalg, special

from jmstan.assess.checks.completion import hazard_used
from jmstan.assess.checks.subjects import posterior_mean, visit_rows
from jmstan.inference.result import Result
from jmstan.model.drift import Drift
from jmstan.model.hazard import HazardAt
from jmstan.model.likelihood import Likelihood, MarkerTerm
from jmstan.support.arrays import Array, Parameters, average_draws
from jmstan.support.errors import check_names

KINDS = ("subject", "marginal", "martingale", "cox-snell")


def residuals(fit: Result, kind: str) -> pd.DataFrame:
    check_names("kind of residual", [kind], KINDS)
    cohort, parameters = fit.training(), average_draws(fit.draws.flat)
    if kind in KINDS[2:]:
        return cohort.in_order(_event_residuals(fit, kind, parameters))
    effects, tables = fit.draws.with_effects()[1].mean(axis=(2, 3), dtype=float), []
    for number, marker in enumerate(Likelihood.of_markers(fit.frozen, cohort).markers):
        mean = marker.signal.linearise(parameters, effects * (kind == "subject"))[0]
        fitted, scale = marker.family.moments(marker.data, mean, marker.given(parameters, effects))
        residual = np.where(marker.data.censoring == 0, marker.data.response - fitted, np.nan)
        standardised = residual / scale
        if kind == "marginal":
            covariance = fit.frozen.effects.covariance(parameters)[0][marker.signal.effects, marker.signal.effects]
            drift = fit.frozen.trajectories[number].drift
            standardised = _innovations(marker, drift, parameters, effects, covariance) + 0 * residual
        tables.append(visit_rows(fit, number).assign(fitted=fitted, residual=residual, standardised=standardised))
    return cohort.in_order(pd.concat(tables))


def _innovations(
    marker: MarkerTerm, drift: Drift | None, parameters: Parameters, effects: Array, covariance: Array
) -> Array:
    """Marginal residuals times the inverse Cholesky factor of their covariance, one visit at a time.

    Under the Gaussian model they are independent and standard normal. Other markers are linearised first.
    """
    subject, parameters = marker.data.subject, marker.given(parameters, effects)
    mean, _, slopes = marker.signal.linearise(parameters, effects)
    residual, weight = marker.family.working(marker.data, mean, parameters)
    if marker.family.is_additive:
        weight = np.where(marker.data.censoring == 0, marker.family.get("sigma", parameters) ** -2.0, weight)
    residual = residual + (slopes * effects[subject, marker.signal.effects]).sum(axis=1)
    if drift:
        path = drift.value(subject, marker.time)
        residual, slopes = residual + path.evaluate(effects), np.hstack([slopes, path.loadings.toarray()])
        covariance = linalg.block_diag(covariance, np.linalg.inv(drift.precision(parameters)[0]))
    if marker.transient:
        # Each row loses only what earlier ones foretell of its error, so the innovations stay as they are.
        columns = np.column_stack([residual, slopes])[..., None]
        whitened = marker.transient.whiten(subject, marker.time, columns, parameters)[0][..., 0]
        residual, slopes = whitened[:, 0], whitened[:, 1:]
    centre, spread = np.zeros((len(effects), len(covariance))), np.tile(covariance, (len(effects), 1, 1))
    result = np.empty(len(subject))
    for rows in (
        pd.Series(subject).groupby(np.arange(len(subject)) - np.searchsorted(subject, subject)).indices.values()
    ):
        who, slope = subject[rows], slopes[rows]
        gain = np.einsum("nij,nj->ni", spread[who], slope)
        variance = (gain * slope).sum(axis=1) + 1 / weight[rows]
        surprise = residual[rows] - (slope * centre[who]).sum(axis=1)
        result[rows] = surprise / np.sqrt(variance)
        centre[who] += gain * (surprise / variance)[:, None]
        spread[who] -= gain[:, :, None] * gain[:, None, :] / variance[:, None, None]
    return result


def _event_residuals(fit: Result, kind: str, guide: Parameters) -> pd.DataFrame:
    cohort, tables = fit.training(), []
    for hazard in fit.frozen.hazards:
        exposure = hazard.over(cohort, hazard.outcomes(cohort).periods, fit.diagnostics.nodes + 2, guide)
        event = (cohort.follow_up.status == hazard.number).astype(int)
        residual = (_binary_residual if hazard.cause.is_binary else _timed_residual)(fit, kind, exposure, event)
        if len(hidden := hazard.outcomes(cohort).hidden):
            residual += _hidden_part(fit, kind, hazard.over(cohort, hidden, fit.diagnostics.nodes + 2, guide))
        labels = {"cause": hazard.cause.name} if fit.model.names_causes else {}
        columns = {"time": cohort.follow_up.exit, "event": event, "residual": residual}
        tables.append(pd.DataFrame({"id": cohort.ids, **labels, **columns}))
    return pd.concat(tables)


def _timed_residual(fit: Result, kind: str, exposure: HazardAt, event: Array) -> Array:
    """The hazard counts only while at risk, so under delayed entry too its integral is a censored unit exponential."""
    cumulative = posterior_mean(fit, len(exposure.points), exposure.cumulative)[:, 0]
    return event - cumulative if kind == "martingale" else cumulative


def _hidden_part(fit: Result, kind: str, within: HazardAt) -> Array:
    """The hazard that an event used up within its interval: expected for a martingale residual, and else randomised."""
    levels = np.random.default_rng(fit.options.seed).random((len(fit.training()), 1, 1, 1))

    def used(parameters: Parameters, effects: Array) -> Array:
        whole = within.cumulative(parameters, effects)
        return 1 / special.exprel(whole) - 1 if kind == "martingale" else hazard_used(whole, levels)

    return posterior_mean(fit, len(within.points), used)[:, 0]


def _binary_residual(fit: Result, kind: str, exposure: HazardAt, event: Array) -> Array:
    """An event uses up an unknown part of its single chance. Its Cox-Snell residual is randomised over that part."""
    chance = posterior_mean(fit, len(exposure.points), lambda *draws: -np.expm1(-exposure.cumulative(*draws)))[:, 0]
    used = np.where(event, np.random.default_rng(fit.options.seed).random(len(event)), 1)
    return event - chance if kind == "martingale" else -np.log1p(-used * chance)
