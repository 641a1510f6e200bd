"""How many of the markers' later values lie in the 95% bands of their forecasts."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from jmstan.data.cohort import Cohort
from jmstan.inference.result import Result
from jmstan.predict.cases import Cases
from jmstan.predict.later import rank_later_values
from jmstan.support.arrays import Array, at_most, spread

NOMINAL = 0.95
# The first visit in each of so many parts of a window is forecast. Unlike the last, it is not chosen by what follows.
PARTS = 3
# At each landmark. Their coverage has a standard error of about one point.
MOST_SUBJECTS = 500


class Coverage(NamedTuple):
    subjects: int
    values: int
    coverage: float
    independent: float  # so many independent values would give the variance that is seen between subjects

    @classmethod
    def of(cls, ids: pd.Series, held: pd.Series) -> Coverage:
        by_subject = held.groupby(ids).agg(["sum", "size"])
        subjects, values, share = len(by_subject), len(held), float(np.clip(np.mean(held), 0, 1))
        variance = ((by_subject["sum"] - share * by_subject["size"]) ** 2).sum() / values**2
        size = np.clip(share * (1 - share) / variance, subjects, values) if variance > 0 else subjects
        return cls(subjects, values, share, size)

    @property
    def interval(self) -> tuple[float, float]:
        """Jeffreys', at 95%."""
        lower, upper = self._distribution.interval(0.95)
        return min(lower, self.coverage), max(upper, self.coverage)

    @property
    def p_value(self) -> float:
        """Of the nominal coverage, on either side."""
        return 2 * min(self._distribution.cdf(NOMINAL), self._distribution.sf(NOMINAL))

    @property
    def _distribution(self) -> Any:
        return stats.beta(self.coverage * self.independent + 0.5, (1 - self.coverage) * self.independent + 0.5)


def later_values(fit: Result, cohort: Cohort, number: int, known: Array, window: float, seed: int) -> pd.DataFrame:
    """id, marker, time and `held` of a few values in the window after each subject's time in `known`.

    `held` is 1 or 0, but a count on the band's edge or a value beyond a detection limit is held in part.
    """
    visits = cohort.markers[number]
    subject = visits.measurements.subject
    rows = np.flatnonzero(~at_most(visits.time, known[subject]) & at_most(visits.time, known[subject] + window))
    if fit.model.has_intervals and not visits.before_followup:  # a forecast is given survival to the visit
        rows = rows[at_most(visits.time[rows], cohort.follow_up.survived[subject[rows]])]
    part = np.minimum(np.ceil((visits.time[rows] - known[subject[rows]]) / window * PARTS), PARTS)
    rows = rows[np.unique(subject[rows] * PARTS + part, return_index=True)[1]]
    below, up_to = rank_later_values(fit, cohort, number, rows, known[subject[rows]], seed).T
    up_to = np.maximum(up_to, below + 1e-9)
    band = (1 - NOMINAL) / 2, (1 + NOMINAL) / 2
    held = (np.clip(up_to, *band) - np.clip(below, *band)) / (up_to - below)
    return pd.DataFrame(
        {"id": cohort.ids[subject[rows]], "marker": visits.name, "time": visits.time[rows], "held": held}
    )


def forecast_coverage(fit: Result, cases: Cases, landmarks: Array, horizon: float, seed: int) -> pd.DataFrame:
    """`later_values` within the horizon of each case. `landmarks` are the names under which the cases are scored."""
    tables = []
    for landmark, rows in pd.Series(landmarks).groupby(landmarks, sort=False).indices.items():
        rows = rows[spread(len(rows), MOST_SUBJECTS)]
        some = cases.cohort.take(cases.subject[rows])
        tables += [
            later_values(fit, some, number, cases.landmark[rows], horizon, seed).assign(landmark=landmark)
            for number, visits in enumerate(some.markers)
            if not visits.before_followup
        ]
    columns = ["id", "landmark", "marker", "time", "held"]
    return pd.concat(tables, ignore_index=True)[columns] if tables else pd.DataFrame(columns=columns)


def coverage_table(values: pd.DataFrame) -> pd.DataFrame:
    """By model, landmark and marker."""
    keys = ["model", "landmark", "marker"]
    found = {key: Coverage.of(own.id, own.held) for key, own in values.groupby(keys, sort=False)}
    rows = [(*key, x.subjects, x.values, x.coverage, *x.interval) for key, x in found.items()]
    return pd.DataFrame(rows, columns=[*keys, "subjects", "values", "coverage", "lower", "upper"])
