"""Kaplan-Meier estimates: of incidence, and of censoring with the influence that accuracy measures need."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from jmstan.support.arrays import Array, at_most


def agree(first: Any, second: Any) -> bool:
    """Whether the times are the same but for round-off."""
    return bool(np.all(at_most(first, second) & at_most(second, first)))


def tied(*times: Array) -> list[Array]:
    """The same arrays, with each run of times that agree but for round-off set to its earliest."""
    distinct, place = np.unique(np.concatenate(times), return_inverse=True)
    begins = np.ones(len(distinct), bool)
    begins[1:] = ~at_most(distinct[1:], distinct[:-1])
    earliest = distinct[begins][np.cumsum(begins) - 1]
    return np.split(earliest[place], np.cumsum([len(each) for each in times[:-1]], dtype=int))


def incidence(time: Array, status: Array, cause: int, at: Array, entry: Array) -> Array:
    """The Aalen-Johansen incidence of a cause, which for a single cause is one minus Kaplan-Meier.

    Each row is at risk over (entry, time], and is passed over if that is empty.
    """
    time, at, entry = tied(time, at, entry)
    time, status, entry = (column[entry < time] for column in (time, status, entry))
    times, place = np.unique(time, return_inverse=True)
    leaving = np.bincount(place)
    at_risk = np.searchsorted(np.sort(entry), times) - np.cumsum(leaving) + leaving
    survived = np.r_[1, np.cumprod(1 - np.bincount(place, status > 0) / at_risk)[:-1]]
    steps = np.r_[0, np.cumsum(survived * np.bincount(place, status == cause) / at_risk)]
    return steps[np.searchsorted(times, at, side="right")]


@dataclass(frozen=True)
class KaplanMeierWeights:
    """1 / G(T-) for an event within the window, 1 / G(end) for a subject past it, and 0 for one censored in it.

    G is the Kaplan-Meier estimate of the censoring time, with events before censorings at a tie.
    """

    weights: Array
    censored: Array  # within the window
    place: Array  # each subject's position among the distinct times; those past the window share the last
    exposed: Array  # by time: how many could be censored
    hazard: Array

    name = "Kaplan-Meier"

    @classmethod
    def of(cls, place: Array, censored: Array) -> KaplanMeierWeights:
        leaving = np.bincount(place, censored)
        exposed = len(place) - np.cumsum(np.bincount(place)) + leaving
        hazard = leaving / np.maximum(exposed, 1)
        uncensored = np.r_[1, np.cumprod(1 - hazard)[:-1]]
        return cls(np.where(censored, 0, 1 / uncensored[place]), censored, place, np.maximum(exposed, 1), hazard)

    def influence(self, terms: Array) -> Array:
        """Each subject's influence on a statistic whose derivative by each log weight is `terms`.

        A subject acts through its own term, and through its part in estimating G.
        """
        by_time = np.bincount(self.place, terms)
        later = (by_time.sum() - np.cumsum(by_time)) / self.exposed
        expected = np.r_[0, np.cumsum(later * self.hazard)]
        total = terms + self.censored * later[self.place] - expected[self.place + self.censored]
        return total - total.mean()

    def mean_among(self, rows: Array, values: Array) -> float:
        """With the weights of these rows' own censoring."""
        return float(self._among(rows).weights @ values[rows] / len(rows))

    def influence_among(self, rows: Array, values: Array) -> Array:
        own, influence = self._among(rows), np.zeros(len(values))
        influence[rows] = own.influence(own.weights * values[rows] / len(rows))
        return influence

    def _among(self, rows: Array) -> KaplanMeierWeights:
        return self.of(self.place[rows], self.censored[rows])
