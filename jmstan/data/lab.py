"""A lab table, with one row for each test and value, to a table for each marker."""

import re
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from jmstan.data.files.cells import with_numbers
from jmstan.data.files.frames import VALUE_LABELS, value_labels
from jmstan.data.labels import nearest_level
from jmstan.formula.frame import label, name_subjects, spelling
from jmstan.formula.syntax import names_in
from jmstan.spec.markers import Marker
from jmstan.spec.model import Specification
from jmstan.spec.registry import Lab, as_codes
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError, check_names, listing, unknown

# CDISC's column of units for each of its columns of values.
_CDISC_UNITS = {"aval": "avalu", "lbstresn": "lbstresu", "lborres": "lborresu", "vsstresn": "vsstresu"}
_CDISC_UNITS |= {"lbstresc": "lbstresu", "vsorres": "vsorresu"}
_UNITS = re.compile(r"((result|value|test|lab)[_. ]?)?(units?|uom)", re.I)
# ADaM's column that marks a row as imputed or averaged.
DERIVED = "DTYPE"
# Among this many subjects, a test that nobody has is a wrong code.
MANY = 10


def unit_column(marker: str) -> str:
    return f"{marker} (unit)"


def lab_columns(lab: Lab) -> list[str]:
    return [lab.test, lab.value, *[lab.unit] * isinstance(lab.unit, str), *lab.where]  # type: ignore[list-item]


def by_marker(
    model: Specification, visits: pd.DataFrame | Mapping[str, pd.DataFrame], has_subjects: bool
) -> pd.DataFrame | Mapping[str, pd.DataFrame]:
    """Tables that have a column for their markers already are left as they are."""
    lab, markers = model.lab_columns, {marker.name: marker for marker in model.marker_list}
    if lab is None:
        return visits
    given = visits if isinstance(visits, Mapping) else dict.fromkeys(markers, visits)
    for name, table in given.items():
        if name in markers and name not in table and lab.test not in table:
            raise unknown("column of tests", lab.test, table.columns)
    long = [name for name, table in given.items() if name in markers and lab.test in table]
    tables = {name: _one_marker(model, lab, markers[name], given[name], has_subjects) for name in long}
    _check_shared_covariates(model, tables.values())
    return {**given, **tables} if tables else visits


def _one_marker(
    model: Specification, lab: Lab, marker: Marker, table: pd.DataFrame, has_subjects: bool
) -> pd.DataFrame:
    if marker.name in table and lab.value not in table:
        return table
    check_names("column of the lab table", lab_columns(lab), table.columns)
    if repeated := [name for name in lab_columns(lab) if list(table.columns).count(name) > 1]:
        raise InputError(f"The lab table has two columns named {listing(repeated)}.")
    if (nameless := _holds(table, lab.test, [""]) & ~_holds(table, lab.value, [""])).any():
        who = name_subjects(table[model.id][nameless].dropna())
        raise InputError(f"{lab.test} is empty beside a value for {who}. Name the test, or remove those rows.")
    codes = as_codes(lab.codes.get(marker.name, marker.name))
    chosen = _holds(table, lab.test, codes)
    if not chosen.any():
        _check_merely_absent(model, lab, marker.name, codes, table)
    for name, values in lab.where.items():
        if chosen.sum() >= MANY and not (chosen & _holds(table, name, as_codes(values))).any():
            raise InputError(
                f"No row of {marker.name} has {name} = {values!r}; it is {listing(table[name][chosen])} there. "
                "Correct the lab's where."
            )
        chosen &= _holds(table, name, as_codes(values))
    rows = table[chosen]
    if DERIVED in table and DERIVED not in lab.where and (derived := ~_holds(rows, DERIVED, [""])).any():
        raise InputError(
            f"{marker.name} has {derived.sum():,} rows that were derived and not measured ({DERIVED} is "
            f'{listing(rows[DERIVED][derived])}). Leave them out with lab={{..., "where": {{"{DERIVED}": ""}}}}, '
            "or list there the kinds to keep."
        )
    names = {lab.value: marker.name} | dict.fromkeys(_units(lab, table)[:1], unit_column(marker.name))
    rows = rows.drop(columns=[name for name in (lab.test, *names.values()) if name in rows and name not in names])
    rows = rows.rename(columns=names)
    if pd.api.types.infer_dtype(rows[marker.name]) == "string":
        # Other tests' words kept a file's column as text, with its decimal commas.
        numbers = with_numbers(rows[[marker.name]].reset_index(drop=True), "The lab table", None, [marker.name])
        rows[marker.name] = numbers[marker.name].array
    if not has_subjects:
        rows = _with_everyone(model, rows, table, chosen)
    rows.attrs = {VALUE_LABELS: {names.get(name, name): x for name, x in table.attrs.get(VALUE_LABELS, {}).items()}}
    return rows


