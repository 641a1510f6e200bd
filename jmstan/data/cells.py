"""A table's column as the model reads it: judged in training, and through its description ever after."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from jmstan.data.columns import as_typed, is_logical, join_columns, read_column
from jmstan.data.files.frames import value_labels
from jmstan.data.lab import is_same_unit, unit_of
from jmstan.data.labels import check_constants, check_known, check_spelling
from jmstan.data.schema import LABEL, ColumnDescription, Layout, with_codes
from jmstan.data.stray_values import check_missing_codes, check_not_wild, check_status_values
from jmstan.formula.frame import Column, Frame, as_labels, label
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
        if name in self.model.centre_columns:  # a new centre may have any name, though the known ones are numbers
            values = as_labels(values)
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
        self._check_values(name, values, use, ids)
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

    def _check_values(self, name: str, values: Column, use: Use, ids: Array) -> None:
        """In a later table only the outcome is judged here, as the other columns are held against their ranges."""
        causes, marker = self.model.causes, next((each for each in self.model.marker_list if each.name == name), None)
        is_status = name in names_in(*(cause.status for cause in causes))
        if is_status and use.comparisons:
            check_status_values(name, values, ids)
        is_judged = self.layout is None or is_status or name in names_in(*causes[0].ends)
        if is_judged and not isinstance(values, pd.Categorical) and not use.levels:
            check_missing_codes(name, values, ids, name == self.model.time, bool(marker and marker.censored))
            # A marker's outliers are what t errors are for, and an entry is held in by its exit.
            is_entry = causes[0].entry is not None and name in names_in(causes[0].entry)
            if use.as_amount and not marker and name != self.model.time and not is_entry:
                check_not_wild(name, values, ids)
