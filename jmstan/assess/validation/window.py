"""The measures of accuracy within one window of time, each with its subjects' influences."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from jmstan.assess.validation.censoring import SubjectWeights
from jmstan.assess.validation.product_limit import KaplanMeierWeights, tied
from jmstan.support.arrays import Array, at_most

CAUSE, OTHER_CAUSE = 1, 2
Z = 1.959964


@dataclass(frozen=True, eq=False)
class Window:
    """The outcomes of those at risk at a landmark. `status` is 0 (censored), CAUSE or OTHER_CAUSE."""

    time: Array
    status: Array
    end: float
    weighting: SubjectWeights | None = None  # in place of Kaplan-Meier's
    subject: Array | None = None  # numbers from 0, if a subject can have several rows
    stranded: str = ""  # a covariate that marks a group of whom hardly anybody is followed to the end

    @classmethod
    def after(cls, landmark: Array | float, horizon: float, time: Array, status: Array) -> Window:
        """With a landmark for each row, the clock starts at that landmark."""
        if not isinstance(landmark, np.ndarray):
            return cls(time, status, landmark + horizon)
        at_end = at_most(time, landmark + horizon) & at_most(landmark + horizon, time)
        return cls(np.where(at_end, horizon, time - landmark), status, horizon)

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
    def censored(self) -> Array:
        return self.within & (self.status == 0)

    @cached_property
    def ranked(self) -> tuple[Array, Array]:
        """The distinct times, and each row's place among them. The survivors share the last, which is infinite."""
        return np.unique(np.where(self.within, tied(self.time)[0], np.inf), return_inverse=True)

    @cached_property
    def censoring(self) -> KaplanMeierWeights | SubjectWeights:
        return self.weighting or KaplanMeierWeights.of(self.ranked[1], self.censored)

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
        if not self.is_followed(np.arange(len(self.time))):
            return "not estimable: nobody is followed to the horizon, so there is nobody to weight by"
        if not counts["events"]:
            return "not estimable: there is no event within the horizon"
        return "not estimable: everybody has the event" * (not counts["survivors"] + counts["competing"])

    def is_followed(self, rows: Array) -> bool:
        """Whether some of these rows reach the end, or else the last of them has an event."""
        time = self.time[rows]
        return bool(at_most(self.end, time.max()) or self.status[rows][at_most(time.max(), time)].all())

    def standard_error(self, influence: Array) -> float:
        influence = influence if self.subject is None else np.bincount(self.subject, influence)
        return float(np.sqrt(len(influence)) * influence.std(ddof=1)) if len(influence) > 1 else np.nan

    def incidence(self, rows: Array) -> tuple[float, Array]:
        """The observed risk among some rows, and every row's influence on it."""
        return self.censoring.mean_among(rows, self.case), self.censoring.influence_among(rows, self.case)

    def mean_given(self, values: Array, given: Array) -> tuple[float, Array]:
        """The mean among those with a condition, which may be an outcome, and every row's influence on it."""
        weights = self.censoring.weights * given
        if not weights.any():
            return np.nan, np.full(len(weights), np.nan)
        mean = float(weights @ values / weights.sum())
        return mean, self.censoring.influence(weights * (values - mean) / weights.sum())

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

    def roc(self, risk: Array) -> pd.DataFrame:
        _, cases, controls = self._by_risk(risk)
        rates = {"false_positive": controls, "true_positive": cases}
        columns = {name: np.r_[0, np.cumsum(shares[::-1])] for name, shares in rates.items()}
        return pd.DataFrame({"threshold": np.r_[np.inf, np.unique(risk)[::-1]], **columns})

    def _by_risk(self, risk: Array) -> tuple[Array, Array, Array]:
        place, weights = np.unique(risk, return_inverse=True)[1], self.censoring.weights
        cases, controls = np.bincount(place, weights * self.case), np.bincount(place, weights * ~self.case)
        return place, cases / cases.sum(), controls / controls.sum()