def _holds(table: pd.DataFrame, name: str, wanted: Iterable[object]) -> Array:
    """The rows with one of these values, by label or by code, in any letter case. "" is an empty cell."""
    texts, book = {spelling(label(value)) for value in wanted}, value_labels(table, name)
    texts |= {spelling(text) for text, code in book.items() if label(code) in texts}
    codes, distinct = pd.factorize(table[name])
    return np.array([*(spelling(label(value).strip()) in texts for value in distinct), "" in texts])[codes]


def _check_merely_absent(model: Specification, lab: Lab, name: str, codes: list[object], table: pd.DataFrame) -> None:
    """One patient may lack a test. Under another code, its values would be lost."""
    used = [code for marker in model.marker_list for code in as_codes(lab.codes.get(marker.name, marker.name))]
    others = [label(test) for test in table[lab.test][~_holds(table, lab.test, used)].dropna().unique()]
    near = next(filter(None, (nearest_level(label(code), others) for code in codes)), None)
    if near or table[model.id].nunique() >= MANY:
        raise InputError(
            f"{lab.test} is never {listing(map(repr, codes))}. It holds {listing(table[lab.test].dropna(), 30)}. Name "
            f'the test as in lab={{..., "codes": {{"{name}": "{near or "CODE"}"}}}}, or use the model\'s code in the '
            "table. If it was never done, add one row for it with an empty value."
        )


def _units(lab: Lab, table: pd.DataFrame) -> list[str]:
    if lab.unit is not True:
        return [lab.unit] if lab.unit else []
    own = (_CDISC_UNITS.get(lab.value.casefold()), f"{lab.value.casefold()}_unit")
    return [name for name in table.columns if str(name).casefold() in own or _UNITS.fullmatch(str(name))]


def _with_everyone(model: Specification, rows: pd.DataFrame, table: pd.DataFrame, chosen: Array) -> pd.DataFrame:
    """Without a subject table, the rows of other tests may be all that tells of a subject or its outcome."""
    outcome = names_in(*(node for cause in model.causes for node in cause.outcome))
    table = table.loc[:, ~table.columns.duplicated()]
    periods = [name for name in names_in(*filter(None, [model.causes[0].entry])) if name in table]
    names = [model.id, *outcome, *([model.calendar.origin] if model.calendar else [])]
    for covariates, keys in ((model.marker_covariates, []), (model.event_covariates, periods)):
        groups = table.groupby([model.id, *keys], observed=True, sort=False)
        names += [name for name in names_in(*covariates) if name in table and groups[name].nunique().le(1).all()]
    names = [name for name in dict.fromkeys(names) if name in rows and name != model.time]
    order = np.argsort(~chosen, kind="stable")
    facts = table[names].iloc[order]
    new = facts[~facts.duplicated().to_numpy() & ~chosen[order]]
    if new.empty:
        return rows
    joined = rows.reset_index(drop=True).reindex(range(len(rows) + len(new)))
    for name in names:
        joined[name] = pd.concat([rows[name], new[name]], ignore_index=True)
    return joined


def _check_shared_covariates(model: Specification, tables: Iterable[pd.DataFrame]) -> None:
    """A column such as ADaM's BASE means something else in the rows of each test."""
    keys, covariates = [model.id, model.time], names_in(*model.marker_covariates)
    for name in (name for name in covariates if name not in keys):
        parts = [t[[*keys, name]].dropna() for t in tables if {*keys, name} <= set(t.columns) and t.columns.is_unique]
        if len(parts := [part for part in parts if len(part)]) > 1:
            differs = pd.concat(parts).groupby(keys, observed=True, sort=False)[name].nunique() > 1
            if differs.any():
                raise InputError(
                    f"{name} differs between the tests of one visit, for "
                    f"{name_subjects(differs.index.get_level_values(0)[differs])}. Give each test's {name} a column "
                    "of its own."
                )


def unit_of(name: str, table: pd.DataFrame, id_column: str, trusted: bool = False) -> str | None:
    """The one unit that a marker's values have, if the table says."""
    if unit_column(name) not in table:
        return None
    rows = table[~_holds(table, name, [""]) & ~_holds(table, unit_column(name), [""])]
    counts = rows[unit_column(name)].astype(object).value_counts()
    units = [label(unit).strip() for unit in counts.index]
    others = [unit for unit, text in zip(counts.index, units, strict=True) if not is_same_unit(text, units[0])]
    if others and not trusted:
        raise InputError(
            f"{name} comes in several units ({listing(units)}): it is not in {units[0]} for "
            f"{name_subjects(rows[id_column][rows[unit_column(name)].isin(others)])}. Convert the values to one. If "
            f'these are spellings of one unit, pass trust="{name}"; if the column holds no units, lab={{..., "unit": '
            "False}."
        )
    return units[0] if units else None


def is_same_unit(first: str, second: str) -> bool:
    return len({spelling(unit).replace(" ", "").replace("μ", "u") for unit in (first, second)}) == 1
