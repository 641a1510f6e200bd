"""How well risks agree with what happened: overall, by group of risk, as a slope and as a smooth curve."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import optimize, special

from jmstan.assess.validation.cox_regression import CoxFit, FineGray, NotEstimableError, PartialLikelihood, whitening
from jmstan.assess.validation.window import OTHER_CAUSE, Window, Z
from jmstan.support.arrays import Array

# A value, and each subject's influence on it.
Estimate = tuple[float, Array]
# A risk of 0 or 1 has no link, and counts as this far from it.
NEAREST = 1e-12
# Wide enough to move no estimate in its fourth decimal.
PRIOR_SD = 100.0
KNOTS = (0.1, 0.5, 0.9)
EVENTS_FOR_A_BEND = 10
# The error at a quantile is taken to move as those within this share of ranks around it do.
NEIGHBOURS = 0.05
SEPARATED = "the risks separate the events perfectly"


def observed_expected(window: Window, risk: Array) -> Estimate:
    observed, terms = window.mean(window.case)
    expected = risk.mean() or np.nan
    ratio = observed / expected
    return ratio, (window.censoring.influence(terms) - ratio * (risk - expected) / len(risk)) / expected


def decile_slope(window: Window, risk: Array, count: int = 10) -> float:
    groups = _groups(risk, count)
    observed = [window.censoring.mean_among(rows, window.case) for rows in groups]
    return float(_leverage(np.array([risk[rows].mean() for rows in groups])) @ observed)


def by_group(window: Window, risk: Array, count: int) -> tuple[pd.DataFrame, Estimate]:
    """Observed against predicted risk by group of risk, and the least-squares slope through those points."""
    groups = _groups(risk, count)
    observed, influences = zip(*map(window.incidence, groups), strict=True)
    predicted = np.array([risk[rows].mean() for rows in groups])
    errors = list(map(window.standard_error, influences))
    table = pd.DataFrame({"subjects": map(len, groups), "predicted": predicted, "observed": observed, "se": errors})
    return table, (float(_leverage(predicted) @ observed), _leverage(predicted) @ np.array(influences))


def cloglog(risk: Array) -> Array:
    return np.log(-np.log1p(-np.clip(risk, NEAREST, 1 - NEAREST)))


def slope(window: Window, risk: Array) -> tuple[Estimate, float]:
    """With its standard error: the regression's own where that holds, as journals have it."""
    x = _link(window, risk)
    fit = _regress(window, ((x - x.mean()) / x.std())[:, None])
    value, influence = fit.estimate[1] / x.std(), fit.influence[:, 1] / x.std()
    error = window.standard_error(influence) if fit.covariance is None else np.sqrt(fit.covariance[-1, -1]) / x.std()
    return (float(value), influence), float(error)


def smooth_curve(window: Window, risk: Array) -> tuple[pd.DataFrame, dict[str, Estimate]]:
    """The observed risk as a restricted cubic spline of the predicted one, and ICI, E50 and E90 (Austin et al.)."""
    features = _spline(_link(window, risk), window.case.sum() >= EVENTS_FOR_A_BEND)
    fit, design = _regress(window, features), np.column_stack([np.ones(len(risk)), features])
    linear = design @ fit.estimate
    observed = _inverse_link(window, linear)
    rate = observed * (1 - observed) if _is_binary(window) else np.exp(linear - np.exp(np.minimum(linear, 50)))
    error, gradient = abs(observed - risk), design * (np.sign(observed - risk) * rate)[:, None]
    measures = {
        "ici": (float(error.mean()), fit.influence @ gradient.mean(axis=0) + (error - error.mean()) / len(risk))
    }
    for name, level in {"e50": 0.5, "e90": 0.9}.items():
        low, high = np.quantile(error, [level - NEIGHBOURS, level + NEIGHBOURS], method="nearest")
        value, sparsity = float(np.quantile(error, level)), (high - low) / (2 * NEIGHBOURS)
        sampling = (level - (error <= value)) * sparsity / len(risk)
        measures[name] = value, fit.influence @ gradient[(low <= error) & (error <= high)].mean(axis=0) + sampling

    # The curve is given at subjects' own risks: each percentile, and evenly between the extremes.
    order = np.argsort(risk)
    marks = np.r_[np.quantile(risk, np.linspace(0, 1, 101)), np.linspace(risk.min(), risk.max(), 101)]
    shown = order[np.unique(np.searchsorted(risk[order], marks))]
    margin = Z * np.array([window.standard_error(fit.influence @ row) for row in design[shown]])
    lower, upper = (_inverse_link(window, linear[shown] + side * margin) for side in (-1, 1))
    return pd.DataFrame(
        {"predicted": risk[shown], "observed": observed[shown], "lower": lower, "upper": upper}
    ), measures


