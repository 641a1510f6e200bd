"""What comes of acting on every risk at or above a threshold, and how the risks of each outcome lie."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
import pandas as pd

from jmstan.assess.validation.window import OTHER_CAUSE, Window, Z
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError

Thresholds: TypeAlias = float | Iterable[float]
THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.5)
PERCENTILES = (5, 25, 50, 75, 95)


def read_thresholds(given: Thresholds) -> Array:
    try:
        thresholds = np.array(list(given) if isinstance(given, Iterable) else [given], float)
    except (TypeError, ValueError):
        thresholds = np.array([np.nan])
    if thresholds.ndim > 1 or not len(thresholds) or not ((thresholds >= 0) & (thresholds < 1)).all():
        raise InputError(f"thresholds must be risks from 0 to below 1, such as 0.2 for 20%, not {given!r:.60}.")
    return thresholds


def net_benefit(window: Window, risk: Array | None, thresholds: Array) -> pd.DataFrame:
    """Vickers et al.'s: the observed risk is estimated among those who would be treated."""
    names = ["net_benefit", "treat_all", "treat_none", "se", "lower", "upper", "gain", "gain_lower", "gain_upper"]
    table = np.full((len(thresholds), len(names)), np.nan)
    if risk is not None:
        overall, overall_influence = window.incidence(np.arange(len(risk)))
        for row, threshold in zip(table, thresholds, strict=True):
            value, influence = _net_benefit(window, risk >= threshold, threshold)
            everyone, error = (overall - threshold) / (1 - threshold), window.standard_error(influence)
            gain, margin = value - everyone, Z * window.standard_error(influence - overall_influence / (1 - threshold))
            row[:] = value, everyone, 0, error, value - Z * error, value + Z * error, gain, gain - margin, gain + margin
    return pd.DataFrame({"threshold": thresholds, **dict(zip(names, table.T, strict=True))})


def _net_benefit(window: Window, treated: Array, threshold: float) -> tuple[float, Array]:
    rows, share = np.flatnonzero(treated), treated.mean()
    if not len(rows):
        return 0.0, np.zeros(len(treated))
    if not window.is_followed(rows):
        return np.nan, np.full(len(treated), np.nan)
    observed, influence = window.incidence(rows)
    influence = (treated - share) / len(treated) * (observed - threshold) + share * influence
    return share * (observed - threshold) / (1 - threshold), influence / (1 - threshold)


def classification(window: Window, risk: Array | None, thresholds: Array) -> pd.DataFrame:
    names = [name + end for name in ("sensitivity", "specificity", "ppv", "npv") for end in ("", "_lower", "_upper")]
    table, case = np.full((len(thresholds), 1 + len(names)), np.nan), window.case
    if risk is not None:
        for row, threshold in zip(table, thresholds, strict=True):
            positive = risk >= threshold
            shares = (positive, case), (~positive, ~case), (case, positive), (~case, ~positive)
            row[:] = positive.mean(), *(x for share in shares for x in _proportion(window, *share))
    return pd.DataFrame({"threshold": thresholds, **dict(zip(["positive", *names], table.T, strict=True))})


def _proportion(window: Window, success: Array, given: Array) -> tuple[float, float, float]:
    """With Wilson's interval, at the number of subjects that would give its standard error."""
    value, influence = window.mean_given(success, given)
    if np.isnan(value):
        return value, value, value
    weights = window.censoring.weights * given
    if np.ptp(success[weights > 0].astype(int)):
        size = value * (1 - value) / window.standard_error(influence) ** 2
    else:
        weights = weights if window.subject is None else np.bincount(window.subject, weights)
        value, size = round(value), weights.sum() ** 2 / (weights @ weights)
    margin = Z * np.sqrt(value * (1 - value) * size + Z**2 / 4)
    lower, upper = np.clip((value * size + Z**2 / 2 + np.array([-margin, margin])) / (size + Z**2), 0, 1)
    return value, min(lower, value), max(upper, value)


def outcomes(window: Window) -> dict[str, Array]:
    """Who has each outcome that occurs. The weights let them stand for the censored."""
    masks = {
        "event": window.case,
        "competing event": window.within & (window.status == OTHER_CAUSE),
        "event-free": ~window.within,
    }
    return {name: mask for name, mask in masks.items() if mask.any()}


def risk_distribution(window: Window, risk: Array | None) -> pd.DataFrame:
    rows = []
    if risk is not None:
        for name, mask in outcomes(window).items():
            (mean, influence), weights = window.mean_given(risk, mask), window.censoring.weights[mask]
            margin = Z * window.standard_error(influence) if mask.sum() > 1 else np.nan
            quantiles = np.percentile(risk[mask], PERCENTILES, weights=weights, method="inverted_cdf")
            bounds = np.clip([mean - margin, mean + margin], 0, 1)
            rows.append((name, mask.sum(), weights.sum() / len(risk), mean, *bounds, *quantiles))
    names = ["outcome", "subjects", "share", "mean", "lower", "upper", *(f"q{level}" for level in PERCENTILES)]
    return pd.DataFrame(rows, columns=names)
