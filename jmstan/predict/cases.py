"""Cases: the pairs of a subject and a landmark that a prediction is asked for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from jmstan.data.cohort import Cohort
from jmstan.data.reading import Rules, read_histories, read_recorded_events
from jmstan.data.sources import Source, Visits, open_tables
from jmstan.formula.frame import name_subjects
from jmstan.inference.result import Result
from jmstan.model.frozen import FrozenModel
from jmstan.predict.units import check_column_units, check_visit_times
from jmstan.support import limits
from jmstan.support.arrays import Array, at_most
from jmstan.support.errors import InputError, check_count, check_names
from jmstan.support.workers import Workers

# One time, several times for everyone, or one for each subject: by id, or as a column's name.
Landmarks: TypeAlias = float | Iterable[float] | Mapping[Any, float] | pd.Series | str
Times: TypeAlias = float | Iterable[float]
DRAWS = 128
BATCH_CASES = 2000
BATCH_VISITS = 40_000


@dataclass(frozen=True)
class Cases:
    cohort: Cohort
    subject: Array
    landmark: Array
    rules: Rules = field(default_factory=Rules)
    events: Array | None = None  # by subject: the time of an event that the table records

    def __len__(self) -> int:
        return len(self.subject)

    @property
    def ids(self) -> pd.Index:
        return self.cohort.ids[self.subject]

    @property
    def entered(self) -> Array:
        return at_most(self.cohort.follow_up.entry[self.subject], self.landmark)

    @property
    def counts(self) -> dict[str, int]:
        """What was passed over in reading, with the values that came after a subject's last landmark."""
        counts, last = dict(self.cohort.counts), np.zeros(len(self.cohort))
        np.maximum.at(last, self.subject, self.landmark)
        for visits in (visits for visits in self.cohort.markers if not visits.before_followup):
            unread = len(self.cohort.later.get(visits.name, ((), ()))[0])
            later = unread + int(np.sum(~at_most(visits.time, last[visits.frame.subject])))
            counts |= {f"{visits.name}: values after the landmark, not used": later} if later else {}
        return counts

    def batches(self, rows: Array) -> list[Array]:
        """These cases, a bounded number at a time."""
        visits = sum(np.bincount(m.measurements.subject, minlength=len(self.cohort)) for m in self.cohort.markers)
        load = np.cumsum(1 / BATCH_CASES + np.asarray(visits)[self.subject[rows]] / BATCH_VISITS) // 1
        return np.split(rows, np.flatnonzero(np.diff(load)) + 1) if len(rows) else []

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
        cls, fit: Result, draws: int = DRAWS, seed: int | None = None, workers: int | None = None, client: Any = None
    ) -> Effort:
        check_count("draws", draws, 16, 10_000)
        check_count("seed", 0 if seed is None else seed, 0, 2**63 - 1)
        count = 1 if workers is None and client is None else workers
        return cls(int(draws), int(fit.options.seed or 0 if seed is None else seed), Workers(count, client))


def read_cases(
    frozen: FrozenModel, visits: Visits, subjects: Source | None, landmark: Landmarks, rules: Rules
) -> Cases:
    """In the order of the subject table."""
    model, layout = frozen.model, frozen.training.layout
    visits, subjects = open_tables(model, visits, subjects, [landmark] if isinstance(landmark, str) else [])
    table = subjects if subjects is not None else next(iter(visits.values())) if isinstance(visits, Mapping) else visits
    if isinstance(landmark, str):
        check_names("landmark column", [landmark], table.columns)
        landmark = table[[model.id, landmark]].dropna().drop_duplicates().set_index(model.id)[landmark]
    elif isinstance(landmark, pd.Series):
        _check_indexed_by_id(landmark, table, model.id)
    by_id = pd.Series(landmark) if isinstance(landmark, Mapping | pd.Series) else None
    times = read_times("landmark", landmark if by_id is None else by_id.to_numpy(), distinct=by_id is None)
    cohort = read_histories(model, visits, subjects, layout, times.max(), rules.trust)
    if rules.check_units:
        check_visit_times(frozen, cohort, times.max())
    check_column_units(frozen, cohort, rules.trust)
    everyone, events = np.argsort(cohort.position), read_recorded_events(model, table, layout, cohort.ids)
    if by_id is None:
        check_size(len(cohort) * len(times))
        return Cases(cohort, np.repeat(everyone, len(times)), np.tile(times, len(cohort)), rules, events)
    if by_id.index.has_duplicates:
        raise InputError(f"There is more than one landmark for {name_subjects(by_id.index[by_id.index.duplicated()])}.")
    place = by_id.index.get_indexer(cohort.ids)
    if (place < 0).any():
        raise InputError(
            f"There is no landmark for {name_subjects(cohort.ids[place < 0])}. A Series or dict gives one for each "
            "subject, indexed by id; a list gives the same ones for everyone."
        )
    return Cases(cohort, everyone, times[place[everyone]], rules, events)


def _check_indexed_by_id(landmark: pd.Series, table: pd.DataFrame, id_column: str) -> None:
    """A table's column is indexed by row, and row numbers can pass for ids."""
    index, ids = landmark.index, table[id_column]
    if index.name == id_column or index.has_duplicates or not table.index.isin(index).all():
        return
    by_row = landmark.reindex(table.index).to_numpy()
    is_column = landmark.name in table.columns and np.array_equal(by_row, table[landmark.name])
    is_by_row = is_column or index.isin(table.index).all() or index.equals(pd.RangeIndex(len(index)))
    if is_by_row and not np.array_equal(by_row, landmark.reindex(ids).to_numpy()):
        raise InputError(
            f"The landmarks' index could be row numbers or {id_column}s. If it is row numbers, put them in a column of "
            f'the subject table and give its name. If it is {id_column}s, say so: landmark.rename_axis("{id_column}").'
        )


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