def _groups(risk: Array, count: int) -> list[Array]:
    edges = np.unique(np.quantile(risk, np.arange(1, count) / count))
    group = np.searchsorted(edges, risk).astype(np.uint8)
    parts = np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group)))
    return [rows for rows in parts if len(rows)]


def _leverage(predicted: Array) -> Array:
    centred = predicted - predicted.mean()
    return centred / (centred @ centred) if len(predicted) > 1 else centred * np.nan


def _is_binary(window: Window) -> bool:
    """If all within the window leave at one time, the outcome is a plain yes or no."""
    return not np.ptp(window.ranked[1][window.within])


def _link(window: Window, risk: Array) -> Array:
    x = special.logit(np.clip(risk, NEAREST, 1 - NEAREST)) if _is_binary(window) else cloglog(risk)
    if np.ptp(x) < 1e-9:
        raise NotEstimableError("the risks are all the same")
    return x


def _inverse_link(window: Window, linear: Array) -> Array:
    return special.expit(linear) if _is_binary(window) else -np.expm1(-np.exp(np.minimum(linear, 50)))


def _spline(x: Array, bends: bool) -> Array:
    """Harrell's restricted cubic spline with three knots, whitened."""
    knots, columns = np.quantile(x, KNOTS), [x]
    if not np.diff(knots).all():
        knots = np.quantile(np.unique(x), KNOTS)
    if bends:
        first, middle, last = np.maximum(x - knots[:, None], 0) ** 3
        width, rest = knots[2] - knots[0], knots[2] - knots[1]
        columns.append((first - (middle * width - last * (width - rest)) / rest) / width**2)
    centred = np.column_stack(columns) - np.mean(columns, axis=1)
    return centred @ whitening(centred)


@dataclass(frozen=True)
class _Regression:
    """The link of the risk by the window's end is the first coefficient, plus the others times the features."""

    estimate: Array
    influence: Array  # (subjects, coefficients)
    covariance: Array | None  # from the information, if that holds; it ends with the features' coefficients


def _regress(window: Window, features: Array) -> _Regression:
    competing = window.within & (window.status == OTHER_CAUSE)
    weights = 1.0 if window.weighting is None else window.weighting.weights
    if _is_binary(window):
        estimate, influence, covariance = _logistic(features, window.case, weights)
    else:
        place, zeros = window.ranked[1], np.zeros(len(features))
        if window.weighting is None:
            uncensored = 1 / np.where(window.censored, 1, window.censoring.weights)
        else:
            # Those with known outcomes stand for everyone, so among them nobody is censored.
            uncensored = np.ones(len(features))
        rows = features, zeros, zeros - 1, place, window.case, weights, PRIOR_SD
        cox = (
            FineGray(*rows, competing=competing, uncensored=uncensored) if competing.any() else PartialLikelihood(*rows)
        )
        try:
            fit = CoxFit(cox, cox.maximise())
        except NotEstimableError:
            raise NotEstimableError(SEPARATED) from None
        estimate, covariance = np.r_[np.log(fit.jumps.sum()), fit.estimate], fit.covariance
        influence = np.column_stack([fit.hazard_influence(1.0) / fit.jumps.sum(), fit.influence])
    if window.weighting is not None:
        influence = np.column_stack([window.weighting.influence(terms) for terms in influence.T])
    is_plain = window.weighting is None and window.subject is None and not competing.any()
    return _Regression(estimate, influence, covariance if is_plain else None)


def _logistic(features: Array, case: Array, weights: Array | float) -> tuple[Array, Array, Array]:
    design = np.column_stack([np.ones(len(features)), features])

    def loss(estimate: Array) -> tuple[float, Array]:
        linear, prior = design @ estimate, estimate / PRIOR_SD**2
        value = np.sum(weights * (np.logaddexp(0, linear) - case * linear)) + prior @ estimate / 2
        return value, (weights * (special.expit(linear) - case)) @ design + prior

    def information(estimate: Array) -> Array:
        fitted = special.expit(design @ estimate)
        return (design.T * weights * fitted * (1 - fitted)) @ design + np.eye(len(estimate)) / PRIOR_SD**2

    estimate = optimize.minimize(loss, np.zeros(design.shape[1]), method="trust-exact", jac=True, hess=information).x
    linear, covariance = design @ estimate, np.linalg.inv(information(estimate))
    if linear[case].min() >= linear[~case].max():
        raise NotEstimableError(SEPARATED)
    return estimate, (design.T * weights * (case - special.expit(linear))).T @ covariance, covariance
