"""One value for each subject, such as a centre or a fold, given as a column's name or by id."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from jmstan.data.sources import Tables
from jmstan.formula.frame import label, name_subjects
from jmstan.support.errors import InputError, check_names

BySubject: TypeAlias = str | pd.Series | Mapping[Any, Any]


def read_groups(option: str, given: BySubject, tables: Tables, ids: pd.Index, id_column: str) -> pd.Series:
    """Each subject's group, as a categorical indexed by `ids`. `option` is the argument's name, for refusals."""
    values = by_subject(option, given, tables, ids, id_column)
    if values.dtype == "category":
        return values.cat.remove_unused_categories()
    if not pd.api.types.is_numeric_dtype(values):
        values = values.map(lambda value: label(value).strip())
    return values.astype("category")


def by_subject(option: str, given: BySubject, tables: Tables, ids: pd.Index, id_column: str) -> pd.Series:
    """Indexed by `ids`, each of which must have just one value. Values of other subjects are passed over."""
    visits, subjects = tables
    frames = [t for t in (subjects, *(visits.values() if isinstance(visits, Mapping) else [visits])) if t is not None]
    if isinstance(given, str):
        check_names(f"column for {option}", [given], dict.fromkeys(name for table in frames for name in table.columns))
        table = next(table for table in frames if given in table.columns)
        if list(table.columns).count(given) > 1:
            raise InputError(f"A table has two columns named {given}.")
        values, remedy = table[given].set_axis(table[id_column]), f"Fill in {given}."
    elif isinstance(given, Mapping | pd.Series):
        values = pd.Series(given, dtype=None if len(given) else object)
        remedy = f'A Series or dict gives one for each subject by {id_column}, as table.set_index("{id_column}") does.'
        if isinstance(given, pd.Series):
            _check_indexed_by_id(option, given, frames[0], id_column)
    else:
        raise InputError(f"{option} takes a column's name, or a Series or dict by {id_column}, not {given!r:.60}.")
    values = values[values.notna() & ~values.isin([""])]
    subject = ids.get_indexer(values.index)
    if (subject < 0).any() and (labelled := ids.map(label)).is_unique:
        # One side may hold as text what the other holds as numbers.
        subject = labelled.get_indexer(values.index.map(label))
    distinct = pd.DataFrame({"subject": subject, "value": values.array})[subject >= 0].drop_duplicates()
    if len(twice := distinct.subject[distinct.subject.duplicated()]):
        raise InputError(f"{option} has more than one value for {name_subjects(ids[twice])}. Give each subject one.")
    if len(absent := ids.delete(distinct.subject)):
        raise InputError(f"{option} has no value for {name_subjects(absent)}. {remedy}")
    return distinct.sort_values("subject").value.set_axis(ids).rename(values.name)


def _check_indexed_by_id(option: str, given: pd.Series, table: pd.DataFrame, id_column: str) -> None:
    """A table's column is indexed by row, and row numbers can pass for ids."""
    index = given.index
    if index.name == id_column or index.has_duplicates or not table.index.isin(index).all():
        return
    by_row, by_id = (given.astype(object).reindex(keys).to_numpy() for keys in (table.index, table[id_column]))
    is_column = given.name in table.columns and pd.Series(by_row).equals(pd.Series(table[given.name].to_numpy(object)))
    is_by_row = is_column or index.isin(table.index).all() or np.array_equal(index, np.arange(len(index)))
    if is_by_row and not pd.Series(by_row).equals(pd.Series(by_id)):
        raise InputError(
            f"The index of {option} could be row numbers or {id_column}s. If it is row numbers, index it by "
            f'{id_column}, as in table.set_index("{id_column}")["column"]. If it is {id_column}s, say so: '
            f'{option}.rename_axis("{id_column}").'
        )
