"""A table's column as the model reads it: judged in training, and through its description ever after."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from jmstan.data.columns import as_typed, is_logical, join_columns, read_column
from jmstan.data.files.frames import value_labels
from jmstan.data.lab import is_same_unit, unit_of
from jmstan.data.labels import check_constants, check_known, check_spelling
from jmstan.data.schema import LABEL, MISSING_CODES, SHORT_MISSING_CODES, ColumnDescription, Layout, with_codes
from jmstan.formula.frame import Column, Frame, label, name_subjects
from jmstan.formula.syntax import names_in
from jmstan.formula.uses import Use
from jmstan.spec.model import Specification
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError


@dataclass(frozen=True)
class CellReader:
    """`layout` is that of the training data, or None for the training data themselves."""

    model: Specification
    layout: Layout | None
    trust: Collection[str]

    def read(self, table: pd.DataFrame, name: str, ids: Array) -> Column:
        use, codes, trusted = self.model.uses.get(name, Use()), self._codes(table, name), name in self.trust
        description = self.layout.columns.get(name) if self.layout else None
        has_labels = description is not None and (description.kind == LABEL or bool(description.codes))
        values = read_column(table[name], ids, has_labels or bool(use.levels) or use.compared_with_text)
        if description is None:
            values = with_codes(values, codes, use.compared_with_text)
        else:
            values = description.conform(name, values, codes, ids, trusted)
        if not isinstance(values, pd.Categorical) and (self.layout is None or self.layout.widened):
            values = as_typed(values)
        if trusted or name == self.model.id:
            return values
        unit = unit_of(name, table, self.model.id)
        if unit and description and description.unit and not is_same_unit(unit, description.unit):
            raise InputError(
                f"{name} is in {unit}, but was in {description.unit} in training. Convert it; if these are one unit, "
                f'pass trust="{name}".'
            )
        if self.layout is not None:
            check_known(name, values, use, description or ColumnDescription(LABEL), ids)
        elif isinstance(values, pd.Categorical):
            # A categorical's level such as "NA" is meant, unless a comparison would pass over it.
            check_spelling(name, values, ids, allows_missing=table[name].dtype == "category" and not use.comparisons)
        if not isinstance(values, pd.Categorical) and not use.levels and (self.layout is None or name in self._outcome):
            _check_missing_codes(name, values, ids, is_time=name == self.model.time)
        return values

    def describe(self, frames: Sequence[Frame], tables: Sequence[pd.DataFrame]) -> Mapping[str, ColumnDescription]:
        """Of training data, once the formulas' constants are found in them."""
        if self.layout is not None:
            return self.layout.columns
        descriptions, status = {}, names_in(*(cause.status for cause in self.model.causes))
        for name in dict.fromkeys(name for frame in frames for name in frame.columns):
            sources = [(frame, table) for frame, table in zip(frames, tables, strict=True) if name in frame.columns]
            values, use = join_columns([frame.columns[name] for frame, _ in sources]), self.model.uses.get(name, Use())
            subject, table = np.concatenate([frame.subject for frame, _ in sources]), sources[0][1]
            codes = self._codes(table, name)
            if name not in self.trust and name != self.model.time:
                listed = table[name].cat.categories if table[name].dtype == "category" else ()
                declared = with_codes(pd.Categorical([*map(label, listed), *codes]), codes, as_text=True)
                check_constants(name, values, use, list(declared.categories))
            description = ColumnDescription.of(values, subject, use, codes, is_logical(table[name]), name in status)
            descriptions[name] = replace(description, unit=unit_of(name, table, self.model.id, name in self.trust))
        return descriptions

    def _codes(self, table: pd.DataFrame, name: str) -> Mapping[str, float]:
        """A file's codes for its labels. Without any, a marker's ordered categories get their ranks in training."""
        codes, cells = value_labels(table, name), table[name]
        is_ranked = any(family.marker == name and family.has_levels for family in self.model.families)
        if codes or self.layout or not is_ranked or pd.api.types.is_numeric_dtype(cells):
            return codes
        is_ordered = cells.dtype == "category" and cells.cat.ordered
        texts = [label(each).strip() for each in (cells.cat.categories if is_ordered else cells.dropna().unique())]
        numbers = pd.to_numeric(pd.Series(texts), errors="coerce")
        if numbers.notna().any() and (not is_ordered or numbers.is_monotonic_increasing):
            return codes
        if not is_ordered or numbers.notna().any():
            raise InputError(
                f"The order of the levels of {name} is not clear. Give numbers that increase with the level, or words "
                f"as pd.Categorical({name}, [lowest, ..., highest], ordered=True)."
            )
        return {text: float(rank) for rank, text in enumerate(texts, start=1)}

    @cached_property
    def _outcome(self) -> tuple[str, ...]:
        return names_in(*(node for cause in self.model.causes for node in (cause.exit, cause.status)))


def _check_missing_codes(name: str, values: Array, ids: Array, is_time: bool) -> None:
    """Refuse a usual code for "missing" that lies apart from all other values."""
    codes = [code for code in (*MISSING_CODES, *SHORT_MISSING_CODES) if not is_time or abs(code) >= 99]
    filled = values[np.isfinite(values)]
    if not len(filled) or not (filled.min() in codes or filled.max() in codes):
        return
    distinct, counts = np.unique(filled, return_counts=True)
    # Several codes may lie at one end, as 998 and 999 do.
    is_code = np.isin(distinct, codes)
    if (~is_code).sum() < 2:
        return
    first, last = np.flatnonzero(~is_code)[[0, -1]]
    for place in (*range(first - 1, -1, -1), *range(last + 1, len(distinct))):
        others = distinct[place + 1 : last + 1] if place < first else distinct[first:place]
        code, gap = distinct[place], abs(others - distinct[place]).min()
        # A long tail has wide gaps too, but no value that several subjects share.
        is_apart = gap > np.ptp(others) / (4 if counts[place] > 2 else 1) and gap > 3 * np.diff(others).max()
        is_next_step = gap <= 1 and not (others % 1).any()
        if is_apart or (code < 0 <= others[0] and len(others) > 10 and not is_next_step and not is_time):
            raise InputError(
                f"{name} is {code:g} for {name_subjects(ids[values == code])}, which looks like a code for missing: "
                f"its other values run from {others[0]:g} to {others[-1]:g}. Leave missing cells empty; if it is "
                f'real, pass trust="{name}".'
            )
