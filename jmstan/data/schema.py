"""What a fit remembers of each column, and how a later table's cells are read through that."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from jmstan.formula.frame import Column, as_labels, categorical, coded, label, name_subjects, names_level, spelling
from jmstan.formula.uses import Use
from jmstan.support import limits
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError, listing

NUMBER, LOGICAL, LABEL = "number", "logical", "label"
# As registries write "unknown". The short ones are ordinary values too often to mean anything in a new subject.
SHORT_MISSING_CODES = (7.0, 8.0, 9.0, 77.0, 88.0, 97.0, 98.0)
MISSING_CODES = (
    *(-1.0, -7.0, -8.0, -9.0, -77.0, -88.0, -98.0, 99.9, 99.99, 999.9, 9999.9),
    *(sign * float("9" * digits) for digits in range(2, 10) for sign in (1, -1)),
    *(sign * float(text) for text in ("777", "888", "997", "998", "7777", "8888", "9998") for sign in (1, -1)),
)


@dataclass(frozen=True)
class Range:
    """Of a column's numbers in training. Outside `seen` a value is unusual; outside `possible` it gets no risk."""

    seen: tuple[float, float]
    possible: tuple[float, float]
    usual: tuple[float, float]  # all but the lowest and the highest tenth
    median: float  # of two values, halfway between them

    @classmethod
    def of(cls, values: Array, subjects: int, logged: bool = False, signed: bool = False) -> Range:
        """What is possible reaches half the range further, and more where few subjects mark the range out."""
        low, tenth, median, ninth, high = np.quantile(values, [0, 0.1, 0.5, 0.9, 1]).tolist()
        median = (low + high) / 2 if np.isin(values, (low, high)).all() else median
        width, reach = high - low, float(np.clip(5 / np.sqrt(subjects), 0.5, 0.9))
        floor, slack = low - reach * width, width / 100
        least = low - slack
        if low > 0 and (logged or low > width / 10):
            # The same on the log scale.
            floor, least = max(floor, low * (low / high) ** reach), max(least, low * (low / high) ** 0.01)
        elif low == 0 and not signed:
            floor = least = 0.0
        return cls((least, high + slack), (floor, high + reach * width), (tenth, ninth), median)

    @property
    def is_zero_one(self) -> bool:
        return self.median == 0.5 and set(self.usual) <= {0, 1}

    def is_unusual(self, values: Array) -> Array:
        return (values < self.seen[0]) | (values > self.seen[1])

    def is_impossible(self, values: Array) -> Array:
        far = (values < self.possible[0]) | (values > self.possible[1])
        return far | (self.is_unusual(values) & np.isin(values, MISSING_CODES))


@dataclass(frozen=True)
class ColumnDescription:
    """It holds no label but those that a formula shows anyway, as a label may be a postcode or a note.

    codes: a Stata or SPSS file's code for each label.
    known: if the column has a closed set of values, their digests.
    numbered: its labels are all numbers.
    unit: of a marker, if a lab table gave it.
    """

    kind: str
    codes: Mapping[str, float] = field(default_factory=dict)
    known: tuple[str, ...] | None = None
    numbered: bool = False
    range: Range | None = None
    unit: str | None = None

    @classmethod
    def of(
        cls, values: Column, subject: Array, use: Use, codes: Mapping[str, float], logical: bool, is_status: bool
    ) -> ColumnDescription:
        """Without the range, which comes from the cohort that is fitted."""
        has_labels, known = isinstance(values, pd.Categorical), None
        if (use.comparisons and (has_labels or is_status)) or (has_labels and codes):
            known = closed_set(as_labels(values), subject, [*codes, *codes.values()])
        if use.only_compared:
            codes = {t: c for t, c in codes.items() if any(names_level(item, coded(t, c)) for item in use.constants)}
        numbered = has_labels and all(_number(level) is not None for level in values.categories)
        return cls(LABEL if has_labels else LOGICAL if logical else NUMBER, dict(codes), known, numbered)

    def conform(self, name: str, values: Column, codes: Mapping[str, float], ids: Array, trusted: bool) -> Column:
        """A later table's column as training had it. `codes` are that table's own."""
        if self.kind != LABEL and not isinstance(values, pd.Categorical) and not (codes and self.codes):
            return values
        values = as_labels(values)
        theirs, ours = ({label(code): text for text, code in book.items()} for book in (codes, self.codes))
        texts = [theirs.get(level, level) for level in values.categories]
        if self.kind == LABEL:
            texts = [label(codes.get(text, text)) if self.numbered else ours.get(text, text) for text in texts]
            levels = list(dict.fromkeys(texts))
            place = np.array([*map(levels.index, texts), -1])[values.codes]
            return categorical(place, (coded(text, self.codes.get(text)) for text in levels))
        by_spelling, numbers = {spelling(text): code for text, code in self.codes.items()}, []
        for level, text in enumerate(texts):
            number = by_spelling.get(spelling(text), codes.get(text, _number(text)))
            if number is None or (
                text in codes and spelling(ours.get(label(number), text)) != spelling(text) and not trusted
            ):
                had = listing(f"{code:g} = {meaning}" for meaning, code in self.codes.items()) or "numbers"
                overrule = f' If the codes mean the same, pass trust="{name}".' * (number is not None)
                raise InputError(
                    f"{name} is {text!r} for {name_subjects(ids[values.codes == level])}, but in training it held "
                    f"{had}. Write it as it was then.{overrule}"
                )
            numbers.append(number)
        return np.array([*numbers, np.nan])[values.codes]


@dataclass(frozen=True)
class Layout:
    """How a fit's training tables were read, and so how every later one is."""

    columns: Mapping[str, ColumnDescription]
    changing: tuple[str, ...]  # the markers' covariates that changed within subjects
    widened: bool = True  # 4-byte floats were read as the decimals that were typed

    def range_of(self, name: str) -> Range | None:
        return self.columns[name].range if name in self.columns else None


def with_codes(values: Column, codes: Mapping[str, float], as_text: bool) -> Column:
    """Labels that know their codes. Numbers become labels only `as_text`."""
    if not codes or not (as_text or isinstance(values, pd.Categorical)):
        return values
    values, by_code = as_labels(values), {label(code): text for text, code in codes.items()}
    texts = [level if level in codes else by_code.get(level, level) for level in values.categories]
    return categorical(values.codes, (coded(text, codes.get(text)) for text in texts))


def closed_set(values: pd.Categorical, subject: Array, others: Iterable[object]) -> tuple[str, ...] | None:
    """The values' digests, unless so many occur in one subject alone that new subjects will bring more."""
    holders = subjects_by_level(values, subject)
    if len(holders) > limits.FACTOR_LEVELS or (holders == 1).sum() > max(2, holders.sum() / 100):
        return None
    return tuple(sorted({digest(value) for value in (*values.categories[holders > 0], *others)}))


def subjects_by_level(values: pd.Categorical, subject: Array) -> Array:
    size, filled = len(values.categories), values.codes >= 0
    return np.bincount(np.unique(subject[filled] * size + values.codes[filled]) % max(size, 1), minlength=size)


def digest(value: object) -> str:
    """Long enough to notice a new label, and too short to look one up: one text in 4,096 shares it."""
    return hashlib.sha256(label(value).encode()).hexdigest()[:3]


def _number(text: str) -> float | None:
    number = pd.to_numeric(text, errors="coerce")
    return {"true": 1.0, "false": 0.0}.get(text.lower()) if np.isnan(number) else float(text)
