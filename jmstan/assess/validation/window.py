"""The measures of accuracy within one window of time, each with its subjects' influences."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from jmstan.assess.validation.product_limit import CensoringWeights
from jmstan.support.arrays import Array, at_most

CAUSE, OTHER_CAUSE = 1, 2


@dataclass(frozen=True, eq=False)
class Window:
    """The outcomes of those at risk at a landmark. `status` is 0 (censored), CAUSE or OTHER_CAUSE."""

    time: Array
    status: Array
    end: float

    @cached_property
    def within(self) -> Array:
        """Who leaves within the window. The others are its survivors.

        One censored at the very end can validly count either way. By convention it is censored, and those followed
        for longer stand in for it. Where they are the fewer, as when a study ends on that day, it is a survivor.
        """
        within = at_most(self.time, self.end)
        completed = within & at_most(self.end, self.time) & (self.status == 0)
        return within & ~completed if completed.sum() > (~within).sum() else within

    @cached_property
    def censoring(self) -> CensoringWeights:
        return CensoringWeights.of(self.time, self.status > 0, self.within)

    @cached_property
    def case(self) -> Array:
        return self.within & (self.status == CAUSE)

    @property
    def counts(self) -> dict[str, int]:
        within = np.bincount(self.status[self.within], minlength=3).tolist()
        named = {"events": within[CAUSE], "competing": within[OTHER_CAUSE], "censored": within[0]}
        return {"at_risk": len(self.time), **named, "survivors": len(self.time) - sum(within)}

    @cached_property
    def obstacle(self) -> str:
        """Why nothing can be estimated, if so."""
        counts = self.counts
        if not counts["at_risk"]:
            return "not estimable: nobody is at risk at the landmark"
        if not counts["survivors"] and (self.status[at_most(self.time.max(), self.time)] == 0).any():
            return "not estimable: nobody is followed to the horizon, so there is nobody to weight by"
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
