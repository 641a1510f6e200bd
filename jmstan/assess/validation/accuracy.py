"""Discrimination, overall accuracy and calibration of any vector of risks, under censoring and competing risks."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from jmstan.assess.validation import calibration, decisions
from jmstan.assess.validation.censoring import CoxWeights, Periods, SubjectWeights, as_features
from jmstan.assess.validation.cox_regression import NotEstimableError
from jmstan.assess.validation.decisions import THRESHOLDS, Thresholds, read_thresholds
from jmstan.assess.validation.product_limit import agree
from jmstan.assess.validation.window import CAUSE, OTHER_CAUSE, Window, Z
from jmstan.support.arrays import Array, at_most
from jmstan.support.errors import InputError, check_count, listing, lists_arguments

MEASURES = ("auc", "brier", "r2", "observed_expected", "calibration_slope", "decile_slope", "ici", "e50", "e90")
_PROPORTIONS = ["auc", "brier", "ici", "e50", "e90"]


@dataclass(frozen=True, eq=False, repr=False)
class Accuracy:
    """The measures are NaN where `reason` says that none is estimable, or `remark` that some are not.

    calibration: observed against predicted risk by decile. calibration_curve: the same as a smooth curve.
    """

    window: Window
    reason: str = ""
    remark: str = ""
    risk: Array | None = None
    auc: float = np.nan
    auc_se: float = np.nan
    brier: float = np.nan
    brier_se: float = np.nan
    brier_null: float = np.nan
    r2: float = np.nan
    r2_se: float = np.nan
    observed_expected: float = np.nan
    observed_expected_se: float = np.nan
    calibration_slope: float = np.nan
    calibration_slope_se: float = np.nan
    decile_slope: float = np.nan
    decile_slope_se: float = np.nan
    ici: float = np.nan
    ici_se: float = np.nan
    e50: float = np.nan
    e50_se: float = np.nan
    e90: float = np.nan
    e90_se: float = np.nan
    calibration: pd.DataFrame = field(default_factory=pd.DataFrame)
    calibration_curve: pd.DataFrame = field(default_factory=pd.DataFrame)
    roc: pd.DataFrame = field(default_factory=pd.DataFrame)
    influence: dict[str, Array] = field(default_factory=dict)

    @property
    def frequencies(self) -> pd.Series:
        """At risk, events, competing events, censored and survivors."""
        return pd.Series(self.window.counts)

    def summary(self) -> pd.DataFrame:
        """Each measure with its standard error and 95% interval, which for observed/expected is on the log scale."""
        table = _intervals({name: (getattr(self, name), getattr(self, f"{name}_se")) for name in MEASURES})
        bounds, spread = ["lower", "upper"], np.exp(Z * self.observed_expected_se / self.observed_expected)
        table.loc[_PROPORTIONS, bounds] = table.loc[_PROPORTIONS, bounds].clip(0, 1)
        table.loc["observed_expected", bounds] = self.observed_expected / spread, self.observed_expected * spread
        return table

    def net_benefit(self, thresholds: Thresholds = THRESHOLDS) -> pd.DataFrame:
        """Of treating those with a risk at or above each threshold. `gain` is its lead over treating all."""
        return decisions.net_benefit(self.window, self.risk, read_thresholds(thresholds))

    def classification(self, thresholds: Thresholds = THRESHOLDS) -> pd.DataFrame:
        """The share at or above each threshold, and sensitivity, specificity, ppv and npv with 95% intervals."""
        return decisions.classification(self.window, self.risk, read_thresholds(thresholds))

    def risk_distribution(self) -> pd.DataFrame:
        """By outcome: its share, and the mean risk with its 95% interval and percentiles, allowing for censoring."""
        return decisions.risk_distribution(self.window, self.risk)

    def difference(self, other: Accuracy) -> pd.DataFrame:
        """This model's measures minus another's on the same subjects, with paired standard errors."""
        mine, theirs = self.window, other.window
        if not (
            np.array_equal(mine.status, theirs.status)
            and agree(np.r_[mine.time, mine.end], np.r_[theirs.time, theirs.end])
        ):
            raise InputError("A paired difference needs the same subjects in the same order, landmark and horizon.")
        both = self.influence.keys() & other.influence.keys()
        errors = {name: mine.standard_error(self.influence[name] - other.influence[name]) for name in both}
        return _intervals(
            {name: (getattr(self, name) - getattr(other, name), errors.get(name, np.nan)) for name in MEASURES}
        )

    def __repr__(self) -> str:
        counts = ", ".join(f"{name.replace('_', ' ')} {count}" for name, count in self.window.counts.items())
        return f"{counts}\n{self.reason or self.summary().round(4)}\n{self.remark}".strip()


def score(window: Window, risk: Array, groups: int = 10) -> Accuracy:
    if reason := window.obstacle:
        return Accuracy(window, reason)
    values: dict[str, Any] = {"roc": window.roc(risk), "brier_null": window.null_brier[0]}
    found = {"observed_expected": calibration.observed_expected(window, risk)}
    for name in ("auc", "brier", "r2"):
        value, terms = getattr(window, name)(risk)
        found[name] = value, window.censoring.influence(terms)
    values["calibration"], found["decile_slope"] = calibration.by_group(window, risk, groups)
    try:
        found["calibration_slope"], values["calibration_slope_se"] = calibration.slope(window, risk)
        values["calibration_curve"], errors = calibration.smooth_curve(window, risk)
        found |= errors
    except NotEstimableError as error:
        values["remark"] = f"no calibration regression: {error}"
    for name, (value, influence) in found.items():
        values = {name: value, f"{name}_se": window.standard_error(influence)} | values
    return Accuracy(window, risk=risk, influence={name: pair[1] for name, pair in found.items()}, **values)


@lists_arguments
def accuracy(
    risk: Any,
    time: Any,
    status: Any,
    landmark: Any,
    horizon: float,
    *,
    cause: Any = None,
    censored: Any = 0,
    groups: int = 10,
    entry: Any = None,
    censoring: Any = None,
    weights: Any = None,
) -> Accuracy:
    """Score the risks of an event in (landmark, landmark + horizon], among subjects with time > landmark.

    status: 0 for censored and 1 for the event; any other number is a competing event. For another coding give
        `cause` and `censored`.
    landmark: one time, or a vector with each subject's own.
    groups: how many quantile groups of risk the calibration uses.
    entry: under delayed entry, each subject's. Those who enter after the landmark are not at risk.
    censoring: a vector or table of what leaving may depend on, known at the landmark, for weights from a Cox model.
        By default leaving is taken to be unrelated to the risk and the outcome, and the weights are Kaplan-Meier's.
    weights: instead, your own: one over each subject's chance of staying until its event or the window's end.
    """
    check_count("groups", groups, 2, 100)
    if censoring is not None and weights is not None:
        raise InputError("Give censoring or weights, not both.")
    named = {"risk": risk, "time": time, "status": status, "entry": entry, "censoring": censoring, "weights": weights}
    _check_aligned(named | {"landmark": landmark if np.ndim(landmark) else None})
    try:
        risk, time, landmark = (np.asarray(x, float) for x in (risk, time, landmark))
        entry, weights = (x if x is None else np.asarray(x, float) for x in (entry, weights))
        status, horizon = pd.Series(np.asarray(status)), float(horizon)
    except (TypeError, ValueError):
        raise InputError("risk, time, landmark, entry and weights must be numbers, and horizon a single one.") from None
    if not (np.isfinite(landmark).all() and 0 < horizon < np.inf):
        raise InputError("landmark must be finite and horizon positive.")
    if entry is not None and np.isnan(entry).any():
        raise InputError(f"entry is missing at positions {listing(np.flatnonzero(np.isnan(entry)))}.")
    if (unknown := np.isnan(time) | status.isna()).any():
        raise InputError(f"time or status is missing at positions {listing(np.flatnonzero(unknown))}.")
    at_risk = ~at_most(time, landmark) & (entry is None or at_most(entry, landmark))
    if (missing := at_risk & np.isnan(risk)).any():
        raise InputError(
            f"risk is missing for {missing.sum():,} of the {at_risk.sum():,} subjects at risk, at positions "
            f"{listing(np.flatnonzero(missing))}. The flag column of predict says why. Correct their data, or leave "
            "them out of risk, time and status alike (and of any model to compare with), as Fit.evaluate does."
        )
    if (wrong := at_risk & ~((risk >= 0) & (risk <= 1))).any():
        raise InputError(
            f"risk must be from 0 to 1, but is {listing(risk[wrong])} at positions {listing(np.flatnonzero(wrong))}."
        )
    start = landmark[at_risk] if landmark.ndim else float(landmark)
    window = Window.after(start, horizon, time[at_risk], _codes(status, cause, censored)[at_risk])
    if weights is not None:
        window = replace(window, weighting=SubjectWeights.given(weights[at_risk], window.censored))
    elif censoring is not None and not window.obstacle:
        periods = Periods(np.arange(at_risk.sum()), np.zeros(at_risk.sum()), _features(censoring, at_risk))
        window = replace(window, weighting=CoxWeights.of(window.ranked, window.censored, periods, always=True))
    return score(window, risk[at_risk], groups)


def _check_aligned(vectors: dict[str, Any]) -> None:
    given = {name: x for name, x in vectors.items() if x is not None or name in ("risk", "time", "status")}
    indexes = [x.index for x in given.values() if isinstance(x, pd.Series | pd.DataFrame)]
    if any(not a.equals(b) and len(a) == len(b) and a.isin(b).all() for a in indexes for b in indexes):
        raise InputError(f"{listing(given, 7)} have the same labels in different orders. Align them first.")
    shapes = [np.shape(x)[:1] if name == "censoring" else np.shape(x) for name, x in given.items()]
    if len(set(shapes)) > 1 or len(shapes[0]) != 1:
        raise InputError(f"{listing(given, 7)} must be vectors of one length, not {', '.join(map(str, shapes))}.")


def _features(censoring: Any, at_risk: Array) -> Array:
    table = pd.DataFrame(censoring).iloc[at_risk].infer_objects()
    features = np.column_stack(
        [x for _, column in table.items() for x in as_features(column)] or [np.empty(len(table))]
    )
    if table.isna().any(axis=None) or not table.shape[1] or np.isinf(features).any():
        raise InputError("censoring must have a finite value in every column for each subject at risk.")
    return features


def _codes(status: pd.Series, cause: Any, censored: Any) -> Array:
    is_text, levels = not pd.api.types.is_numeric_dtype(status.infer_objects()), set(status)
    if is_text and not ({cause, censored} <= levels or (censored is None and cause in levels)):
        raise InputError(
            f"status holds {listing(map(repr, sorted(levels, key=str)))}. Name the event with cause= and the censored "
            "with censored= (None if nobody is)."
        )
    if cause is None and censored not in levels and levels - {1}:
        raise InputError(
            f"status holds {listing(sorted(levels))} and no {censored}. If 1 means censored, as it can in R, give "
            "cause=2, censored=1; otherwise confirm with cause=1."
        )
    if is_text and len({str(level).strip().casefold() for level in levels}) < len(levels):
        raise InputError(f"status holds {listing(map(repr, sorted(levels, key=str)))}. Use one spelling for each.")
    return np.where(status == (1 if cause is None else cause), CAUSE, np.where(status == censored, 0, OTHER_CAUSE))


def _intervals(rows: dict[str, tuple[float, float]]) -> pd.DataFrame:
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["estimate", "se"])
    return table.assign(lower=table.estimate - Z * table.se, upper=table.estimate + Z * table.se)
