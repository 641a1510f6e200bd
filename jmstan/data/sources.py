"""Where tables come from: data frames or files."""

import hashlib
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from jmstan.data.dates import with_times
from jmstan.data.files.frames import VALUE_LABELS, as_frame
from jmstan.data.files.reading import read_table
from jmstan.data.lab import by_marker, lab_columns, unit_column
from jmstan.spec.model import Specification
from jmstan.support.errors import InputError, unknown

Source: TypeAlias = pd.DataFrame | str | os.PathLike[str]
# One table for all markers, or one for each by the marker's name.
Visits: TypeAlias = Source | Mapping[str, Source]
Tables: TypeAlias = tuple[pd.DataFrame | Mapping[str, pd.DataFrame], pd.DataFrame | None]


def open_tables(
    model: Specification,
    visits: Visits | None,
    subjects: Source | None = None,
    also: Collection[str] = (),
    optional: Collection[str] = (),
) -> Tables:
    """Data frames with a column for each marker, and times in place of dates. Opening them again changes nothing.

    also: further columns to read from files. optional: columns that are left out if their dates cannot be read.
    """
    opened, subjects = open_sources(model, visits, subjects, also)
    opened = by_marker(model, opened, subjects is not None)
    frames = visit_frames(opened)
    frames = with_times(model, frames if subjects is None else [subjects, *frames], optional)
    subjects = None if subjects is None else frames.pop(0)
    return dict(zip(opened, frames, strict=True)) if isinstance(opened, Mapping) else frames[0], subjects


def open_sources(
    model: Specification, visits: Visits | None, subjects: Source | None = None, also: Collection[str] = ()
) -> Tables:
    """Data frames as they were given, with the id as a column. No visits become an empty table."""
    also = [*source_columns(model), *also]
    if visits is None or (isinstance(visits, pd.DataFrame) and visits.shape == (0, 0)):
        if subjects is None:
            raise InputError("Without visits, give the subject table.")
        markers = [name for marker in model.marker_list for name in (marker.name, *marker.option_columns)]
        visits = pd.DataFrame(columns=list(dict.fromkeys([model.id, model.time, *markers])), dtype=float)

    def opened(source: Any) -> pd.DataFrame:
        if isinstance(source, str | os.PathLike):
            return read_table(source, model, also)
        source = as_frame(source)
        if model.id not in (*source.columns, *source.index.names):
            raise unknown("id column", model.id, source.columns)
        if list(source.columns).count(model.id) > 1:
            raise InputError(f"A table has two columns named {model.id}.")
        return source if model.id in source.columns else as_frame(source.reset_index(model.id))

    return each_table(opened, (visits, subjects))


def source_columns(model: Specification) -> list[str]:
    """Every column that the model may read from a table as it was given."""
    origin = [model.calendar.origin] if model.calendar else []
    return [*model.columns, *origin, *(lab_columns(model.lab_columns) if model.lab_columns else [])]


def needed_columns(model: Specification, *tables: Any) -> Tables:
    """Copies with only what the model reads, so that a saved fit never carries names or notes."""
    needed = [*model.columns, *(unit_column(marker.name) for marker in model.marker_list)]
    return each_table(lambda table: table.loc[:, table.columns.isin(needed)].reset_index(drop=True), tables)


def digest_tables(tables: Tables) -> str:
    """Changes with any cell, name or order of levels, but not with the order of the rows."""
    digest = hashlib.sha256()

    def add(table: pd.DataFrame) -> None:
        table = table.sort_index(axis=1)
        levels = [list(column.cat.categories) for _, column in table.items() if column.dtype == "category"]
        codebooks = sorted(item for item in table.attrs.get(VALUE_LABELS, {}).items() if item[0] in table)
        digest.update(repr((list(table.columns), levels, codebooks)).encode())
        digest.update(np.sort(pd.util.hash_pandas_object(table, index=False).to_numpy()).tobytes())

    each_table(add, tables)
    return digest.hexdigest()


def visit_frames(visits: pd.DataFrame | Mapping[str, pd.DataFrame]) -> list[pd.DataFrame]:
    return list(visits.values()) if isinstance(visits, Mapping) else [visits]


def all_frames(tables: Tables) -> list[pd.DataFrame]:
    """The subject table first, if there is one."""
    return [table for table in (tables[1], *visit_frames(tables[0])) if table is not None]


def each_table(function: Callable[[Any], Any], tables: Sequence[Any]) -> Any:
    visits, subjects = tables
    mapped = (
        {name: function(table) for name, table in visits.items()} if isinstance(visits, Mapping) else function(visits)
    )
    return mapped, None if subjects is None else function(subjects)
