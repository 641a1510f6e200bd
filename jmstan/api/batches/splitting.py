"""One pair of tables to a cohort for each value of a column."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from jmstan.data.sources import Tables, each_table, open_sources, source_columns, visit_frames
from jmstan.formula.frame import label, name_subjects, sort_ids
from jmstan.spec.model import Specification
from jmstan.support.errors import InputError, check_names


def split_tables(models: Sequence[Specification], sources: Any, by: str) -> dict[str, Callable[[], Tables]]:
    """A cohort for each value of a column of the subject table, or of the only table."""
    if isinstance(sources, Mapping):
        raise InputError("With by=, cohorts is one pair (visits, subjects).")
    model, columns = models[0], [by, *(name for each in models for name in source_columns(each))]
    given = sources if isinstance(sources, tuple | list) else (sources, None)
    # Dates and tests are read later, by each model and within each cohort, as ids may recur among centres.
    visits, subjects = open_sources(model, given[0], given[1], columns)
    frames = visit_frames(visits)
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

    indexed = each_table(rows_by_group, (visits, subjects))

    def cohort(name: str) -> Callable[[], Tables]:
        return lambda: each_table(lambda pair: pair[0].iloc[pair[1].get(name, [])], indexed)

    return {name: cohort(name) for name in sort_ids(pd.Index(groups.unique()))}
