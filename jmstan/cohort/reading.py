"""Check users' tables against a model, and build the cohort. docs/data.md states the rules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jmstan.arrays import Array, first_rows
from jmstan.cohort.cohort import Cohort, FollowUp, MarkerVisits
from jmstan.cohort.columns import codes_of, is_missing, join_columns
from jmstan.cohort.covariates import Covariates, Track
from jmstan.cohort.measurements import read_measurements
from jmstan.cohort.outcomes import censored_labels, check_new_time_units, check_time_units, read_follow_up, read_periods
from jmstan.cohort.sources import Source, Visits
from jmstan.cohort.tables import Frames, read_frames
from jmstan.errors import InputError, check_names
from jmstan.formula.evaluate import evaluate_numbers
from jmstan.formula.frame import Frame, name_subjects
from jmstan.formula.syntax import Name, Node, names_in

if TYPE_CHECKING:
    from jmstan.model import JointModel

DROPS = ("missing", "after_exit")


def read_cohort(
    model: JointModel,
    visits: Visits,
    subjects: Source | None,
    drop: str | Iterable[str] = (),
    check_units: bool = True,
    changing: Collection[str] | None = None,
) -> Cohort:
    """A cohort with its outcomes. Its order follows the data alone, not the rows' order or the ids."""
    drop = [drop] if isinstance(drop, str) else list(drop)
    check_names("drop", drop, DROPS)
    reader = _Reader(model, drop, changing)
    outcome = [node for cause in model.causes for node in cause.outcome]
    tables = reader.complete(read_frames(model, visits, subjects, outcome, reader.counts), outcome)
    follow_up = read_follow_up(model, tables.subjects)
    reader.counts.update(censored_labels(model, tables.subjects))
    cohort = reader.cohort(reader.within_follow_up(tables, follow_up, check_units), follow_up)
    return cohort.take(_order_by_content(cohort))


def read_histories(
    model: JointModel,
    visits: Visits,
    subjects: Source | None,
    changing: Collection[str] | None,
    until: float = np.inf,
    follow_up: float = np.inf,
) -> Cohort:
    """New subjects in order of id. Outcomes and values after `until` are not read, so they cannot leak.

    `follow_up` is that of the training data, against which the unit of time is checked.
    """
    reader = _Reader(model, (), changing, until)
    entry = [cause.entry for cause in model.causes[:1] if cause.entry]
    tables = reader.complete(read_frames(model, visits, subjects, entry, reader.counts), entry)
    return reader.cohort(reader.known(tables, follow_up), read_periods(model, tables.subjects))


