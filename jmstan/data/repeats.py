"""Values of a marker that share a subject and a time: true replicates, copied rows, or different tests."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from jmstan.data.cohort import MarkerVisits
from jmstan.data.columns import codes_of
from jmstan.data.lab import unit_column
from jmstan.spec.model import Specification
from jmstan.support.arrays import Array, first_rows
from jmstan.support.errors import InputError, listing

MOST_TESTS = 200


def replicates(visits: MarkerVisits) -> Array:
    """A mask of the values at the same time as the one before."""
    return ~first_rows(visits.frame.subject) & (visits.time == np.roll(visits.time, 1))


def check_copies(visits: MarkerVisits) -> None:
    """Refuse replicates that agree too often for chance, as after a join that doubled the rows."""
    if not (repeated := replicates(visits)).any():
        return
    subject, columns = visits.frame.subject, map(codes_of, visits.frame.columns.values())
    same = np.all([values == np.roll(values, 1) for values in columns], axis=0)
    values, steps = codes_of(visits.recorded), ~first_rows(subject) & ~repeated
    # Half as many replicates as successive visits may be taken to differ.
    chance = 1 - (np.sum((values != np.roll(values, 1))[steps]) + 1) / (steps.sum() + 1) / 2
    copied = repeated & same
    copies, times = (np.bincount(subject, mask) for mask in (copied, ~repeated))
    is_doubled = (copies >= times)[subject]  # every visit of the subject
    if (repeated & ~same).sum() <= 0.02 * repeated.sum() and (
        chance ** copied.sum() < 1e-3 or chance ** (copied & is_doubled).sum() < 0.2
    ):
        raise InputError(
            f"{visits.name} has {copied.sum():,} rows that are exact copies of others, for {visits.frame.who(copied)}. "
            "Each would count as a new measurement. Remove them, as with visits.drop_duplicates(); if they are true "
            f'replicates, pass trust="{visits.name}".'
        )


def check_one_test(
    model: Specification, visits: pd.DataFrame | Mapping[str, pd.DataFrame], trust: Collection[str]
) -> None:
    """Refuse a marker's column that holds several tests, told apart by a column which the model does not read."""
    for name in (marker.name for marker in model.marker_list if marker.name not in trust):
        table = visits.get(name) if isinstance(visits, Mapping) else visits
        if table is None or not table.columns.is_unique or not {name, model.time} <= set(table.columns):
            continue
        if not (unused := [column for column in table.columns if column not in (*model.columns, unit_column(name))]):
            continue
        subject = pd.factorize(table[model.id])[0]
        is_numeric = dict(zip(table.columns, map(pd.api.types.is_numeric_dtype, table.dtypes), strict=True))
        time, values = (
            pd.to_numeric(table[n], errors="coerce").to_numpy(float, na_value=np.nan) for n in (model.time, name)
        )
        rows = np.lexsort((time, subject))
        rows = rows[np.isfinite(time + values)[rows]]
        shares_times = (np.diff(subject[rows]) == 0) & (np.diff(time[rows]) == 0)
        for column in unused:
            # Unless times are shared, a column of numbers is just another measurement.
            if shares_times.any() or not is_numeric[column]:
                group, tests = pd.factorize(table[column] if is_numeric[column] else table[column].astype(str))
                if 1 < len(tests) <= MOST_TESTS and _are_different_tests(
                    subject[rows], time[rows], group[rows], values[rows]
                ):
                    way = (
                        f'Choose with lab={{..., "where": {{"{column}": ...}}}}'
                        if model.lab_columns
                        else f'Name the marker after its test, with lab={{"test": "{column}", "value": "{name}"}}'
                    )
                    raise InputError(
                        f"{name} seems to hold different tests, told apart by {column} ({listing(tests)}): a subject's "
                        f"values differ far more between them than between visits. {way} in the model, or keep "
                        f'the rows of one. If they are one marker, pass trust="{name}".'
                    )


def _are_different_tests(subject: Array, time: Array, group: Array, values: Array) -> bool:
    """Rows are in order of subject and time."""
    successive = np.diff(subject) == 0
    switches = successive & (np.diff(group) != 0)
    # Tests share their times or take turns, while a phase or a dose changes now and then.
    if switches.sum() < 0.4 * successive.sum() or (switches & (np.diff(time) == 0)).sum() >= 3:
        switches &= np.diff(time) == 0
    between = np.abs(np.diff(values))[switches]
    order = np.lexsort((group, subject))
    same = (np.diff(subject[order]) == 0) & (np.diff(group[order]) == 0) & (np.diff(time[order]) > 0)
    within = np.abs(np.diff(values[order]))[same]
    if (count := min(len(between), len(within))) < 3:
        return False
    return bool(np.median(between) > (2 + 8 / np.sqrt(count)) * max(np.median(within), within.mean() / 4))
