"""A cohort's characteristics, as a paper's first table. It names no subject and no rare label."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from jmstan.data.cohort import Cohort
from jmstan.data.columns import read_column
from jmstan.data.groups import BySubject, read_groups
from jmstan.data.sources import Tables, all_frames
from jmstan.formula.frame import Column, as_labels, label, names_level
from jmstan.formula.uses import Use
from jmstan.model.description import FEWEST_SHARING, is_category
from jmstan.spec.model import Specification
from jmstan.support.arrays import Array, first_rows
from jmstan.support.errors import InputError, check_names

OTHER, ALL, OUTCOME = "other", "all", "outcome"
MOST_GROUPS = 20


def characteristics(
    model: Specification,
    cohort: Cohort,
    tables: Tables | None = None,
    by: BySubject | None = None,
    also: tuple[str, ...] = (),
) -> pd.DataFrame:
    """`by` is a column, a Series or dict by id, or "outcome". `also` are columns of the tables to describe too."""
    members = {ALL: np.ones(len(cohort), bool)}
    if by is not None:
        groups, name = _groups(model, cohort, tables, by)
        members |= {f"{name}{level}": np.asarray(groups == level) for level in groups.categories}
    columns = _covariates(model, cohort) | {name: _column(model, cohort, tables, name) for name in also}
    rows = {("Subjects", ""): [f"{mask.sum():,}" for mask in members.values()]}
    for name, values in (columns | _follow_up(model, cohort)).items():
        for summary, shown in _rows(values, model.uses.get(name) if name not in also else None):
            rows[name, summary] = [_cell(shown[mask]) for mask in members.values()]
    index = pd.MultiIndex.from_tuples(rows, names=["characteristic", "summary"])
    return pd.DataFrame(list(rows.values()), index, list(members))


def _groups(model: Specification, cohort: Cohort, tables: Tables | None, by: BySubject) -> tuple[pd.Categorical, str]:
    frames = [] if tables is None else all_frames(tables)
    if isinstance(by, str) and by == OUTCOME and not any(by in table for table in frames):
        return _outcomes(model, cohort).remove_unused_categories(), ""
    if tables is None:
        raise InputError(f'Without the tables, by can only be "{OUTCOME}".')
    groups = _without_rare(
        as_labels(read_groups("by", by, tables, cohort.ids, model.id).array).rename_categories(label)
    )
    if not 1 < len(groups.categories) <= MOST_GROUPS:
        raise InputError(f"by must give from 2 to {MOST_GROUPS} groups of at least {FEWEST_SHARING} subjects.")
    return groups, f"{by} = " if isinstance(by, str) else ""


def _covariates(model: Specification, cohort: Cohort) -> dict[str, Column]:
    """Each one's first value."""
    tracks = {**cohort.event_covariates.tracks, **cohort.marker_covariates.tracks, **cohort.event_covariates.tracks}
    return {name: track.values[first_rows(track.subject)] for name, track in tracks.items() if name != model.id}


def _column(model: Specification, cohort: Cohort, tables: Tables | None, name: str) -> Column:
    assert tables is not None
    frames = all_frames(tables)
    check_names("column", [name], dict.fromkeys(x for table in frames for x in table.columns if x != model.id))
    table = next(table for table in frames if name in table).dropna(subset=[model.id, name])
    table = table.sort_values(model.time, kind="stable") if model.time in table else table
    first = table[name].set_axis(table[model.id].map(label).astype(object))
    return read_column(first[~first.index.duplicated()].reindex(cohort.ids.map(label)), cohort.ids.to_numpy())


def _follow_up(model: Specification, cohort: Cohort) -> dict[str, Column]:
    columns, rows = {}, cohort.follow_up
    for visits in cohort.markers:
        subject, first = visits.frame.subject, first_rows(visits.frame.subject)
        place = np.full(len(cohort), -1)
        place[subject[first]] = np.flatnonzero(first)
        # Labels are shown as the model reads them, as 0 or 1.
        values = visits.measurements.response if isinstance(visits.recorded, pd.Categorical) else visits.recorded
        columns[f"{visits.name}, first value"] = np.append(values, np.nan)[place]
        columns[f"{visits.name}, number of values"] = pd.Series(np.bincount(subject, minlength=len(cohort)))
    if model.causes[0].entry is not None:
        columns["Entry"] = pd.Series(rows.entry)
    if not model.is_binary:
        columns["Time at risk"] = pd.Series(np.bincount(rows.subject, rows.stop - rows.start))
    return columns | {"Outcome": pd.Series(_outcomes(model, cohort))}


def _outcomes(model: Specification, cohort: Cohort) -> pd.Categorical:
    names = ["no event" if model.is_binary else "censored", *(cause.name for cause in model.causes)]
    return pd.Categorical.from_codes(cohort.follow_up.status, names)


def _rows(values: Column, use: Use | None) -> Iterator[tuple[str, Array]]:
    """Each row's title, with numbers to summarise or a mask to count. A Series is shown just as it is."""
    missing = np.asarray(pd.isna(values))
    if isinstance(values, pd.Series):
        values = values.array if values.dtype == "category" else values.to_numpy(float)
    elif use is not None and use.only_compared and use.constants and len(pd.unique(values)) > 2:
        # It may hold postcodes, of which only those in the formulas are shown.
        labels = as_labels(values)
        values = _pooled(labels, np.array([any(names_level(x, y) for x in use.constants) for y in labels.categories]))
    elif (
        isinstance(values, pd.Categorical) or (use is not None and use.levels) or len(pd.unique(values[~missing])) <= 2
    ):
        values = _without_rare(as_labels(values))
    if isinstance(values, pd.Categorical):
        yield from ((f"{level}, n (%)", np.asarray(values == level)) for level in values.categories)
    else:
        yield "median (IQR)", values
    if missing.any():
        yield "missing, n (%)", missing


def _without_rare(values: pd.Categorical) -> pd.Categorical:
    counts: Mapping[str, int] = values.value_counts()
    return _pooled(values, np.array([is_category(str(level), counts[level]) for level in values.categories], bool))


def _pooled(values: pd.Categorical, is_shown: Array) -> pd.Categorical:
    names = [str(level) if shown else OTHER for level, shown in zip(values.categories, is_shown, strict=True)]
    levels = pd.Index(sorted(dict.fromkeys(names), key=lambda name: name == OTHER))
    codes = np.append(levels.get_indexer(names), -1)[values.codes]
    return pd.Categorical.from_codes(codes, levels).remove_unused_categories()


def _cell(values: Array) -> str:
    if values.dtype == bool:
        return f"{values.sum():,} ({100 * values.mean():.1f})"
    values = values[np.isfinite(values)]
    if len(values) < FEWEST_SHARING:  # the quartiles of so few would be their own values
        return ""
    median, low, high = (
        np.format_float_positional(x, 3, fractional=False, trim="-") for x in np.quantile(values, [0.5, 0.25, 0.75])
    )
    return f"{median} ({low} to {high})"
