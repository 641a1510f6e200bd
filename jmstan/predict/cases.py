"""Cases: the pairs of a subject and a landmark that a prediction is asked for."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from jmstan.data.cohort import Cohort
from jmstan.data.dates import elapsed, holds_dates, origins_of, read_origins
from jmstan.data.groups import by_subject
from jmstan.data.matching import own_visits
from jmstan.data.reading import Rules, read_histories, read_recorded_events
from jmstan.data.sources import Source, Tables, Visits, all_frames, open_tables
from jmstan.formula.frame import label, name_subjects
from jmstan.formula.syntax import names_in
from jmstan.inference.result import Result
from jmstan.model.frozen import FrozenModel
from jmstan.predict.units import check_column_units, check_visit_times
from jmstan.spec.model import Specification
from jmstan.support import limits
from jmstan.support.arrays import Array, at_most
from jmstan.support.errors import InputError, check_count
from jmstan.support.workers import Workers

# One time, several times for everyone, or one for each subject: by id, as a column's name, as "last" or as a date.
Landmarks: TypeAlias = float | Iterable[float] | Mapping[Any, float] | pd.Series | str | datetime.date
Times: TypeAlias = float | Iterable[float]
LAST = "last"
OTHERS = "visits of other subjects, not used"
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
    frozen: FrozenModel, visits: Visits | None, subjects: Source | None, landmark: Landmarks, rules: Rules
) -> Cases:
    """In the order of the subject table."""
    model, layout = frozen.model, frozen.training.layout
    tables, passed_over = own_visits(model, open_new_tables(model, visits, subjects, landmark), rules.trust)
    frames = all_frames(tables)
    is_last = isinstance(landmark, str) and landmark == LAST and not any(LAST in table for table in frames)
    given = None if is_last else read_landmarks(model, tables, landmark)
    cohort = read_histories(model, *tables, layout, np.inf if given is None else given.max(), rules.trust)
    cohort = replace(cohort, counts={**cohort.counts, **({OTHERS: passed_over} if passed_over else {})})
    if rules.check_units:
        # The last visit is the landmark in whatever unit it is, so the visits are judged as if it came first or last.
        for latest in (0, np.inf) if given is None else (given.max(),):
            check_visit_times(frozen, cohort, latest)
    check_column_units(frozen, cohort, rules.trust)
    everyone, events = np.argsort(cohort.position), read_recorded_events(model, frames[0], layout, cohort.ids)
    if isinstance(given, np.ndarray):
        check_size(len(cohort) * len(given))
        return Cases(cohort, np.repeat(everyone, len(given)), np.tile(given, len(cohort)), rules, events)
    times = cohort.last_visits() if given is None else given.loc[cohort.ids.map(label)].to_numpy()
    return Cases(cohort, everyone, times[everyone], rules, events)


def open_new_tables(model: Specification, visits: Visits | None, subjects: Source | None, column: Any = None) -> Tables:
    """New subjects need no outcome, so a date of exit that cannot be read is no error. `column` may name one more."""
    outcome = set(names_in(*(end for cause in model.causes for end in cause.ends))) - {model.time}
    outcome -= set(names_in(*(cause.entry for cause in model.causes if cause.entry)))
    also = [column] if isinstance(column, str) else []
    return open_tables(model, visits, subjects, also, outcome - set(also))


def read_landmarks(model: Specification, tables: Tables, given: Any) -> Array | pd.Series:
    """The times for everyone, or one for each subject by the label of its id."""
    frames = all_frames(tables)
    ids = pd.concat([table[model.id] for table in (frames[:1] if tables[1] is not None else frames)])
    ids = pd.Index(ids[~ids.isin([""])].dropna().unique())
    is_column = isinstance(given, str) and any(given in table for table in frames)
    if not is_column and not isinstance(given, Mapping | pd.Series):
        listed = pd.Series(list(given) if np.ndim(given) == 1 else [given], dtype=object)
        if holds_dates(listed) and len(listed) > 1:
            raise InputError("landmark takes one date for everyone, or a column of dates, but no list of them.")
        if holds_dates(listed):
            given = pd.Series(listed[0], ids.rename(model.id))
        elif not isinstance(given, str):
            return read_times("landmark", given)
    values = by_subject("landmark", given, tables, ids, model.id).rename("landmark")
    if holds_dates(values):
        if model.calendar is None:
            raise InputError("landmark is a date, but the model has no dates=. Give it as a time.")
        origins = read_origins(model, frames)
        own = None if origins is None else origins_of(origins, ids.to_series())
        values = pd.Series(elapsed(model.calendar, values, own), ids)
        if (early := ~(values >= 0)).any():
            raise InputError(
                f"{model.calendar.origin} is missing or after the landmark for {name_subjects(ids[early])}. Leave out "
                "those who had not started by then."
            )
    times = pd.Series(read_times("landmark", values.to_numpy(), distinct=False), ids.map(label))
    return times[~times.index.duplicated()]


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
