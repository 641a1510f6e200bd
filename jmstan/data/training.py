"""What a fit remembers of its training data, against which every later table and question is held."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from jmstan.data.cohort import Cohort, MarkerVisits
from jmstan.data.schema import Layout, Range
from jmstan.formula.uses import Use
from jmstan.support.arrays import ROUND_OFF, Array, at_most, first_rows

Spans = tuple[tuple[float, float], ...]
# Numbers that are only ever compared for equality and take more values than this are names, such as postcodes.
MOST_CODES = 20
# A record's digest has this many bits more than it takes to count the subjects.
SPARE_BITS = 16


@dataclass(frozen=True)
class VisitPattern:
    """Of one marker in training. A fit of format 1 has only `values`."""

    values: tuple[float, float]  # the least and the greatest, on the link scale
    times: Range | None = None
    gap: float | None = None  # the median time between a subject's visits
    long_gap: float | None = None  # its 99th percentile
    longest_gap: float | None = None
    largest_step: float | None = None  # between successive values on the link scale, but for one in a thousand
    # For high values and, negated, for low ones: each (time, mean so far) that no history passes in both.
    extremes: tuple[Spans, Spans] | None = None

    @classmethod
    def of(cls, visits: MarkerVisits, linked: Array, subjects: int) -> VisitPattern:
        gaps = gaps_between(visits.frame.subject, visits.time)
        typical = np.quantile(gaps, [0.5, 0.99, 1]).tolist() if len(gaps) else [None] * 3
        steps = np.abs(np.diff(linked))[~first_rows(visits.frame.subject)[1:]]
        step = float(np.quantile(steps, 0.999, method="higher")) if len(steps) else None
        times = Range.of(visits.time, subjects, signed=True) if np.ptp(visits.time) else None
        lasted, mean = running_means(visits.frame.subject, visits.time, linked)
        extremes = _frontier(lasted, mean), _frontier(lasted, -mean)
        return cls(
            (float(linked.min()), float(linked.max())), times, typical[0], typical[1], typical[2], step, extremes
        )

    def outlasts(self, lasted: Array, mean: Array) -> Array:
        """Whether no training subject kept so high or so low a mean for so long."""
        beyond = np.zeros(len(mean), bool)
        for sign, frontier in zip((1, -1), self.extremes or (), strict=False):
            times, means = np.transpose(frontier)
            place = np.searchsorted(times, lasted * (1 - ROUND_OFF))
            beyond |= ~at_most(sign * mean, means[np.minimum(place, len(means) - 1)])
        return beyond


@dataclass(frozen=True)
class Training:
    layout: Layout
    markers: tuple[VisitPattern, ...]
    at_risk: tuple[tuple[Spans, ...], ...]  # by cause and stratum: when anybody was
    eventless: tuple[tuple[tuple[str, str], ...], ...]  # by cause: each factor and level without an event
    first_events: float  # the time by which one event in a hundred had happened
    fingerprint: str
    records: str | None  # each subject's short digest; None in a fit of format 1
    # Each association's 2.5%, 50% and 97.5% points, from the rough fit of the markers.
    associations: Mapping[str, tuple[float, float, float]] = field(default_factory=dict)

    @property
    def entry(self) -> float:
        return min(spans[0][0] for spans in self.at_risk[0] if spans)

    @property
    def follow_up(self) -> float:
        return max(spans[-1][1] for spans in self.at_risk[0] if spans)

    def is_of(self, cohort: Cohort) -> bool:
        if self.records is not None:
            return fingerprint(cohort) == self.fingerprint
        # Format 1 knows the outcomes and measurements, but not whose they are; and roughly the covariates' sizes.
        rows = cohort.follow_up
        parts = [rows.entry, rows.exit, *(rows.exit[rows.status == cause] for cause in np.unique(rows.status))]
        parts += [visits.measurements.response for visits in cohort.markers]
        digest = hashlib.sha256(b"".join(sorted((np.sort(x) + 0.0).astype("<f4").tobytes() for x in parts)))
        ranges = ((self.layout.range_of(name), values) for name, values in numeric_columns(cohort).items())
        return digest.hexdigest() == self.fingerprint and not any(
            limits.is_impossible(values).mean() > 0.5 for limits, values in ranges if limits
        )

    def overlap(self, cohort: Cohort) -> int:
        """How many of these subjects have a training subject's record, unless chance could give that many."""
        if self.records is None:
            return len(cohort) * self.is_of(cohort)
        known = np.frombuffer(base64.b64decode(self.records), "<u8")
        count = int(np.isin(_shortened(cohort.records(), len(known)), known).sum())
        by_chance = len(cohort) / 2**SPARE_BITS
        return count if count > by_chance + 4 * np.sqrt(by_chance) else 0


