"""Cells to numbers or labels, refusing whatever could be misread."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api import types

from jmstan.data.dates import DATE
from jmstan.formula.frame import Column, as_labels, categorical, label, name_subjects
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError, listing

_NUMBER_LIKE = re.compile(r"[<>≤≥=~−+-]*\s*\d[\d.,'\s]*%?")
_TRUTH = {"true": 1.0, "false": 0.0}


def read_column(cells: pd.Series, ids: Array, declared_labels: bool = False) -> Column:
    """Floats (NaN where empty) or a Categorical. Text that is partly numbers is an error, never a factor."""
    name = cells.name
    if types.is_datetime64_any_dtype(cells) or types.is_timedelta64_dtype(cells):
        raise _dates(name)
    if types.is_numeric_dtype(cells):
        return cells.to_numpy(float, na_value=np.nan)
    is_categorical = isinstance(cells.dtype, pd.CategoricalDtype)
    if is_categorical:
        cells = cells.cat.remove_unused_categories()
    codes, distinct = (cells.cat.codes.to_numpy(), cells.cat.categories) if is_categorical else pd.factorize(cells)
    # The last entry stands for code -1, an empty cell.
    texts = pd.Series([*(label(value).strip() for value in distinct), ""], dtype=object)
    filled = (texts != "").to_numpy()
    numbers = pd.to_numeric(texts, errors="coerce").fillna(texts.str.lower().map(_TRUTH)).to_numpy(float)
    is_text = filled & np.isnan(numbers)
    if not (declared_labels or is_categorical):
        if not is_text.any():
            # pandas' text parser can be one bit off; Python's is exact.
            return np.array([_TRUTH.get(text.lower(), text or "nan") for text in texts], float)[codes]
        _check_is_text(name, texts, is_text, codes, ids)
    if not is_categorical:
        texts = texts.where(is_text | ~filled, [label(number) for number in numbers])
    levels = list(dict.fromkeys(texts[filled]))
    if not is_categorical:
        levels.sort(key=str.casefold if is_text.any() else float)
    return categorical(pd.Index(levels, dtype=object).get_indexer(texts)[codes], levels)


def is_logical(cells: pd.Series) -> bool:
    """Whether it holds true and false, as such or as words."""
    if types.is_numeric_dtype(cells) or isinstance(cells.dtype, pd.CategoricalDtype):
        return types.is_bool_dtype(cells) and cells.dtype != "category"
    return all(str(value).strip().lower() in (*_TRUTH, "") for value in cells.dropna().unique())


def as_typed(values: Array) -> Array:
    """A 4-byte float holds 0.3 as 0.30000001192. Each such value becomes the shortest decimal that it stands for."""
    with np.errstate(over="ignore", invalid="ignore"):
        short = np.flatnonzero((values.astype(np.float32) == values) & (values * 64 % 1 != 0) & np.isfinite(values))
    if len(short):
        distinct, place = np.unique(values[short].astype(np.float32), return_inverse=True)
        values = values.copy()
        values[short] = distinct.astype(str).astype(float)[place]
    return values


def _dates(name: object) -> InputError:
    return InputError(
        f"{name} holds dates or durations, and the model needs numbers. Name the column with each subject's time "
        'zero, and a unit: JointModel(..., dates={"origin": "start", "unit": "years"}). Or convert it: '
        f"({name} - start).dt.days / 365.25."
    )


def _check_is_text(name: object, texts: pd.Series, is_text: Array, codes: Array, ids: Array) -> None:
    words, filled = texts[is_text], texts[texts != ""]
    if words.map(DATE.fullmatch).notna().mean() > 0.5:
        raise _dates(name)
    if len(words) < len(filled) or words.map(_NUMBER_LIKE.fullmatch).notna().all():
        raise InputError(
            f"{name} looks numeric but holds {listing(map(repr, words))} for {name_subjects(ids[is_text[codes]])}. "
            "Write plain numbers with a decimal point and leave missing cells empty. For a detection limit see "
            f"Marker(lower_limit=); if these are labels, write factor({name})."
        )


def is_missing(values: Column) -> Array:
    return np.asarray(pd.isna(values))


def codes_of(values: Column) -> Array:
    """Numbers that are equal exactly where the values are."""
    return values.codes if isinstance(values, pd.Categorical) else values


def join_columns(parts: Sequence[Column]) -> Column:
    if any(isinstance(part, pd.Categorical) for part in parts):
        labelled = [as_labels(part) for part in parts]
        levels = pd.Index(list(dict.fromkeys(level for part in labelled for level in part.categories)), dtype=object)
        codes = [np.append(levels.get_indexer(part.categories), -1)[part.codes] for part in labelled]
        return categorical(np.concatenate(codes), levels)
    return np.concatenate(parts)
