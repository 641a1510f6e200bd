"""A validated cohort. Subjects are numbered from 0, and every array of rows is sorted by subject."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from jmstan.components.families.base import Measurements
from jmstan.data.covariates import Covariates
from jmstan.data.schema import ColumnDescription
from jmstan.formula.frame import Column, Frame
from jmstan.support.arrays import Array, at_most, first_rows, last_rows, pairs, rows_of


@dataclass(frozen=True)
class MarkerVisits:
    name: str
    measurements: Measurements
    time: Array
    frame: Frame  # the covariates, the time, and the marker as it was recorded
    before_followup: bool
    exposures: tuple[str, ...] = ()  # the columns of its offset, which the frame also has

    @property
    def recorded(self) -> Column:
        return self.frame.columns[self.name]

    def take(self, chosen: Array, until: Array) -> MarkerVisits:
        rows, subject = rows_of(self.measurements.subject, chosen)
        known = self.before_followup | at_most(self.time[rows], until[subject])
        return self._rows(rows[known], subject[known], self.frame.ids[chosen])

    def spaced(self, gap: float) -> MarkerVisits:
        """From each subject's last visit backwards, those at least `gap` before the next that is kept.

        The choice rests on the times alone, so replicates stay together.
        """
        subject, is_kept = self.measurements.subject, np.zeros(len(self.time), bool)
        keys, rows = pairs(subject, self.time), np.flatnonzero(last_rows(subject))
        while len(rows):
            is_kept[rows] = True
            earlier = np.searchsorted(keys, keys[rows] - 1j * gap, side="right") - 1
            rows = earlier[np.append(subject, -1)[earlier] == subject[rows]]
        rows = np.flatnonzero(np.isin(keys, keys[is_kept]))
        return self._rows(rows, subject[rows], self.frame.ids)

    def _rows(self, rows: Array, subject: Array, ids: pd.Index) -> MarkerVisits:
        frame = Frame(self.frame.take(rows).columns, subject, ids)
        return replace(self, measurements=self.measurements.take(rows, subject), time=self.time[rows], frame=frame)


@dataclass(frozen=True)
class FollowUp:
    """Periods at risk, (start, stop]. `cause` is 0 without an event at the stop, else the cause's number."""

    subject: Array
    start: Array
    stop: Array
    cause: Array
    # Under interval censoring, where each subject has one row: an event lies after this time, and by the stop.
    earliest: Array | None = None

    @property
    def survived(self) -> Array:
        """By row, until when there is known to be no event."""
        return self.stop if self.earliest is None else self.earliest

    @property
    def has_intervals(self) -> bool:
        return bool((self.survived < self.stop).any())

    def at_midpoints(self) -> FollowUp:
        """With each event in the middle of its interval: good enough for knots and starting values, and no more."""
        return replace(self, stop=(self.survived + self.stop) / 2, earliest=None)

    @property
    def entry(self) -> Array:
        return self.start[first_rows(self.subject)]

    @property
    def exit(self) -> Array:
        return self.stop[last_rows(self.subject)]

    @property
    def mean_length(self) -> float:
        return float(np.mean(self.exit - self.entry))

    @property
    def status(self) -> Array:
        return self.cause[last_rows(self.subject)]

    def take(self, chosen: Array) -> FollowUp:
        rows, subject = rows_of(self.subject, chosen)
        earliest = None if self.earliest is None else self.earliest[rows]
        return FollowUp(subject, self.start[rows], self.stop[rows], self.cause[rows], earliest)


class StatusCount(NamedTuple):
    """How many subjects' follow-up ends with one value of a status column, and what that became."""

    cause: int
    column: str
    value: str
    subjects: int


@dataclass(frozen=True)
class Cohort:
    ids: pd.Index
    markers: tuple[MarkerVisits, ...]
    follow_up: FollowUp
    marker_covariates: Covariates
    event_covariates: Covariates
    columns: Mapping[str, ColumnDescription]
    position: Array  # each subject's place in the user's subject table, which results keep
    counts: Mapping[str, int] = field(default_factory=dict)  # what was skipped, dropped or filled
    statuses: tuple[StatusCount, ...] = ()
    # Of new subjects, by marker: the subject and time of each value that was not read, as it came after every landmark.
    later: Mapping[str, tuple[Array, Array]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ids)

    def last_visits(self) -> Array:
        """The time of each subject's last value of any marker, or of its entry if that is later."""
        last = self.follow_up.entry.astype(float)
        for visits in (visits for visits in self.markers if not visits.before_followup):
            np.maximum.at(last, visits.frame.subject, visits.time)
        return last

    def records(self) -> Array:
        """A 64-bit digest of all that is known of each subject but the id, to the precision of a 4-byte float."""
        rows = self.follow_up
        parts = [(rows.subject, "", rows.start, rows.stop, rows.cause)]
        if rows.earliest is not None:
            parts.append((rows.subject, "earliest", rows.earliest, rows.stop, rows.cause))
        for visits in self.markers:
            parts.append((visits.frame.subject, visits.name, visits.time, visits.recorded, visits.measurements.trials))
        for group in (self.marker_covariates, self.event_covariates):
            parts += [
                (track.subject, name, track.time, track.values, track.time) for name, track in group.tracks.items()
            ]
        total = np.zeros(len(self), np.uint64)
        for subject, name, *columns in parts:
            mixed = pd.util.hash_array(np.array([name], object))
            for column in columns:
                cells = column if isinstance(column, pd.Categorical) else (column + 0.0).astype(np.float32)
                mixed = pd.util.hash_array(mixed * np.uint64(31) + pd.util.hash_array(cells))
            np.add.at(total, subject, mixed)
        return total

    def in_order(self, table: pd.DataFrame) -> pd.DataFrame:
        """Rows by their `id`, in the order of the user's subject table, and otherwise as they were."""
        rank = self.position[self.ids.get_indexer(table["id"])]
        return table.iloc[np.argsort(rank, kind="stable")].reset_index(drop=True)

    def followed_from(self, time: float) -> Cohort:
        """As if those who entered later had been at risk since then, with the covariates that they entered with."""
        rows = self.follow_up
        return replace(
            self,
            follow_up=replace(rows, start=np.where(first_rows(rows.subject), np.minimum(rows.start, time), rows.start)),
            marker_covariates=self.marker_covariates.carried_back(rows.entry),
        )

    def take(self, chosen: Array, until: Array | None = None) -> Cohort:
        """The chosen subjects (repeats allowed), with only what was known of each at `until`."""
        until = np.full(len(chosen), np.inf) if until is None else until
        return Cohort(
            self.ids[chosen],
            tuple(marker.take(chosen, until) for marker in self.markers),
            self.follow_up.take(chosen),
            self.marker_covariates.take(chosen, until),
            self.event_covariates.take(chosen, until),
            self.columns,
            self.position[chosen],
            self.counts,
            self.statuses,
        )
