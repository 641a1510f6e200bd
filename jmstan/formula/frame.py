"""Columns of data, as formulas see them."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jmstan.support.arrays import Array
from jmstan.support.errors import listing

# A float array, or a pandas Categorical of labels.
Column = Any


class Coded(str):
    """A label that stands for a number, as in Stata and SPSS. A formula may use either."""

    code: float


def coded(text: str, code: float | None) -> str:
    if code is None:
        return text
    result = Coded(text)
    result.code = code
    return result


def names_level(constant: object, level: str) -> bool:
    """Whether a formula's constant means this level, by its label or its code."""
    return label(constant) == level or (isinstance(level, Coded) and label(constant) == label(level.code))


def categorical(codes: Array, levels: Iterable[str]) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, pd.Index(list(levels), dtype=object))  # as objects, they keep their codes


@dataclass(frozen=True)
class Frame:
    """Rows of covariates that know their subjects, so that an error can name them."""

    columns: Mapping[str, Column]
    subject: Array
    ids: pd.Index

    def __len__(self) -> int:
        return len(self.subject)

    def assign(self, name: str, values: Column) -> Frame:
        return replace(self, columns={**self.columns, name: values})

    def take(self, rows: Array) -> Frame:
        return Frame({name: values[rows] for name, values in self.columns.items()}, self.subject[rows], self.ids)

    def who(self, mask: Array) -> str:
        return name_subjects(self.ids[np.unique(self.subject[mask])])


def name_subjects(ids: Any) -> str:
    distinct = sort_ids(pd.Index(ids).unique())
    return f"subject{'s' * (len(distinct) > 1)} {listing(distinct)}"


def sort_ids(ids: pd.Index) -> pd.Index:
    """By size where they read as numbers, and then as text."""
    if ids.dtype.kind in "iuf":
        return ids.sort_values()
    texts = np.array(ids.astype(str), object)
    return ids[np.lexsort((np.argsort(np.argsort(texts)), pd.to_numeric(texts, errors="coerce").astype(float)))]


def label(value: object) -> str:
    """One spelling for a level, whether it came as 1, 1.0 or True."""
    if isinstance(value, int | np.integer | np.bool_):
        return str(int(value))
    if isinstance(value, float | np.number):
        return f"{float(value):.15g}"
    return unicodedata.normalize("NFC", str(value))


def spelling(text: str) -> str:
    """Labels with the same spelling are almost surely meant to be one."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".,;:!") or text


def as_labels(values: Column) -> pd.Categorical:
    return values if isinstance(values, pd.Categorical) else pd.Categorical(values).rename_categories(label)