def fingerprint(cohort: Cohort) -> str:
    """Of all that the model reads, in any order and under any ids."""
    return hashlib.sha256(np.sort(cohort.records()).astype("<u8").tobytes()).hexdigest()


def short_records(cohort: Cohort) -> str:
    """Digests that recognise a subject's whole record, and are too short to recover one by guessing."""
    return base64.b64encode(np.sort(_shortened(cohort.records(), len(cohort))).astype("<u8").tobytes()).decode()


def describe_layout(cohort: Cohort, uses: Mapping[str, Use], id_column: str) -> Layout:
    columns = dict(cohort.columns)
    for name, values in numeric_columns(cohort).items():
        use, distinct = uses.get(name, Use()), len(np.unique(values))
        is_name = name == id_column or (use.only_compared and distinct > MOST_CODES)
        if name in columns and distinct > 1 and not is_name and (use.as_amount or not use.levels):
            columns[name] = replace(columns[name], range=Range.of(values, len(cohort), use.logged))
    changing = tuple(name for name, track in cohort.marker_covariates.tracks.items() if track.varies.any())
    return Layout(columns, changing)


def numeric_columns(cohort: Cohort) -> dict[str, Array]:
    columns = {name: track.values for name, track in cohort.marker_covariates.tracks.items()}
    for name, track in cohort.event_covariates.tracks.items():
        shared = name in columns and not isinstance(track.values, pd.Categorical)
        columns[name] = np.r_[track.values, columns[name]] if shared else track.values
    columns |= {name: each.frame.columns[name] for each in cohort.markers for name in (each.name, *each.exposures)}
    return {name: values for name, values in columns.items() if not isinstance(values, pd.Categorical)}


def gaps_between(subject: Array, time: Array) -> Array:
    """Of rows in order of subject and time."""
    gaps = np.diff(time)[~first_rows(subject)[1:]]
    return gaps[gaps > 0]


def running_means(subject: Array, time: Array, values: Array) -> tuple[Array, Array]:
    """At each visit, the time since the subject's first, and the mean of its values so far."""
    first, total = np.searchsorted(subject, subject), np.cumsum(values)
    return time - time[first], (total - total[first] + values[first]) / (np.arange(len(values)) - first + 1)


def _frontier(lasted: Array, mean: Array) -> Spans:
    order = np.lexsort((-mean, -lasted))
    best = np.maximum.accumulate(mean[order])
    rows = order[np.diff(best, prepend=-np.inf) > 0][::-1]
    return tuple(zip(lasted[rows].tolist(), mean[rows].tolist(), strict=True))


def merge_spans(start: Array, stop: Array) -> Spans:
    if not len(start):
        return ()
    order = np.argsort(start)
    start, reach = start[order], np.maximum.accumulate(stop[order])
    first = np.r_[True, start[1:] > reach[:-1]]
    return tuple(zip(start[first].tolist(), reach[np.roll(first, -1)].tolist(), strict=True))


def _shortened(records: Array, subjects: int) -> Array:
    return records >> np.uint64(64 - subjects.bit_length() - SPARE_BITS)