@dataclass
class _Reader:
    model: JointModel
    drop: Collection[str]
    changing: Collection[str] | None  # the marker covariates that change over time; None to find out
    until: float | None = None  # set when reading new subjects
    counts: Counter[str] = field(default_factory=Counter)

    @property
    def predicting(self) -> bool:
        return self.until is not None

    def complete(self, tables: Frames, outcome: list[Node]) -> Frames:
        """Refuse or drop subjects without an outcome or a covariate, and visits without a time."""
        rows = tables.subjects
        lacking = np.zeros(len(rows.ids), bool)
        covariates = self._covariates((*self.model.marker_covariates, *self.model.event_covariates))
        by_subject = {*names_in(*outcome), *self._covariates(self.model.event_covariates)}
        for name in dict.fromkeys([*names_in(*outcome), *covariates]):
            sources = [frame for frame in (rows, *tables.visits) if name in frame.columns]
            absent = np.ones(len(lacking), bool)
            if sources[0] is rows and (name in by_subject or len(sources) == 1):
                absent = np.bincount(rows.subject, is_missing(rows.columns[name]), len(absent)) > 0
            else:
                for frame in sources:
                    absent[frame.subject[~is_missing(frame.columns[name])]] = False
            self._missing(name, rows.ids[absent], "subjects")
            lacking |= absent
        self.counts["subjects dropped for a missing value"] += lacking.sum()
        if lacking.all():
            raise InputError("No subject is left once those with missing values are dropped.")
        ids, number = rows.ids[~lacking], np.cumsum(~lacking) - 1

        def keep(frame: Frame, mask: Array) -> Frame:
            kept = frame.take(mask & ~lacking[frame.subject])
            return Frame(kept.columns, number[kept.subject], ids)

        visits = []
        for position, frame in enumerate(tables.visits):
            self.counts["visits of dropped subjects"] += lacking[frame.subject].sum()
            timed = ~is_missing(frame.columns[self.model.time])
            untimed = ~timed & ~lacking[frame.subject] & self._measured(tables, position)
            self._missing(self.model.time, frame.ids[frame.subject[untimed]], "visits")
            self.counts["visits dropped for a missing value"] += untimed.sum()
            frame = keep(frame, timed | ~untimed)
            # A row without a time or a measurement can still carry a subject's covariates.
            blank = is_missing(frame.columns[self.model.time])
            time = np.full(len(frame), -np.inf)
            time[~blank] = evaluate_numbers(Name(self.model.time), frame.take(~blank), {})
            visits.append(frame.assign(self.model.time, time))
        return replace(tables, subjects=keep(rows, np.ones(len(rows), bool)), visits=tuple(visits))

    def within_follow_up(self, tables: Frames, follow_up: FollowUp, check_units: bool) -> Frames:
        def late(name: str, frame: Frame, measured: Array) -> Array:
            time = frame.columns[self.model.time]
            if check_units:
                check_time_units(self.model, frame.subject[measured], time[measured], follow_up)
            after = measured & (time > follow_up.exit[frame.subject] * (1 + 1e-9))
            if after.any() and "after_exit" not in self.drop:
                raise InputError(
                    f"{name} has {after.sum():,} visits whose {self.model.time} is after the end of follow-up "
                    f"({self.model.causes[0].exit}), for {frame.who(after)}. Correct them, or leave them out with "
                    'drop="after_exit".'
                )
            self.counts[f"{name}: visits dropped after exit"] += after.sum()
            return after

        return self._without(tables, late)

    def known(self, tables: Frames, follow_up: float) -> Frames:
        def late(name: str, frame: Frame, measured: Array) -> Array:
            time = frame.columns[self.model.time]
            check_new_time_units(self.model, time[measured], follow_up)
            return measured & (time > self.until)

        return self._without(tables, late)

    def _without(self, tables: Frames, late: Callable[[str, Frame, Array], Array]) -> Frames:
        """Blank each marker's late values. Their rows may still carry other markers and covariates."""
        visits = list(tables.visits)
        for position, marker in zip(tables.table_of_marker, self.model.marker_list, strict=True):
            if not marker.before_followup:
                values = visits[position].columns[marker.name].copy()
                after = late(marker.name, visits[position], ~is_missing(values))
                values[after] = np.nan
                visits[position] = visits[position].assign(marker.name, values)
                self.counts[f"{marker.name}: empty values skipped"] -= after.sum()
        return replace(tables, visits=tuple(visits))

    def cohort(self, tables: Frames, follow_up: FollowUp) -> Cohort:
        entry = self.model.causes[0].entry
        rows = tables.subjects
        start = np.zeros(len(rows)) if entry is None else evaluate_numbers(entry, rows, {})
        since = np.where(start == follow_up.entry[rows.subject], -np.inf, start)
        marker_tracks, event_tracks = {}, {}
        for name in self._covariates(self.model.marker_covariates):
            track = self._track(name, tables, since, use_visits=True)
            changes = track.varies.any() if self.changing is None else name in self.changing
            marker_tracks[name] = track if changes else track.from_the_start()
        for name in self._covariates(self.model.event_covariates):
            from_visits = name not in rows.columns
            track = event_tracks[name] = self._track(name, tables, since, from_visits).from_the_start()
            varies = track.varies & (track.time <= (np.inf if self.until is None else self.until))
            if from_visits and varies.any():
                raise InputError(
                    f"{name} is in the event formula but varies between the visits of "
                    f"{name_subjects(rows.ids[track.subject[varies]])}. Put its starting value in the subject "
                    "table, or give its changes as start-stop rows with Surv(start, stop, status)."
                )
        covariates = Covariates(rows.ids, marker_tracks)
        markers = tuple(self._marker(tables, number, covariates) for number in range(len(self.model.marker_list)))
        counts = {reason: int(count) for reason, count in self.counts.items() if count}
        return Cohort(rows.ids, markers, follow_up, covariates, Covariates(rows.ids, event_tracks), counts)

    def _marker(self, tables: Frames, number: int, covariates: Covariates) -> MarkerVisits:
        marker, time = self.model.marker_list[number], self.model.time
        frame = tables.visits[tables.table_of_marker[number]]
        empty = is_missing(frame.columns[marker.name])
        self.counts[f"{marker.name}: empty values skipped"] += empty.sum()
        frame = frame.take(~empty)
        names = self._covariates(marker.factors)
        changing = [name for name in names if not np.isneginf(covariates.tracks[name].time).all()]
        own = [name for name in changing if name in frame.columns]
        for name in (*own, *marker.option_columns):
            blank = is_missing(frame.columns[name])
            if self.predicting and name in own and name not in (self.changing or ()):
                continue
            self._missing(name, frame.ids[frame.subject[blank]], "visits")
            self.counts["visits dropped for a missing value"] += blank.sum()
            frame = frame.take(~blank)
        for name in names:
            if name in frame.columns and not is_missing(frame.columns[name]).any():
                continue
            if name in frame.columns:
                self.counts[f"{name}: empty cells filled from the subject's other rows"] += is_missing(
                    frame.columns[name]
                ).sum()
            frame = frame.assign(name, covariates.at(frame.subject, frame.columns[time], [name]).columns[name])
        keys = [codes_of(frame.columns[name]) for name in (*names, *marker.option_columns, marker.name, time)]
        frame = frame.take(np.lexsort((*keys, frame.subject)))
        measurements = read_measurements(marker, self.model.families[number], frame)
        design = replace(frame, columns={name: frame.columns[name] for name in (*names, time)})
        return MarkerVisits(measurements, frame.columns[time], design, marker.before_followup)

    def _track(self, name: str, tables: Frames, since: Array, use_visits: bool) -> Track:
        sources = [(tables.subjects, since)]
        sources += [(frame, frame.columns[self.model.time]) for frame in tables.visits if use_visits]
        sources = [(frame, time) for frame, time in sources if name in frame.columns]
        return Track.from_records(
            np.concatenate([frame.subject for frame, _ in sources]),
            np.concatenate([time for _, time in sources]),
            join_columns([frame.columns[name] for frame, _ in sources]),
        )

    def _covariates(self, factors: Iterable[Node]) -> list[str]:
        return [name for name in names_in(*factors) if name != self.model.time]

    def _measured(self, tables: Frames, position: int) -> Array:
        markers = zip(self.model.marker_list, tables.table_of_marker, strict=True)
        columns = [tables.visits[position].columns[marker.name] for marker, at in markers if at == position]
        return ~np.all([is_missing(column) for column in columns], axis=0)

    def _missing(self, name: str, ids: pd.Index, what: str) -> None:
        if len(ids) and "missing" not in self.drop:
            remedy = f"remove those {what}" if self.predicting else f'leave those {what} out with drop="missing"'
            raise InputError(f"{name} is missing for {name_subjects(ids)}. Fill it in, or {remedy}.")


def _order_by_content(cohort: Cohort) -> Array:
    keys = []
    for covariates in (cohort.marker_covariates, cohort.event_covariates):
        keys += [codes_of(track.values)[first_rows(track.subject)] for track in covariates.tracks.values()]
    for marker in cohort.markers:
        subject = marker.measurements.subject
        keys += [np.bincount(subject, x, len(cohort)) for x in (marker.time, marker.measurements.response, None)]
    return np.lexsort((*keys, cohort.follow_up.entry, cohort.follow_up.status, cohort.follow_up.exit))
