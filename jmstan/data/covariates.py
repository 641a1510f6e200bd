"""Covariates over time. Each holds its last recorded value, so a future value is never used."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from jmstan.data.columns import codes_of, is_missing
from jmstan.formula.frame import Column, Frame
from jmstan.support.arrays import Array, at_most, first_rows, pairs, rows_of
from jmstan.support.errors import InputError


@dataclass(frozen=True)
class Track:
    """The changes of one covariate, by subject and time. A value that always held has time -inf."""

    subject: Array
    time: Array
    values: Column

    @classmethod
    def from_records(cls, subject: Array, time: Array, values: Column) -> Track:
        order = np.lexsort((codes_of(values), time, subject))
        order = order[~is_missing(values)[order]]
        codes = codes_of(values)[order]
        order = order[first_rows(subject[order]) | (codes != np.roll(codes, 1))]
        return cls(subject[order], time[order], values[order])

    @property
    def varies(self) -> Array:
        """A mask of the records that replace an earlier one."""
        return ~first_rows(self.subject)

    def from_the_start(self) -> Track:
        return Track(self.subject, np.where(self.varies, self.time, -np.inf), self.values)


@dataclass(frozen=True)
class Covariates:
    ids: pd.Index
    tracks: Mapping[str, Track]

    def at(self, subject: Array, time: Array, names: Iterable[str]) -> Frame:
        """The values in force at each time. Names that are not covariates are passed over."""
        frame = Frame({}, subject, self.ids)
        for name in (name for name in names if name in self.tracks):
            track = self.tracks[name]
            if len(track.subject) == len(self.ids) and np.isneginf(track.time).all():
                frame = frame.assign(name, track.values[subject])
                continue
            rows = np.searchsorted(pairs(track.subject, track.time), pairs(subject, time), side="right") - 1
            if (early := np.append(track.subject, -1)[rows] != subject).any():
                raise InputError(
                    f"{name} changes over time and has no value yet at time {time[early].min():.4g} for "
                    f"{frame.who(early)}; a later value is never used. Add a visit row at time 0 (its marker may "
                    f"be empty), or a column {name} with the starting value to the subject table."
                )
            frame = frame.assign(name, track.values[rows])
        return frame

    def changes(self, names: Iterable[str]) -> tuple[Array, Array]:
        """The subject and time of every change in the named covariates, a first value included."""
        tracks = [self.tracks[name] for name in names if name in self.tracks]
        return (
            np.concatenate([np.empty(0, int), *(track.subject[np.isfinite(track.time)] for track in tracks)]),
            np.concatenate([np.empty(0), *(track.time[np.isfinite(track.time)] for track in tracks)]),
        )

    def carried_back(self, until: Array) -> Covariates:
        """Each subject's first values have always held, if they are known by its time in `until`."""
        tracks = {
            name: replace(x, time=np.where(x.varies | ~at_most(x.time, until[x.subject]), x.time, -np.inf))
            for name, x in self.tracks.items()
        }
        return Covariates(self.ids, tracks)

    def take(self, chosen: Array, until: Array) -> Covariates:
        tracks = {}
        for name, track in self.tracks.items():
            rows, subject = rows_of(track.subject, chosen)
            known = at_most(track.time[rows], until[subject])
            time = np.minimum(track.time[rows], until[subject])
            tracks[name] = Track(subject[known], time[known], track.values[rows[known]])
        return Covariates(self.ids[chosen], tracks)
