"""Cases: the pairs of a subject and a landmark that a prediction is asked for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from jmstan import limits
from jmstan.arrays import Array, sum_by
from jmstan.cohort.cohort import Cohort
from jmstan.cohort.reading import read_histories
from jmstan.cohort.sources import Source, Visits, open_tables
from jmstan.errors import InputError, check_count, check_names
from jmstan.formula.frame import name_subjects
from jmstan.maths.frozen import FrozenModel
from jmstan.parallel import Workers

if TYPE_CHECKING:
    from jmstan.fit import Fit

# One time, several times for everyone, or one for each subject: by id, or as a column's name.
Landmarks: TypeAlias = float | Iterable[float] | Mapping[Any, float] | pd.Series | str
DRAWS = 128
BATCH_CASES = 2000
BATCH_VISITS = 40_000


@dataclass(frozen=True)
class Cases:
    cohort: Cohort
    subject: Array
    landmark: Array

    def __len__(self) -> int:
        return len(self.subject)

    @property
    def ids(self) -> pd.Index:
        return self.cohort.ids[self.subject]

    @property
    def entered(self) -> Array:
        return self.cohort.follow_up.entry[self.subject] <= self.landmark

    def batches(self) -> list[Array]:
        """The cases at risk, a bounded number at a time."""
        visits = sum(np.bincount(m.measurements.subject, minlength=len(self.cohort)) for m in self.cohort.markers)
        at_risk = np.flatnonzero(self.entered)
        load = np.cumsum(1 / BATCH_CASES + np.asarray(visits)[self.subject[at_risk]] / BATCH_VISITS) // 1
        return np.split(at_risk, np.flatnonzero(np.diff(load)) + 1) if len(at_risk) else []

    def histories(self, rows: Array) -> Cohort:
        """Each of these cases as a subject, with only what its landmark knows."""
        return self.cohort.take(self.subject[rows], self.landmark[rows])


@dataclass(frozen=True)
class Effort:
    draws: int
    seed: int
    workers: Workers

    @classmethod
    def of(
        cls, fit: Fit, draws: int = DRAWS, seed: int | None = None, workers: int | None = None, client: Any = None
    ) -> Effort:
        check_count("draws", draws, 16, 10_000)
        check_count("seed", 0 if seed is None else seed, 0, 2**63 - 1)
        count = 1 if workers is None and client is None else workers
        return cls(int(draws), int(fit.settings["seed"] if seed is None else seed), Workers(count, client))


def read_cases(fit: Fit, visits: Visits, subjects: Source | None, landmark: Landmarks, check_units: bool) -> Cases:
    model = fit.model
    visits, subjects = open_tables(model, visits, subjects, [landmark] if isinstance(landmark, str) else [])
    if isinstance(landmark, str):
        table = visits if subjects is None else subjects
        check_names("landmark column", [landmark], getattr(table, "columns", ()))
        pairs = pd.DataFrame(table)[[model.id, landmark]].dropna().drop_duplicates()
        landmark = pairs.set_index(model.id)[landmark]
    by_id = pd.Series(landmark) if isinstance(landmark, Mapping | pd.Series) else None
    times = read_times("landmark", landmark if by_id is None else by_id.to_numpy(), distinct=by_id is None)
    follow_up = fit.frozen.state["follow_up"] if check_units else np.inf
    cohort = read_histories(model, visits, subjects, fit.frozen.changing, times.max(), follow_up)
    everyone = np.arange(len(cohort))
    if by_id is None:
        check_size(len(cohort) * len(times))
        return Cases(cohort, np.repeat(everyone, len(times)), np.tile(times, len(cohort)))
    if by_id.index.has_duplicates:
        raise InputError(f"There is more than one landmark for {name_subjects(by_id.index[by_id.index.duplicated()])}.")
    place = by_id.index.get_indexer(cohort.ids)
    if (place < 0).any():
        raise InputError(
            f"There is no landmark for {name_subjects(cohort.ids[place < 0])}. A Series or dict gives one for each "
            "subject, indexed by id; a list gives the same ones for everyone."
        )
    return Cases(cohort, everyone, times[place])


def read_times(name: str, given: Any, distinct: bool = True, positive: bool = False) -> Array:
    try:
        times = np.array(list(given) if isinstance(given, range | set) else given, float, ndmin=1)
    except (TypeError, ValueError):
        times = np.array([np.nan])
    if (
        times.ndim > 1
        or not len(times)
        or not np.isfinite(times).all()
        or (times <= 0 if positive else times < 0).any()
    ):
        shown = given if np.size(times) <= 10 else "..."
        raise InputError(
            f"{name} must be one or more {'positive' if positive else 'non-negative'} times, not {shown!r}."
        )
    return np.unique(times) if distinct else times


def check_size(rows: int) -> None:
    if rows > limits.PREDICTIONS:
        raise InputError(f"That is {rows:,} predictions; the limit for one call is {limits.PREDICTIONS:,}.")


def marker_doubts(frozen: FrozenModel, cohort: Cohort) -> Array:
    """Two columns by subject: some marker has no value; all of some marker's lie beyond the training data's."""
    doubts = np.zeros((len(cohort), 2), bool)
    for visits, (low, high) in zip(cohort.markers, frozen.state["ranges"], strict=True):
        data = visits.measurements
        measured = np.bincount(data.subject, minlength=len(cohort)) > 0
        inside = sum_by(data.subject, (low <= data.response) & (data.response <= high), len(cohort)) > 0
        doubts |= np.column_stack([~measured, measured & ~inside])
    return doubts


def flags(fit: Fit, cases: Cases, extrapolated: Array, doubts: Array, poor: Array) -> Array:
    """The reasons for caution that hold for each row, as one text; empty for none. Masks have a row for each case."""
    reasons = {
        "the landmark is before entry": ~cases.entered[:, None],
        "past the training follow-up": extrapolated,
        "a marker has no value yet": doubts[:, :1],
        "marker outside the training range": doubts[:, 1:],
        "poor resampling": poor,
    }
    masks = np.broadcast_arrays(*reasons.values())
    codes = sum(mask.ravel().astype(int) << bit for bit, mask in enumerate(masks))
    always = ["the fit did not converge"] * (not fit.converged) + ["prior only"] * fit.settings["prior_only"]
    texts = [
        "; ".join(always + [r for bit, r in enumerate(reasons) if code >> bit & 1]) for code in range(2 ** len(reasons))
    ]
    return np.array(texts, object)[codes]
