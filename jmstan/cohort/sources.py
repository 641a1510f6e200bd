"""Where tables come from: data frames or files, whole or split by a column."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from jmstan.errors import InputError, check_names, unknown
from jmstan.files import read_table
from jmstan.formula.frame import label, name_subjects, sort_ids

if TYPE_CHECKING:
    from jmstan.model import JointModel

Source: TypeAlias = pd.DataFrame | str | os.PathLike[str]
# One table for all markers, or one for each by the marker's name.
Visits: TypeAlias = Source | Mapping[str, Source]
Tables: TypeAlias = tuple[pd.DataFrame | Mapping[str, pd.DataFrame], pd.DataFrame | None]


def open_tables(
    model: JointModel, visits: Visits, subjects: Source | None = None, also: Collection[str] = ()
) -> Tables:
    """Data frames that have the id as a column."""

    def opened(source: Any) -> pd.DataFrame:
        if isinstance(source, str | os.PathLike):
            return read_table(source, model, also)
        if not isinstance(source, pd.DataFrame):
            raise InputError(f"A table must be a pandas DataFrame or a file's path, not {type(source).__name__}.")
        if model.id not in (*source.columns, *source.index.names):
            raise unknown("id column", model.id, source.columns)
        if list(source.columns).count(model.id) > 1:
            raise InputError(f"A table has two columns named {model.id}.")
        return source if model.id in source.columns else source.reset_index(model.id)

    return _each(opened, (visits, subjects))


def needed_columns(model: JointModel, *tables: Any) -> Tables:
    """Copies with only what the model reads, so that a saved fit never carries names or notes."""
    return _each(lambda table: table.loc[:, table.columns.isin(model.columns)].reset_index(drop=True), tables)


def digest_tables(tables: Tables) -> str:
    """Changes with any cell, name or order of levels, but not with the order of the rows."""
    digest = hashlib.sha256()

    def add(table: pd.DataFrame) -> None:
        table = table.sort_index(axis=1)
        levels = [list(column.cat.categories) for _, column in table.items() if column.dtype == "category"]
        digest.update(repr((list(table.columns), levels)).encode())
        digest.update(np.sort(pd.util.hash_pandas_object(table, index=False).to_numpy()).tobytes())

    _each(add, tables)
    return digest.hexdigest()


def split_tables(models: Sequence[JointModel], sources: Any, by: str) -> dict[str, Callable[[], Tables]]:
    """A cohort for each value of a column of the subject table, or of the only table."""
    if isinstance(sources, Mapping):
        raise InputError("With by=, cohorts is one pair (visits, subjects).")
    model, columns = models[0], [by, *(name for each in models for name in each.columns)]
    given = sources if isinstance(sources, tuple | list) else (sources, None)
    visits, subjects = open_tables(model, given[0], given[1], columns)
    frames = list(visits.values()) if isinstance(visits, Mapping) else [visits]
    owner = (pd.concat(frames) if subjects is None else subjects).dropna(subset=model.id)
    check_names("column to split by", [by], owner.columns)
    if (blank := owner[by].isna()).any():
        raise InputError(f"{by} is missing for {name_subjects(owner[model.id][blank])}. Fill it in.")
    groups = owner[by].map(lambda value: label(value).strip()).astype(object)
    if groups.nunique() > groups.str.casefold().nunique():
        raise InputError(f"{by} has values that differ only in letter case. Use one spelling.")
    group_of = pd.DataFrame({"id": owner[model.id].map(label), "group": groups}).drop_duplicates().set_index("id").group

    def rows_by_group(table: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, Any]]:
        table = table.dropna(subset=model.id)
        if by in table and table[by].notna().all():
            # Centres may each number their subjects from 1.
            own = table[by].map(lambda value: label(value).strip()).astype(object)
        elif group_of.index.has_duplicates:
            who = name_subjects(group_of.index[group_of.index.duplicated()])
            raise InputError(f"{by} has several values for {who}. Give the visits a column {by} too.")
        else:
            own = table[model.id].map(label).astype(object).map(group_of)
        if (stray := ~own.isin(groups.unique())).any():
            raise InputError(
                f"There are visits of {name_subjects(table[model.id][stray])}, in no {by} of the subject table."
            )
        return table, own.groupby(own.to_numpy()).indices

    indexed = _each(rows_by_group, (visits, subjects))

    def cohort(name: str) -> Callable[[], Tables]:
        return lambda: _each(lambda pair: pair[0].iloc[pair[1].get(name, [])], indexed)

    return {name: cohort(name) for name in sort_ids(pd.Index(groups.unique()))}


def _each(function: Callable[[Any], Any], tables: Sequence[Any]) -> Any:
    visits, subjects = tables
    mapped = (
        {name: function(table) for name, table in visits.items()} if isinstance(visits, Mapping) else function(visits)
    )
    return mapped, None if subjects is None else function(subjects)
