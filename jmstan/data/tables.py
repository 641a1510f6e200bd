"""Users' data frames to frames of checked columns, joined by id."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jmstan.data.cells import CellReader
from jmstan.data.schema import ColumnDescription
from jmstan.data.sources import Source, Visits, open_tables
from jmstan.formula.frame import Frame, label, name_subjects, sort_ids
from jmstan.formula.syntax import Node, names_in
from jmstan.spec.model import Specification
from jmstan.support import limits
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError, check_names, listing

_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|mean|average|median)\W*", re.IGNORECASE)


@dataclass(frozen=True)
class Frames:
    subjects: Frame
    visits: tuple[Frame, ...]  # the distinct visit tables
    table_of_marker: tuple[int, ...]
    columns: Mapping[str, ColumnDescription]
    position: Array  # each subject's place in the subject table


def _visit_tables(
    model: Specification, visits: pd.DataFrame | Mapping[str, pd.DataFrame]
) -> tuple[list[pd.DataFrame], tuple[int, ...]]:
    """The distinct visit tables, and which of them holds each marker."""
    names = [marker.name for marker in model.marker_list]
    if not isinstance(visits, Mapping):
        return [visits], (0,) * len(names)
    check_names("marker among the visit tables", visits, names)
    if absent := [name for name in names if name not in visits]:
        raise InputError(f"There is no visit table for {listing(absent)}.")
    return [visits[name] for name in names], tuple(range(len(names)))


def read_frames(
    model: Specification,
    visits: Visits,
    subjects: Source | None,
    outcome: Iterable[Node],
    counts: Counter[str],
    cells: CellReader,
) -> Frames:
    """Read the columns that the model needs, and of the outcome only the given expressions."""
    opened, given_subjects = open_tables(model, visits, subjects)
    given, table_of_marker = _visit_tables(model, opened)
    tables = [_clean(table, "visit", model.id, limits.VISITS, counts) for table in given]
    outcome = tuple(outcome)
    if given_subjects is None:
        given_subjects = _subjects_from_visits(model, tables, names_in(*outcome))
    rows = _clean(given_subjects, "subject", model.id, limits.VISITS, counts)
    listed = pd.Index(np.asarray(rows[model.id]), name=model.id).unique().infer_objects()
    ids = sort_ids(listed)
    if not 0 < len(ids) <= limits.SUBJECTS:
        raise InputError(f"There are {len(ids):,} subjects; there must be from 1 to {limits.SUBJECTS:,}.")

    expressions = (*model.marker_covariates, *model.event_covariates)
    covariates = [name for name in names_in(*expressions) if name != model.time]
    available = {*rows.columns, *(column for table in tables for column in table.columns)}
    check_names("column", covariates, sorted(available, key=str))

    def frame(table: pd.DataFrame, what: str, required: Iterable[str]) -> Frame:
        check_names(f"column of the {what} table", required, table.columns)
        row_ids = np.asarray(table[model.id])
        subject = ids.get_indexer(row_ids)
        if (subject < 0).any() and (labelled := ids.map(label)).is_unique:
            # One table may hold as text what the other holds as numbers.
            subject = labelled.get_indexer(pd.Index(row_ids).map(label))
        if (subject < 0).any():
            raise InputError(
                f"There are visits of {name_subjects(row_ids[subject < 0])}, not in the subject table (whose "
                f"{model.id} holds {listing(map(repr, ids[:3].tolist()))}...). Add the subjects or remove the "
                "visits."
            )
        names = [*required, *(name for name in covariates if name in table.columns)]
        if repeated := [name for name in names if list(table.columns).count(name) > 1]:
            raise InputError(f"The {what} table has two columns named {listing(repeated)}.")
        return Frame({name: cells.read(table, name, row_ids) for name in names}, subject, ids)

    required: list[list[str]] = [[model.time] for _ in tables]
    for marker, position in zip(model.marker_list, table_of_marker, strict=True):
        required[position] += [marker.name, *marker.option_columns]
    frames = [frame(rows, "subject", names_in(*outcome))]
    frames += [frame(table, "visit", names) for table, names in zip(tables, required, strict=True)]
    columns = cells.describe(frames, [rows, *tables])
    return Frames(frames[0], tuple(frames[1:]), table_of_marker, columns, listed.get_indexer(ids))


def _clean(table: pd.DataFrame, what: str, id_column: str, most: int, counts: Counter[str]) -> pd.DataFrame:
    if len(table) > most:
        raise InputError(f"The {what} table has {len(table):,} rows; the limit is {most:,}.")
    if table[id_column].dtype in (np.int64, np.int32):
        return table
    table = table.reset_index(drop=True)
    nameless = table[table[id_column].isna() | table[id_column].isin([""])].astype(object)
    if len(filled := nameless[~(nameless.isna() | nameless.isin([""])).all(axis=1)]):
        remedy = "Fill it in, or remove the row if it holds totals."
        raise InputError(f"{id_column} is empty in rows {listing(filled.index + 1)} of the {what} table. {remedy}")
    for row, name in table[id_column].dropna().tail(5).items():
        if isinstance(name, str) and _TOTAL.fullmatch(name.strip()):
            raise InputError(f"Row {row + 1} of the {what} table ({name}) is a total row, and no subject. Remove it.")
    counts["empty rows skipped"] += len(nameless)
    return table.drop(nameless.index) if len(nameless) else table


def _subjects_from_visits(model: Specification, tables: list[pd.DataFrame], outcome: Iterable[str]) -> pd.DataFrame:
    """The subject table that a single table repeats on its rows."""
    entry = model.causes[0].entry
    table = pd.concat(tables, ignore_index=True) if len(tables) > 1 else tables[0]
    check_names("column (there is no subject table)", outcome, table.columns)
    periods = [] if entry is None else [name for name in names_in(entry) if name in outcome]
    covariates = [name for name in names_in(*model.event_covariates) if name in table and name != model.time]
    keys = [model.id, *periods]
    # Without periods, covariates stay with the visits, where a change over time is noticed.
    columns = [name for name in dict.fromkeys([*outcome, *covariates * bool(periods)]) if name not in keys]
    table = table.loc[:, ~table.columns.duplicated()]
    groups = table.groupby(keys, observed=True, sort=False, dropna=False)[columns]
    varies = groups.nunique() > 1 if columns else pd.DataFrame()
    for name in varies.columns[varies.any()]:
        who = name_subjects(varies.index.get_level_values(0)[varies[name]])
        raise InputError(f"{name} must be the same on every row of a subject, but varies for {who}. Correct it.")
    rows = groups.first().reset_index()
    rows.attrs = tables[0].attrs
    return rows
