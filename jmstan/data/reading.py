"""Check users' tables against a model, and build the cohort. docs/data.md states the rules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from jmstan.data.cells import CellReader
from jmstan.data.clocks import check_covariates, check_visit_clock
from jmstan.data.cohort import Cohort, FollowUp, MarkerVisits
from jmstan.data.columns import codes_of, is_missing, join_columns
from jmstan.data.covariates import Covariates, Track
from jmstan.data.measurements import read_measurements
from jmstan.data.outcomes import check_status_coding, count_statuses, read_follow_up, read_periods, recorded_events
from jmstan.data.repeats import check_copies, check_one_test, replicates
from jmstan.data.schema import Layout
from jmstan.data.sources import Source, Visits, open_tables
from jmstan.data.tables import Frames, read_frames
from jmstan.formula.evaluate import evaluate_numbers
from jmstan.formula.frame import Frame, name_subjects
from jmstan.formula.syntax import Name, Node, names_in
from jmstan.spec.model import Specification
from jmstan.support.arrays import Array, at_most, first_rows
from jmstan.support.errors import InputError, check_names

Names = str | Iterable[str]
DROPS = ("missing", "after_exit")


@dataclass(frozen=True)
class Rules:
    """The user's word on how tables are read; see FitOptions."""

    drop: tuple[str, ...] = ()
    check_units: bool = True
    trust: tuple[str, ...] = ()

    @classmethod
    def of(cls, model: Specification, drop: Names = (), check_units: bool = True, trust: Names = ()) -> Rules:
        drop, trust = as_names("drop", drop), as_names("trust", trust)
        check_names("drop", drop, DROPS)
        check_names("column to trust", trust, dict.fromkeys(model.columns))
        return cls(drop, check_units, trust)


def as_names(option: str, given: Names) -> tuple[str, ...]:
    if not isinstance(given, Iterable):
        raise InputError(f"{option} takes a name or a list of names, not {given!r}.")
    return (given,) if isinstance(given, str) else tuple(given)


def read_cohort(
    model: Specification,
    visits: Visits,
    subjects: Source | None,
    rules: Rules | None = None,
    layout: Layout | None = None,
) -> Cohort:
    """A cohort with its outcomes. Its order follows the data alone, not the rows' order or the ids.

    Without `layout` these are training data; with it, they are read as that fit's were.
    """
    reader = _Reader(model, rules or Rules(), layout)
    outcome = [node for cause in model.causes for node in cause.outcome]
    tables = reader.frames(visits, subjects, outcome)
    follow_up = read_follow_up(model, tables.subjects)
    if layout is None:
        check_status_coding(model, tables.subjects, tables.columns, reader.rules.trust)
    cohort = reader.cohort(reader.within_follow_up(tables, follow_up), follow_up)
    if layout is None:
        check_covariates(model, cohort, reader.rules.trust)
    return replace(cohort.take(_order_by_content(cohort)), statuses=count_statuses(model, tables.subjects, follow_up))


def read_again(model: Specification, visits: Visits, subjects: Source | None, drop: Names, layout: Layout) -> Cohort:
    """A fit's own training data, which were judged when it was made."""
    return read_cohort(model, visits, subjects, Rules.of(model, drop, False, model.columns), layout)


def read_histories(
    model: Specification,
    visits: Visits | None,
    subjects: Source | None,
    layout: Layout | None,
    until: float = np.inf,
    trust: tuple[str, ...] | None = None,
) -> Cohort:
    """New subjects in order of id. Outcomes and values after `until` are not read, so they cannot leak.

    Without `trust`, as for the plan of a simulation, nothing is judged.
    """
    reader = _Reader(model, Rules(trust=model.columns if trust is None else trust), layout, until)
    tables = reader.frames(visits, subjects, [cause.entry for cause in model.causes[:1] if cause.entry])
    return reader.cohort(reader.known(tables), read_periods(model, tables.subjects))


def read_recorded_events(model: Specification, table: pd.DataFrame, layout: Layout, ids: pd.Index) -> Array | None:
    """The time of each new subject's event, if the table happens to say. It can only add a flag, never an error."""
    names = list(names_in(*(node for cause in model.causes for node in (*cause.ends, cause.status))))
    if model.is_binary or not set(names) <= set(table.columns) or not table.columns.is_unique:
        return None
    subject = ids.get_indexer(table[model.id])
    try:
        cells = CellReader(model, layout, model.columns)
        rows = Frame({name: cells.read(table, name, table[model.id].to_numpy()) for name in names}, subject, ids)
        lacking = np.any([_is_lacking(model, rows, name) for name in names], axis=0)
        return recorded_events(model, rows.take((subject >= 0) & ~lacking))
    except InputError:
        return None


