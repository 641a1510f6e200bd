"""The tables of a standardisation, from each measure's posterior draws."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from jmstan.support.arrays import Array

COLUMNS = ("time", "measure", "cause", "marker", "risk", "mean", "difference", "ratio", "lower", "upper", "flag")


@dataclass(frozen=True)
class Measure:
    name: str
    labels: Mapping[str, str]  # its cause or marker
    times: Array
    draws: Array  # (arms, times, draws); NaN where there is no number
    flags: Array  # (arms, times)

    def at(self, times: Array) -> Measure:
        place = np.searchsorted(self.times, times)
        return replace(self, times=times, draws=self.draws[:, place], flags=self.flags[:, place])

    def against_first(self, compare: np.ufunc, names_causes: bool) -> Measure:
        labels = {"measure": self.name} | ({"cause": self.labels.get("cause", "")} if names_causes else {})
        flags = np.vectorize(_joined, [object])(self.flags[1:], self.flags[:1])
        with np.errstate(divide="ignore", invalid="ignore"):
            return replace(self, labels=labels, draws=compare(self.draws[1:], self.draws[:1]), flags=flags)


@dataclass(frozen=True, repr=False, eq=False)
class Standardised:
    """A population's outcomes under each arm, with 95% intervals. Every table starts with the arms' columns.

    risks: by each time; with competing causes, each one's cumulative incidence.
    restricted_means: the event-free time up to each time.
    markers: each marker's mean on the scale of its formula's left side, had everyone stayed event-free.
    differences, ratios: of each later arm against the first.
    curves, marker_curves: as `risks` and `markers`, on a grid of times.
    """

    risks: pd.DataFrame
    restricted_means: pd.DataFrame
    markers: pd.DataFrame
    differences: pd.DataFrame
    ratios: pd.DataFrame
    curves: pd.DataFrame
    marker_curves: pd.DataFrame
    by: tuple[str, ...]
    clock: str
    start: float
    notes: tuple[str, ...]

    def tables(self) -> dict[str, pd.DataFrame]:
        """Those that have rows, by title, with flags only where there are any."""
        tables = {
            "Risk": self.risks,
            "Restricted mean survival": self.restricted_means,
            "Mean marker": self.markers,
            "Difference from the first arm": self.differences,
            "Ratio to the first arm": self.ratios,
        }
        return {title: x if x.flag.any() else x.drop(columns="flag") for title, x in tables.items() if len(x)}

    def __repr__(self) -> str:
        texts = {title: x.to_string(index=False, float_format="{:.4g}".format) for title, x in self.tables().items()}
        return "\n\n".join(["\n".join(self.notes), *(f"{title}\n{text}" for title, text in texts.items())])


def tabulate(
    arms: pd.DataFrame, times: Array, risks: Sequence[Measure], means: Sequence[Measure], markers: Sequence[Measure]
) -> dict[str, pd.DataFrame]:
    """The tables of `Standardised`, by name."""

    def asked(measures: Sequence[Measure]) -> list[Measure]:
        return [each.at(times) for each in measures]

    def contrasts(measures: Sequence[Measure], compare: np.ufunc) -> list[Measure]:
        return [each.against_first(compare, "cause" in risks[0].labels) for each in asked(measures)]

    return {
        "risks": _table(arms, asked(risks), "risk"),
        "restricted_means": _table(arms, asked(means), "mean"),
        "markers": _table(arms, asked(markers), "mean"),
        "differences": _table(arms[1:], contrasts([*risks, *means, *markers], np.subtract), "difference"),
        "ratios": _table(arms[1:], contrasts([*risks, *means], np.divide), "ratio"),
        "curves": _table(arms, risks, "risk"),
        "marker_curves": _table(arms, markers, "mean"),
    }


def _table(arms: pd.DataFrame, measures: Sequence[Measure], name: str) -> pd.DataFrame:
    """In order of arm, time and measure."""
    tables = []
    for each in measures:
        draws = np.where(np.isfinite(each.draws).all(axis=2, keepdims=True), each.draws, np.nan)
        lower, median, upper = np.quantile(draws, [0.025, 0.5, 0.975], axis=2).reshape(3, -1)
        middle = median if name == "ratio" else draws.mean(axis=2).ravel()
        keys = arms.iloc[np.arange(len(arms)).repeat(len(each.times))].reset_index(drop=True)
        columns = {"time": np.tile(each.times, len(arms)), **each.labels, name: middle, "lower": lower, "upper": upper}
        tables.append(keys.assign(**columns, flag=each.flags.ravel()))
    if not tables:
        return pd.DataFrame(columns=[*arms.columns, "time", name, "lower", "upper", "flag"])
    return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)


def _joined(first: str, second: str) -> str:
    return "; ".join(filter(None, dict.fromkeys(f"{first}; {second}".split("; "))))
