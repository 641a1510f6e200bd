"""What a cohort's censoring may depend on, and from that the weights of each window."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from jmstan.assess.validation.calibration import cloglog
from jmstan.assess.validation.censoring import CoxWeights, Periods, SubjectWeights, as_features
from jmstan.assess.validation.landmarks import Name, Schedule
from jmstan.assess.validation.product_limit import agree
from jmstan.assess.validation.window import Window
from jmstan.data.cohort import Cohort
from jmstan.data.covariates import Track
from jmstan.data.groups import BySubject, by_subject
from jmstan.data.reading import Names, as_names
from jmstan.data.sources import Tables
from jmstan.spec.model import Specification
from jmstan.support.arrays import ROUND_OFF, Array, first_rows, pairs, ranges
from jmstan.support.errors import InputError, check_names

Weights: TypeAlias = BySubject | pd.DataFrame | None
AUTO, COX, KAPLAN_MEIER = METHODS = ("auto", "cox", "kaplan-meier")
# A group is stranded if at most FOLLOWED of its members without an event reach the horizon, while its censored ones
# are at least LEAST_SHARE of all at risk, and LEAST_COUNT. Groups are the highest and lowest tenth of a covariate.
FOLLOWED, LEAST_SHARE, LEAST_COUNT = 0.02, 0.05, 10


@dataclass(frozen=True)
class Course:
    """One number's changes over time, for the subjects of `ids`."""

    ids: pd.Index
    keys: Array  # sorted `pairs` of subject and time
    values: Array
    covariate: str  # empty for a marker

    def after(self, subject: Array, time: Array) -> Array:
        """The place of each subject's first change after its time."""
        return np.searchsorted(self.keys, pairs(subject, time * (1 + ROUND_OFF)), "right")

    def at(self, subject: Array, time: Array) -> Array:
        place = self.after(subject, time) - 1
        return np.where(self.keys.real[place] == subject, self.values[place], np.nan) * np.where(place < 0, np.nan, 1)


@dataclass(frozen=True)
class Leaving:
    method: str = KAPLAN_MEIER
    courses: tuple[Course, ...] = ()
    given: dict[tuple[Name, float], pd.Series] | None = None  # the user's weights by landmark and horizon, by id

    @classmethod
    def read(
        cls,
        model: Specification,
        tables: Tables,
        cohort: Cohort,
        schedule: Schedule,
        censoring: Names,
        weights: Weights,
    ) -> Leaving:
        names = as_names("censoring", censoring)
        if weights is not None:
            if names != (AUTO,):
                raise InputError("Give censoring or weights, not both.")
            return cls(given=_read_weights(model, tables, cohort.ids, schedule, weights))
        method, columns = (names[0], ()) if len(names) == 1 and names[0] in METHODS else (COX, names)
        if method == KAPLAN_MEIER:
            return cls()
        if isinstance(censoring, str):
            check_names("censoring method (columns go in a list)", names, METHODS)
        tracks, always = _model_tracks(model, cohort), np.full(len(cohort), -np.inf)
        for name in columns:
            values = by_subject("censoring", name, tables, cohort.ids, model.id)
            tracks += [(name, Track(np.arange(len(cohort)), always, x)) for x in as_features(values)]
        courses = (Course(cohort.ids, pairs(t.subject, t.time), np.asarray(t.values), name) for name, t in tracks)
        return cls(method, tuple(course for course in courses if len(course.keys)))

    @classmethod
    def combine(cls, parts: Sequence[Leaving]) -> Leaving:
        """Paired scores need common weights, so these depend on all that any of the models knows."""
        first = parts[0]
        if any(part.method != first.method or not _same_weights(part.given, first.given) for part in parts):
            raise InputError("Evaluations can be combined only if they have the same censoring= and weights=.")
        return replace(first, courses=tuple(course for part in parts for course in part.courses))

    def weighted(self, window: Window, name: Name, horizon: float, ids: pd.Index, start: Array, risks: Array) -> Window:
        """`start` is each row's landmark, and `risks` has a column for each model."""
        if window.obstacle:
            return window
        if self.given is not None:
            weights = self.given[name, horizon].reindex(ids).to_numpy(float)
            return replace(window, weighting=SubjectWeights.given(weights, window.censored))
        if self.method == KAPLAN_MEIER or not window.censored.any():
            return window
        covariates = [(c.covariate, c.at(c.ids.get_indexer(ids), start)) for c in self.courses if c.covariate]
        stranded = next((what for what, x in [*covariates, ("the landmark", start)] if _strands(window, x)), "")
        if stranded:
            # No weight can make up for a group without survivors. Others with the same risk come closest to them.
            periods = Periods(np.arange(len(ids)), start, cloglog(risks))
        else:
            known = self._known(ids, start, horizon)
            row, time = known.subject, known.time
            # A value from the very visit at which a subject leaves is known when it leaves.
            clock = time * (1 - ROUND_OFF) - start[row] * isinstance(name, str)
            periods = Periods(row, clock, np.column_stack([known.features, start[row], cloglog(risks)[row]]))
        weighting = CoxWeights.of(window.ranked, window.censored, periods, always=self.method == COX)
        return replace(window, weighting=weighting, stranded=stranded)

    def _known(self, ids: pd.Index, start: Array, horizon: float) -> Periods:
        """The courses' values at each landmark, and again at every change within the window."""
        subjects = [course.ids.get_indexer(ids) for course in self.courses]
        changes = [pairs(np.arange(len(ids)), start)]
        for course, subject in zip(self.courses, subjects, strict=True):
            places, row = ranges(course.after(subject, start), course.after(subject, start + horizon))
            changes.append(pairs(row, course.keys.imag[places]))
        moments = np.unique(np.concatenate(changes))
        row, time = moments.real.astype(int), moments.imag
        known = [course.at(subject[row], time) for course, subject in zip(self.courses, subjects, strict=True)]
        return Periods(row, time, np.reshape(known, (len(known), len(row))).T)


