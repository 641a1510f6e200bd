"""A validated cohort. Subjects are numbered from 0, and every array of rows is sorted by subject."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from jmstan.arrays import Array, first_rows, last_rows, rows_of
from jmstan.cohort.covariates import Covariates
from jmstan.formula.frame import Frame


@dataclass(frozen=True)
class Measurements:
    """One marker's values, on the modelled scale."""

    subject: Array
    response: Array
    trials: Array
    censoring: Array  # -1: the truth is at most the response; 1: at least; 0: observed

    def take(self, rows: Array, subject: Array) -> Measurements:
        return Measurements(subject, self.response[rows], self.trials[rows], self.censoring[rows])


@dataclass(frozen=True)
class MarkerVisits:
    measurements: Measurements
    time: Array
    frame: Frame
    before_followup: bool

    def take(self, chosen: Array, until: Array) -> MarkerVisits:
        rows, subject = rows_of(self.measurements.subject, chosen)
        known = self.before_followup | (self.time[rows] <= until[subject])
        rows, subject = rows[known], subject[known]
        frame = Frame(self.frame.take(rows).columns, subject, self.frame.ids[chosen])
        return MarkerVisits(self.measurements.take(rows, subject), self.time[rows], frame, self.before_followup)


@dataclass(frozen=True)
class FollowUp:
    """Periods at risk, (start, stop]. `cause` is 0 without an event at the stop, else the cause's number."""

    subject: Array
    start: Array
    stop: Array
    cause: Array

    @property
    def entry(self) -> Array:
        return self.start[first_rows(self.subject)]

    @property
    def exit(self) -> Array:
        return self.stop[last_rows(self.subject)]

    @property
    def status(self) -> Array:
        return self.cause[last_rows(self.subject)]

    def take(self, chosen: Array) -> FollowUp:
        rows, subject = rows_of(self.subject, chosen)
        return FollowUp(subject, self.start[rows], self.stop[rows], self.cause[rows])


@dataclass(frozen=True)
class Cohort:
    ids: pd.Index
    markers: tuple[MarkerVisits, ...]
    follow_up: FollowUp
    marker_covariates: Covariates
    event_covariates: Covariates
    counts: Mapping[str, int] = field(default_factory=dict)  # what was skipped, dropped or filled

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def fingerprint(self) -> str:
        """Of the outcomes and measurements, in any order. It tells cohorts apart and reveals nothing of them."""
        rows = self.follow_up
        parts = [rows.entry, rows.exit, *(rows.exit[rows.status == cause] for cause in np.unique(rows.status))]
        parts += [visits.measurements.response for visits in self.markers]
        return hashlib.sha256(b"".join(sorted((np.sort(x) + 0.0).astype("<f4").tobytes() for x in parts))).hexdigest()

    def take(self, chosen: Array, until: Array | None = None) -> Cohort:
        """The chosen subjects (repeats allowed), with only what was known of each at `until`."""
        until = np.full(len(chosen), np.inf) if until is None else until
        return Cohort(
            self.ids[chosen],
            tuple(marker.take(chosen, until) for marker in self.markers),
            self.follow_up.take(chosen),
            self.marker_covariates.take(chosen, until),
            self.event_covariates.take(chosen, until),
            self.counts,
        )
