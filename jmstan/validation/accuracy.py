"""Discrimination, overall accuracy and calibration of any vector of risks, under censoring and competing risks."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jmstan.arrays import Array
from jmstan.errors import InputError, check_count, listing, lists_arguments
from jmstan.validation.product_limit import CensoringWeights

MEASURES = ("auc", "brier", "r2", "calibration_slope")
Z = 1.959964
CAUSE, OTHER_CAUSE = 1, 2


@dataclass(frozen=True, eq=False)
class Window:
    """The outcomes of those at risk at a landmark. `status` is 0 (censored), CAUSE or OTHER_CAUSE."""

    time: Array
    status: Array
    end: float

    @cached_property
    def censoring(self) -> CensoringWeights:
        return CensoringWeights.of(self.time, self.status > 0, self.end)

    @cached_property
    def case(self) -> Array:
        return (self.time <= self.end) & (self.status == CAUSE)

    @property
    def counts(self) -> dict[str, int]:
        within = np.bincount(self.status[self.time <= self.end], minlength=3).tolist()
        named = {"events": within[CAUSE], "competing": within[OTHER_CAUSE], "censored": within[0]}
        return {"at_risk": len(self.time), **named, "survivors": len(self.time) - sum(within)}

    @property
    def obstacle(self) -> str:
        """Why nothing can be estimated, if so."""
        counts = self.counts
        if not counts["at_risk"]:
            return "not estimable: nobody is at risk at the landmark"
        if not counts["survivors"] and (self.status[self.time == self.time.max()] == 0).any():
            return "not estimable: nobody is followed past the horizon, so there is nobody to weight by"
        if not counts["events"]:
            return "not estimable: there is no event within the horizon"
        return "not estimable: everybody has the event" * (not counts["survivors"] + counts["competing"])

    def auc(self, risk: Array) -> tuple[float, Array]:
        """Each measure comes with its derivative by every subject's log weight."""
        place, cases, controls = self._by_risk(risk)
        beaten = np.cumsum(controls) - controls / 2
        beaten_by = 1 - np.cumsum(cases) + cases / 2
        value, weights = float(cases @ beaten), self.censoring.weights
        shares = weights / np.where(self.case, weights[self.case].sum(), weights[~self.case].sum())
        return value, shares * (np.where(self.case, beaten[place], beaten_by[place]) - value)

    def mean(self, values: Array) -> tuple[float, Array]:
        terms = self.censoring.weights * values / len(values)
        return float(terms.sum()), terms

    def brier(self, risk: Array | float) -> tuple[float, Array]:
        return self.mean((self.case - risk) ** 2)

    @cached_property
    def null_brier(self) -> tuple[float, Array]:
        return self.brier(self.mean(self.case)[0])

    def r2(self, risk: Array) -> tuple[float, Array]:
        (brier, terms), (null, null_terms) = self.brier(risk), self.null_brier
        return 1 - brier / null, (brier / null * null_terms - terms) / null

    def calibration(self, risk: Array, groups: int) -> tuple[dict[str, Array], float, Array]:
        """By group of predicted risk: the table, the least-squares slope and each subject's influence on it."""
        edges = np.unique(np.quantile(risk, np.arange(1, groups) / groups))
        group = np.unique(np.searchsorted(edges, risk), return_inverse=True)[1]
        size, influence = np.bincount(group), np.zeros(len(risk))
        predicted, observed = np.bincount(group, risk) / size, np.zeros(len(size))
        for number in range(len(size)):
            own = Window(self.time[group == number], self.status[group == number], self.end)
            observed[number], terms = own.mean(own.case)
            influence[group == number] = own.censoring.influence(terms)
        centred = predicted - predicted.mean()
        leverage = centred / (centred @ centred) if len(size) > 1 else centred * np.nan
        table = {
            "subjects": size,
            "predicted": predicted,
            "observed": observed,
            "se": np.sqrt(np.bincount(group, influence**2)),
        }
        return table, float(leverage @ observed), leverage[group] * influence

    def roc(self, risk: Array) -> pd.DataFrame:
        _, cases, controls = self._by_risk(risk)
        rates = {"false_positive": controls, "true_positive": cases}
        columns = {name: np.r_[0, np.cumsum(shares[::-1])] for name, shares in rates.items()}
        return pd.DataFrame({"threshold": np.r_[np.inf, np.unique(risk)[::-1]], **columns})

    def _by_risk(self, risk: Array) -> tuple[Array, Array, Array]:
        place, weights = np.unique(risk, return_inverse=True)[1], self.censoring.weights
        cases, controls = np.bincount(place, weights * self.case), np.bincount(place, weights * ~self.case)
        return place, cases / cases.sum(), controls / controls.sum()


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
            mine.end == theirs.end
            and np.array_equal(mine.time, theirs.time)
            and np.array_equal(mine.status, theirs.status)
        ):
            raise InputError("A paired difference needs the same subjects in the same order, landmark and horizon.")
        errors = {name: _standard_error(self.influence[name] - other.influence[name]) for name in self.influence}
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
    at_risk = time > landmark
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