def _strands(window: Window, values: Array) -> bool:
    if not (known := np.isfinite(values)).any():
        return False
    low, high = np.quantile(values[known], [0.1, 0.9], method="nearest")
    for group in (values <= low, values >= high):
        censored, survivors = (group & window.censored).sum(), (group & ~window.within).sum()
        is_large = censored >= max(LEAST_COUNT, LEAST_SHARE * len(group))
        if is_large and not group.all() and survivors <= FOLLOWED * (censored + survivors):
            return True
    return False


def _model_tracks(model: Specification, cohort: Cohort) -> list[tuple[str, Track]]:
    """The event's covariates, and each marker's last two values."""
    tracks = []
    for name, track in cohort.event_covariates.tracks.items():
        use, column = model.uses[name], pd.Series(track.values)
        if use.logged and pd.api.types.is_numeric_dtype(column) and (column > 0).all():
            column = pd.Series(np.log(column))
        tracks += [(name, replace(track, values=values)) for values in as_features(column, bool(use.levels))]
    for visits in cohort.markers:
        data, time = visits.measurements, np.where(visits.before_followup, -np.inf, visits.time)
        last = data.response / data.trials
        previous = np.where(first_rows(data.subject), last, np.roll(last, 1))
        tracks += [("", Track(data.subject, time, values)) for values in (last, previous)]
    return tracks


def _read_weights(
    model: Specification, tables: Tables, ids: pd.Index, schedule: Schedule, weights: BySubject | pd.DataFrame
) -> dict[tuple[Name, float], pd.Series]:
    windows = [(name, horizon) for name in schedule.names for horizon in schedule.horizons.tolist()]
    if schedule.notes and schedule.given is None:
        raise InputError('weights are by subject, and landmark="last" scores several visits of each. Use censoring=.')
    if isinstance(weights, pd.DataFrame):
        check_names("column of weights", ["id", "landmark", "horizon", "weight"], weights.columns)
        return {window: _rows_of(weights, *window) for window in windows}
    if len(windows) > 1:
        raise InputError("Weights differ by landmark and horizon. Give a table of id, landmark, horizon and weight.")
    values = by_subject("weights", weights, tables, ids, model.id)
    return {windows[0]: pd.to_numeric(values, errors="coerce")}


def _rows_of(table: pd.DataFrame, name: Name, horizon: float) -> pd.Series:
    parts = [
        rows
        for (start, length), rows in table.groupby(["landmark", "horizon"])
        if agree(length, horizon) and (isinstance(name, str) or agree(start, name))
    ]
    if not parts or (rows := pd.concat(parts)).id.duplicated().any():
        raise InputError(f"weights needs one row for each subject at landmark {name} and horizon {horizon:g}.")
    return pd.to_numeric(rows.set_index("id").weight, errors="coerce")


def _same_weights(
    first: dict[tuple[Name, float], pd.Series] | None, second: dict[tuple[Name, float], pd.Series] | None
) -> bool:
    if first is None or second is None:
        return first is second
    aligned = (a.align(b) for a, b in zip(first.values(), second.values(), strict=True))
    return all(np.allclose(a, b, equal_nan=True) for a, b in aligned)
