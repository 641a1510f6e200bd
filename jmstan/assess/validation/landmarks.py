"""When subjects are scored: at times that all share, or each at times of its own."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jmstan.data.cohort import Cohort
from jmstan.data.sources import Tables, Visits, open_tables, visit_frames
from jmstan.formula.frame import label
from jmstan.formula.syntax import names_in
from jmstan.predict.cases import LAST, Landmarks, read_landmarks, read_times
from jmstan.spec.model import Specification
from jmstan.support.arrays import ROUND_OFF, Array, at_most, pairs
from jmstan.support.errors import InputError

ENTRY, OWN = "entry", "own"
# Of a subject's visits, one in each of so many parts of the shortest horizon is scored. Closer ones add little.
PARTS = 5
# A landmark's name is its time, or a word for the subjects' own.
Name = float | str


@dataclass(frozen=True)
class Schedule:
    names: tuple[Name, ...]
    horizons: Array
    end: float  # of the cohort's follow-up
    given: pd.Series | None = None  # each subject's landmark, by id
    notes: tuple[str, ...] = ()

    @classmethod
    def read(cls, model: Specification, tables: Tables, cohort: Cohort, landmark: Landmarks, horizon: Any) -> Schedule:
        horizons, end = read_times("horizon", horizon, positive=True), float(cohort.follow_up.exit.max())
        if isinstance(landmark, str) and _is_word(model, tables, landmark):
            note = (
                "Each visit is scored while it is the subject's latest. The final one alone is not, as only later "
                "events tell that it is final. Counts are of visits; intervals allow for several from one subject."
            )
            schedule = cls((landmark,), horizons, end, notes=(note,) * (landmark == LAST))
        elif isinstance(given := read_landmarks(model, tables, landmark), np.ndarray):
            return cls(tuple(given.tolist()), horizons, end)
        else:
            times = given.loc[cohort.ids.map(label)].to_numpy()
            name = landmark if isinstance(landmark, str) else OWN
            schedule = cls((name,), horizons, end, pd.Series(times, cohort.ids), _hindsight(cohort, times))
        if not len(schedule.cases(cohort)[0]):
            raise InputError(
                f"Nobody is at risk at the landmark {schedule.names[0]!r} with follow-up to spare for the horizon. "
                f"Landmarks are on the clock of the event time, which ends at {end:g}."
            )
        return schedule

    def at(self, cohort: Cohort, name: Name) -> tuple[Array, Array]:
        """The subjects at risk at a landmark, and their times."""
        subject, rows = np.arange(len(cohort)), cohort.follow_up
        if not isinstance(name, str):
            time = np.full(len(cohort), name)
        elif self.given is not None:
            time = self.given.loc[cohort.ids].to_numpy()
        elif name == ENTRY:
            time = rows.entry
        else:
            subject, time = self._visits(cohort)
        kept = at_risk(cohort, subject, time)
        return subject[kept], time[kept]

    def cases(self, cohort: Cohort) -> tuple[Array, Array, Array]:
        """Subjects, times and the landmarks' names."""
        subjects, times = zip(*(self.at(cohort, name) for name in self.names), strict=True)
        return np.concatenate(subjects), np.concatenate(times), np.repeat(self.names, list(map(len, times)))

    def times(self, cohort: Cohort) -> Array:
        return self.cases(cohort)[1] if isinstance(self.names[0], str) else np.array(self.names)

    def for_training(self, cohort: Cohort, name: Name) -> tuple[Array, Array]:
        """Where a comparator learns. Other subjects have no given landmarks, so it learns at their visits."""
        own = replace(self, given=None, end=np.inf)
        return own.at(cohort, name if self.given is None else LAST)

    def _visits(self, cohort: Cohort) -> tuple[Array, Array]:
        """The first visit in each period since entry, which is known to be so when it happens."""
        entry = cohort.follow_up.entry
        subject = np.concatenate([visits.frame.subject for visits in cohort.markers])
        time = np.concatenate([visits.time * (not visits.before_followup) for visits in cohort.markers])
        visit = np.unique(pairs(subject, np.maximum(time, entry[subject])))
        visit = visit[at_most(visit.imag + self.horizons.max(), self.end)]
        subject, time = visit.real.astype(int), visit.imag
        period = (time * (1 + ROUND_OFF) - entry[subject]) // (self.horizons.min() / PARTS)
        first = np.unique(pairs(subject, period), return_index=True)[1]
        return subject[first], time[first]


def at_risk(cohort: Cohort, subject: Array, time: Array) -> Array:
    return at_most(cohort.follow_up.entry[subject], time) & ~at_most(cohort.follow_up.exit[subject], time)


def open_with(model: Specification, visits: Visits, subjects: Any, *options: Any) -> Tables:
    """The tables, with any columns that these options name."""
    names = [x for option in options for x in (option if isinstance(option, list | tuple) else [option])]
    return open_tables(model, visits, subjects, [name for name in names if isinstance(name, str)])


def _is_word(model: Specification, tables: Tables, landmark: str) -> bool:
    """A column of that name comes first, unless it is the entry, of which start-stop rows have several."""
    frames = [tables[1], *visit_frames(tables[0])]
    is_column = any(landmark in table.columns for table in frames if table is not None)
    entry = model.causes[0].entry
    is_entry = entry is not None and landmark == ENTRY and names_in(entry) == (ENTRY,)
    return landmark in (ENTRY, LAST) and (is_entry or not is_column)


def _hindsight(cohort: Cohort, times: Array) -> tuple[str, ...]:
    final = cohort.last_visits()
    is_final = at_most(final, times) & at_most(times, final) & ~at_most(times, cohort.follow_up.entry)
    note = (
        "Most of these landmarks are the subjects' final visits. Unless visits were meant to stop there, that is "
        'known only in hindsight, and the scores are biased. landmark="last" scores visits without hindsight.'
    )
    return (note,) * bool(is_final.mean() > 0.5)
