"""Discrimination, overall accuracy and calibration of any vector of risks, under censoring and competing risks."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from jmstan.assess.validation.product_limit import agree
from jmstan.assess.validation.window import CAUSE, OTHER_CAUSE, Window
from jmstan.support.arrays import Array, at_most
from jmstan.support.errors import InputError, check_count, listing, lists_arguments

MEASURES = ("auc", "brier", "r2", "calibration_slope")
Z = 1.959964


@dataclass(frozen=True, eq=False, repr=False)
class Accuracy:
    """The measures are NaN where `reason` says that they are not estimable."""

    window: Window
    reason: str = ""
    auc: float = np.nan
    auc_se: float = np.nan
    brier: float = np.nan
    brier_se: float = np.nan
    brier_null: float = np.nan
    r2: float = np.nan
    r2_se: float = np.nan
    calibration_slope: float = np.nan
    calibration_slope_se: float = np.nan
    calibration: pd.DataFrame = field(default_factory=pd.DataFrame)
    roc: pd.DataFrame = field(default_factory=pd.DataFrame)
    influence: dict[str, Array] = field(default_factory=dict)

    @property
    def frequencies(self) -> pd.Series:
        """At risk, events, competing events, censored and survivors."""
        return pd.Series(self.window.counts)

    def summary(self) -> pd.DataFrame:
        """Each measure with its standard error and 95% interval."""
        table = _intervals({name: (getattr(self, name), getattr(self, f"{name}_se")) for name in MEASURES})
        bounded = ["lower", "upper"]
        table.loc[["auc", "brier"], bounded] = table.loc[["auc", "brier"], bounded].clip(0, 1)
        return table

    def difference(self, other: Accuracy) -> pd.DataFrame:
        """This model's measures minus another's on the same subjects, with paired standard errors."""
        mine, theirs = self.window, other.window
        if not (
            np.array_equal(mine.status, theirs.status)
            and agree(np.r_[mine.time, mine.end], np.r_[theirs.time, theirs.end])
        ):
            raise InputError("A paired difference needs the same subjects in the same order, landmark and horizon.")
        both = self.influence.keys() & other.influence.keys()
        errors = {name: _standard_error(self.influence[name] - other.influence[name]) for name in both}
        return _intervals(
            {name: (getattr(self, name) - getattr(other, name), errors.get(name, np.nan)) for name in MEASURES}
        )

    def __repr__(self) -> str:
        counts = ", ".join(f"{name.replace('_', ' ')} {count}" for name, count in self.window.counts.items())
        return f"{counts}\n{self.reason or self.summary().round(4)}"


def score(window: Window, risk: Array, groups: int = 10) -> Accuracy:
    if reason := window.obstacle:
        return Accuracy(window, reason)
    values: dict[str, Any] = {}
    influence = {}
    for name in MEASURES[:3]:
        values[name], terms = getattr(window, name)(risk)
        influence[name] = window.censoring.influence(terms)
    table, values["calibration_slope"], influence["calibration_slope"] = window.calibration(risk, groups)
    values |= {f"{name}_se": _standard_error(influence[name]) for name in MEASURES}
    values |= {"calibration": pd.DataFrame(table), "roc": window.roc(risk), "brier_null": window.null_brier[0]}
    return Accuracy(window, influence=influence, **values)


@lists_arguments
def accuracy(
    risk: Any,
    time: Any,
    status: Any,
    landmark: float,
    horizon: float,
    *,
    cause: Any = None,
    censored: Any = 0,
    groups: int = 10,
) -> Accuracy:
    """Score the risks of an event in (landmark, landmark + horizon], among subjects with time > landmark.

    status: 0 for censored and 1 for the event; any other number is a competing event. For another coding give
        `cause` and `censored`.
    groups: how many quantile groups of risk the calibration uses.
    """
    check_count("groups", groups, 2, 100)
    indexes = [x.index for x in (risk, time, status) if isinstance(x, pd.Series)]
    if any(not a.equals(b) and len(a) == len(b) and a.isin(b).all() for a in indexes for b in indexes):
        raise InputError("risk, time and status have the same labels in different orders. Align them first.")
    try:
        risk, time, status = np.asarray(risk, float), np.asarray(time, float), pd.Series(np.asarray(status))
        landmark, horizon = float(landmark), float(horizon)
    except (TypeError, ValueError):
        raise InputError("risk and time must be vectors of numbers, and landmark and horizon single numbers.") from None
    if not risk.shape == time.shape == status.shape:
        raise InputError(
            f"risk, time and status must have one length, not {risk.shape}, {time.shape} and {status.shape}."
        )
    if not (np.isfinite(landmark) and 0 < horizon < np.inf):
        raise InputError("landmark must be finite and horizon positive.")
    if (unknown := np.isnan(time) | status.isna()).any():
        raise InputError(f"time or status is missing at positions {listing(np.flatnonzero(unknown))}.")
    at_risk = ~at_most(time, landmark)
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
    return score(
        Window(time[at_risk], _codes(status, cause, censored)[at_risk], landmark + horizon), risk[at_risk], groups
    )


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


def _standard_error(influence: Array) -> float:
    return float(np.sqrt(len(influence)) * influence.std(ddof=1))


def _intervals(rows: dict[str, tuple[float, float]]) -> pd.DataFrame:
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["estimate", "se"])
    return table.assign(lower=table.estimate - Z * table.se, upper=table.estimate + Z * table.se)
