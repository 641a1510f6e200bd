"""A typical subject, from what every saved fit knows of its training data."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from jmstan.data.cohort import Cohort, FollowUp
from jmstan.data.covariates import Covariates, Track
from jmstan.data.schema import LABEL, NUMBER, ColumnDescription
from jmstan.formula.design import AVERAGE_CENTRE
from jmstan.formula.evaluate import CENTRE, FACTORS
from jmstan.formula.frame import categorical, coded
from jmstan.formula.syntax import Call, Name, is_call, names_in
from jmstan.model.frozen import FrozenModel

OTHER = "other"


def typical_values(frozen: FrozenModel) -> dict[str, float | str]:
    """Each amount at its median, each factor at its reference level, each 0/1 column at 0, and no centre's effect."""
    model, values = frozen.model, {}
    shapes = {
        text: x for memory in (*frozen.marker_designs, *frozen.event_designs) for text, x in memory.shapes.items()
    }
    factors, references = (*model.event_covariates, *model.marker_covariates), dict[str, str]()
    for factor in factors:
        inner = factor.arguments[0] if isinstance(factor, Call) and is_call(factor, *FACTORS) else factor
        if isinstance(inner, Name) and (levels := shapes[str(factor)].levels):
            references.setdefault(inner.text, AVERAGE_CENTRE if is_call(factor, CENTRE) else levels[0])
    for name in (name for name in names_in(*factors) if name != model.time):
        column = frozen.training.layout.columns.get(name, ColumnDescription(NUMBER))
        values[name] = references.get(name) or _typical(column, model.uses[name].compared_with_text)
    return values


def knows_typical(frozen: FrozenModel) -> bool:
    """A fit of format 1 has a column's median only where its posterior implies one."""
    layout, uses = frozen.training.layout, frozen.model.uses
    values = typical_values(frozen).items()
    return all(layout.range_of(name) or isinstance(x, str) or not uses[name].as_amount for name, x in values)


def typical_subject(frozen: FrozenModel, given: Mapping[str, float | str] | None = None) -> Cohort:
    """A cohort of one, who has those values but for the given ones, and no visits."""
    columns, ids, first, tracks = frozen.training.layout.columns, pd.Index(["typical"]), np.zeros(1, int), {}
    for name, value in (typical_values(frozen) | dict(given or {})).items():
        codes = columns[name].codes if name in columns else {}
        is_label = isinstance(value, str) and (_is_label(columns.get(name)) or np.isnan(_number(value)))
        cell = categorical(first, [coded(str(value), codes.get(str(value)))]) if is_label else np.array([value], float)
        tracks[name] = Track(first, np.full(1, -np.inf), cell)
    covariates = Covariates(ids, tracks)
    return Cohort(ids, (), FollowUp(first, np.zeros(1), np.full(1, np.inf), first), covariates, covariates, {}, first)


def _typical(column: ColumnDescription, is_text: bool) -> float | str:
    if column.range is not None:
        return 0.0 if column.range.is_zero_one else column.range.median
    if _is_label(column) or is_text:
        # A label that the formulas only compare is not stored. Any other one makes each comparison false.
        return next(iter(column.codes), OTHER)
    return 0.0


def _is_label(column: ColumnDescription | None) -> bool:
    return column is not None and column.kind == LABEL


def _number(text: str) -> float:
    return float(pd.to_numeric(text, errors="coerce"))