@dataclass
class _Reader:
    model: Specification
    rules: Rules
    layout: Layout | None
    until: float | None = None  # set when reading new subjects
    counts: Counter[str] = field(default_factory=Counter)
    later: dict[str, tuple[Array, Array]] = field(default_factory=dict)

    @property
    def changing(self) -> Collection[str] | None:
        """The marker covariates that change over time; None to find out."""
        return self.layout.changing if self.layout else None

    def frames(self, visits: Visits | None, subjects: Source | None, outcome: list[Node]) -> Frames:
        visits, subjects = open_tables(self.model, visits, subjects)
        cells = CellReader(self.model, self.layout, self.rules.trust)
        tables = self.complete(read_frames(self.model, visits, subjects, outcome, self.counts, cells), outcome)
        check_one_test(self.model, visits, self.rules.trust)
        return tables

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
                absent = np.bincount(rows.subject, _is_lacking(self.model, rows, name), len(absent)) > 0
            else:
                for frame in sources:
                    absent[frame.subject[~is_missing(frame.columns[name])]] = False
            self._missing(name, rows.ids[absent], "subjects", is_covariate=name not in names_in(*outcome))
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
            time[~blank] = evaluate_numbers(Name(self.model.time), frame.take(~blank))
            visits.append(frame.assign(self.model.time, time))
        return replace(
            tables,
            subjects=keep(rows, np.ones(len(rows), bool)),
            visits=tuple(visits),
            position=tables.position[~lacking],
        )

    def within_follow_up(self, tables: Frames, follow_up: FollowUp) -> Frames:
        def late(name: str, frame: Frame, measured: Array) -> Array:
            time = frame.columns[self.model.time]
            if self.rules.check_units:
                check_visit_clock(self.model, frame.subject[measured], time[measured], follow_up)
            # Where events are only found at inspections, a marker may be measured after the last of them.
            ends = np.where((follow_up.status == 0) & self.model.has_intervals, np.inf, follow_up.exit)
            after = measured & ~at_most(time, ends[frame.subject])
            if after.any() and "after_exit" not in self.rules.drop:
                raise InputError(
                    f"{name} has {after.sum():,} visits whose {self.model.time} is after the end of follow-up "
                    f"({self.model.causes[0].ends[-1]}), for {frame.who(after)}. Correct them, or leave them out with "
                    'drop="after_exit".'
                )
            self.counts[f"{name}: visits dropped after exit"] += after.sum()
            return after

        return self._without(tables, late)

    def known(self, tables: Frames) -> Frames:
        def late(name: str, frame: Frame, measured: Array) -> Array:
            time = frame.columns[self.model.time]
            after = measured & ~at_most(time, self.until)
            self.later[name] = frame.subject[after], time[after]
            return after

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
        start = np.zeros(len(rows)) if entry is None else evaluate_numbers(entry, rows)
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
        return Cohort(
            rows.ids,
            markers,
            follow_up,
            covariates,
            Covariates(rows.ids, event_tracks),
            tables.columns,
            tables.position,
            counts,
            later=self.later,
        )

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
        family = self.model.families[number]
        measurements = read_measurements(marker, family, self._readable(frame, marker.name, family.is_discrete))
        kept = (*names, time, marker.name, *marker.offset_columns)
        design = replace(frame, columns={name: frame.columns[name] for name in kept})
        visits = MarkerVisits(
            marker.name, measurements, frame.columns[time], design, marker.before_followup, marker.offset_columns
        )
        if marker.name not in self.rules.trust:
            check_copies(visits)
        self.counts[f"{marker.name}: replicates at the same time"] += replicates(visits).sum()
        return visits

    def _readable(self, frame: Frame, name: str, is_whole: bool) -> Frame:
        """An impossible value costs its subject the risk. Its logarithm must not cost the others theirs."""
        limits = self.layout.range_of(name) if self.layout and name not in self.rules.trust else None
        if limits is None:
            return frame
        values, usual = frame.columns[name], np.ceil(limits.usual[0]) if is_whole else limits.usual[1]
        return frame.assign(name, np.where(limits.is_impossible(values), usual, values))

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

    def _missing(self, name: str, ids: pd.Index, what: str, is_covariate: bool = False) -> None:
        if len(ids) and "missing" not in self.rules.drop:
            remedy = f"remove those {what}" if self.predicting else f'leave those {what} out with drop="missing"'
            if is_covariate and self.layout is None and not self.predicting:
                remedy = f"give `fit` a list of imputed subject tables (docs/imputation.md), or {remedy}"
            dates, (*clocks, _) = self.model.calendar, self.model.causes[0].outcome
            name += f" or {dates.origin}" if dates and name in (self.model.time, *names_in(*clocks)) else ""
            raise InputError(f"{name} is missing for {name_subjects(ids)}. Fill it in, or {remedy}.")


def _is_lacking(model: Specification, rows: Frame, name: str) -> Array:
    """An interval may be open at one end, so its cell is lacking only if the other end's is empty too."""
    cause = model.causes[0]
    names = names_in(*cause.ends) if name in cause.open_ends else [name]
    return np.all([is_missing(rows.columns[each]) for each in names], axis=0)


def _order_by_content(cohort: Cohort) -> Array:
    keys = []
    for covariates in (cohort.marker_covariates, cohort.event_covariates):
        keys += [codes_of(track.values)[first_rows(track.subject)] for track in covariates.tracks.values()]
    for marker in cohort.markers:
        subject = marker.measurements.subject
        keys += [np.bincount(subject, x, len(cohort)) for x in (marker.time, marker.measurements.response, None)]
    return np.lexsort((cohort.records(), *keys, cohort.follow_up.entry, cohort.follow_up.status, cohort.follow_up.exit))
