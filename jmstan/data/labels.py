"""A comparison is false for a label that is spelt another way, so its constants are checked against the data."""

import difflib
import re

import numpy as np
import pandas as pd

from jmstan.data.schema import ColumnDescription, digest
from jmstan.formula.frame import Column, as_labels, label, name_subjects, names_level, spelling
from jmstan.formula.uses import Use
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError, listing

_STANDS_FOR_MISSING = re.compile(r"n/?a|#n/a|nan|null|[.?]|#[a-z/0_]+\??")


def check_spelling(name: str, values: pd.Categorical, ids: Array, allows_missing: bool) -> None:
    folded = pd.Series({level: spelling(level) for level in values.categories}, dtype=object)
    remedy = f'If they really are levels, pass trust="{name}".'
    if not allows_missing and (missing := [x for x, text in folded.items() if _STANDS_FOR_MISSING.fullmatch(text)]):
        raise InputError(
            f"{name} holds {listing(map(repr, missing))} for {name_subjects(ids[np.asarray(values.isin(missing))])}. "
            f"Leave missing cells empty. {remedy}"
        )
    if len(clash := folded.index[folded.duplicated(keep=False)]):
        raise InputError(
            f"{name} holds {listing(map(repr, clash))}, which differ only in letter case or punctuation. "
            f"Use one spelling. {remedy}"
        )


def check_constants(name: str, values: Column, use: Use, declared: list[str]) -> None:
    """In training, each constant must find its value. `declared` are labels that the table lists, used or not."""
    if not any((*use.comparisons.values(), *use.levels.values())):
        return
    levels = list(as_labels(values).remove_unused_categories().categories)
    others = [level for level in levels if not any(names_level(item, level) for item in use.constants)]
    for call, constants in (*use.comparisons.items(), *use.levels.items()):
        allowed = levels + declared * (call in use.comparisons)
        absent = [item for item in constants if not any(names_level(item, level) for level in allowed)]
        if call.function == "%in%" and len(absent) < len(constants):
            # A list may name more than one cohort has, but not a near miss of what it does have.
            absent = [item for item in absent if isinstance(item, str) and nearest_level(item, others)]
        for item in absent:
            near = nearest_level(label(item), others or levels) if isinstance(item, str) else None
            raise InputError(
                f"{call} looks for {label(item)!r}, which {name} never is. It holds {listing(map(repr, levels), 10)}. "
                f"{f'Did you mean {near!r}? ' * bool(near)}Use one spelling in the formula and the data; if this "
                f'cohort just has no such value, pass trust="{name}".'
            )


def check_known(name: str, values: Column, use: Use, description: ColumnDescription, ids: Array) -> None:
    """In a later table, no label may be new to a closed set, or be a constant in another spelling."""
    if description.known is None and not use.compared_with_text:
        return
    values, wanted = as_labels(values), {spelling(label(item)) for item in use.constants}

    def is_new(level: str) -> bool:
        if any(names_level(item, level) for item in use.constants):
            return False
        if spelling(level) in wanted:
            return True
        if description.known is not None:
            return digest(level) not in description.known
        # Of an open set, such as postcodes: a code, an initial or "n/a" in place of a label.
        is_code = level.isdecimal() and not description.numbered and not any(map(str.isdecimal, wanted))
        is_initial = any(text[:1] == spelling(level) for text in wanted)
        return is_code or is_initial or bool(_STANDS_FOR_MISSING.fullmatch(spelling(level)))

    if new := [level for level in values.remove_unused_categories().categories if is_new(level)]:
        looked_for = f" The formula looks for {listing(repr(label(item)) for item in use.constants)}." * bool(wanted)
        raise InputError(
            f"{name} is {listing(map(repr, new))} for {name_subjects(ids[np.asarray(values.isin(new))])}, which the "
            f"model has not seen.{looked_for} Use one spelling, that of training; if this really is another value, "
            f'pass trust="{name}".'
        )


def nearest_level(text: str, levels: list[str]) -> str | None:
    wanted = spelling(text)
    for level in levels[:1000]:
        found = spelling(level)
        if (
            found.startswith(wanted)
            or wanted.startswith(found)
            or difflib.SequenceMatcher(None, wanted, found).ratio() > 0.7
        ):
            return level
    return None
