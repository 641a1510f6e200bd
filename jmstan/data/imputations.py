"""Several subject tables that are imputations of one: they differ only in the covariates of some subjects."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from jmstan.data.cohort import Cohort
from jmstan.data.columns import codes_of
from jmstan.data.covariates import Covariates
from jmstan.data.sources import Source, Tables, Visits, needed_columns, open_sources, open_tables
from jmstan.formula.frame import label, name_subjects
from jmstan.spec.model import Specification
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError, check_names, listing

# The subject table, or its imputations.
Subjects: TypeAlias = Source | list[Source] | tuple[Source, ...] | None
MOST_IMPUTATIONS = 1000


@contextmanager
def in_imputation(number: int) -> Iterator[None]:
    """A refusal then says which table it is about, counting from 1."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In imputation {number}: {error}") from None


def open_imputations(model: Specification, visits: Visits, subjects: Sequence[Source]) -> Iterator[Tables]:
    if not 2 <= len(subjects) <= MOST_IMPUTATIONS:
        raise InputError(
            f"Pooling takes from 2 to {MOST_IMPUTATIONS:,} imputed subject tables, not {len(subjects):,}. To fit one "
            "table as if it had been observed, give it without a list."
        )
    visits = open_sources(model, visits)[0]  # read a file once
    for number, table in enumerate(subjects, 1):
        with in_imputation(number):
            if table is None:
                raise InputError("There is no table.")
            tables = open_tables(model, visits, table)
        yield tables


def split_imputations(model: Specification, source: Source, column: str) -> list[pd.DataFrame]:
    """From one table that stacks them, as mice's long format and Stata's flong do."""
    table = open_sources(model, None, source, [column])[1]
    assert table is not None
    check_names("column that numbers the imputations", [column], table.columns)
    table = table.dropna(how="all")
    numbers = pd.to_numeric(table[column], errors="coerce")
    if (odd := ~(numbers >= 0)).any():
        raise InputError(
            f"{column} must number the imputations, but is empty or no such number in rows "
            f"{listing(table.index[odd] + 1)} of the subject table."
        )
    # Both programs number the original data 0. If nothing is missing in it, it is an imputation too.
    is_original = (numbers == 0) & table.loc[numbers == 0, table.columns.isin(model.columns)].isna().any(axis=None)
    return [rows for _, rows in table[~is_original].groupby(numbers)]


def kept_tables(model: Specification, opened: Iterable[Tables]) -> list[Tables]:
    """Only what the model reads, with one copy of the visits."""
    kept: list[Tables] = []
    for tables in opened:
        visits, subjects = needed_columns(model, *tables)
        kept.append((kept[0][0] if kept else visits, subjects))
    return kept


def places_in(first: Cohort, other: Cohort) -> Array:
    """Where the first cohort has each subject of the other, which must have the same subjects."""
    ours, theirs = (cohort.ids.map(label) for cohort in (first, other))
    for ids, others, which in ((ours, theirs, "the first table but not in this one"), (theirs, ours, "this one alone")):
        if len(alone := ids[~ids.isin(others)]):
            raise InputError(
                f"The tables must hold the same subjects, but there is {name_subjects(alone)} in {which}. Impute "
                "every subject in every table."
            )
    return ours.get_indexer(theirs)


def differing_subjects(first: Cohort, other: Cohort, trust: Collection[str]) -> dict[str, Array]:
    """For each covariate, a mask of the first cohort's subjects whose values differ. Nothing else may."""
    other = other.take(np.argsort(places_in(first, other)))
    if (moved := _records(first) != _records(other)).any():
        raise InputError(
            f"The outcome, follow-up or visit times of {name_subjects(first.ids[moved])} differ from the first "
            "table's. Only covariates may be imputed."
        )
    names = {**first.marker_covariates.tracks, **first.event_covariates.tracks}
    differing = {name: _records(first, name) != _records(other, name) for name in names}
    for name in (name for name in first.marker_covariates.tracks if name not in trust):
        for cohort in (first, other):
            _check_reaches_markers(cohort, name, differing[name])
    return differing


def check_some_observed(differing: Mapping[str, Array], trust: Collection[str]) -> None:
    for name in (name for name, differs in differing.items() if differs.all() and name not in trust):
        raise InputError(
            f"{name} differs between the tables for every subject, but an observed value is the same in all. Undo any "
            f"scaling within each table, and write scale({name}) in the formula. If no subject's value was observed, "
            f'pass trust="{name}".'
        )


def _check_reaches_markers(cohort: Cohort, name: str, differs: Array) -> None:
    """A baseline covariate that the visits repeat seems to change at the first visit, if the two tables disagree."""
    track = cohort.marker_covariates.tracks[name]
    overruled = differs[track.subject] & track.varies
    frames = [visits.frame for visits in cohort.markers if name in visits.frame.columns and overruled.any()]
    if frames and all(pd.Series(codes_of(x.columns[name])).groupby(x.subject).nunique().max() == 1 for x in frames):
        raise InputError(
            f"{name} is imputed for {name_subjects(cohort.ids[track.subject[overruled]])}, but the visit table has "
            f"values of its own for them, which the markers would use instead. Remove {name} from the visit table. If "
            f'it changes between entry and the first visit, pass trust="{name}".'
        )


def _records(cohort: Cohort, *names: str) -> Array:
    """Each subject's digest, with only the named covariates."""

    def named(group: Covariates) -> Covariates:
        return replace(group, tracks={name: track for name, track in group.tracks.items() if name in names})

    markers, events = named(cohort.marker_covariates), named(cohort.event_covariates)
    visits = () if names else cohort.markers
    return replace(cohort, markers=visits, marker_covariates=markers, event_covariates=events).records()
