"""The JSON API for a records system: tables as rows in, and the rows of `predict` or `forecast` out."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat, StrictInt, StrictStr

from jmstan.api.fit import Fit
from jmstan.data.reading import Rules
from jmstan.predict.cases import read_cases
from jmstan.serve import limits
from jmstan.serve.settings import Settings
from jmstan.support.errors import InputError

NOT_VALIDATED = "outside the landmarks at which the model was validated"

Text = Annotated[StrictStr, Field(max_length=limits.CELL_CHARACTERS)]
Number = Annotated[StrictFloat, Field(allow_inf_nan=False)]
Whole = Annotated[StrictInt, Field(gt=-(2**63), lt=2**63)]
Rows = Annotated[list[dict[Text, Whole | Number | StrictBool | Text | None]], Field(max_length=limits.ROWS)]
Times = Number | Annotated[list[Number], Field(max_length=limits.TIMES)]


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid")

    visits: Rows | dict[Text, Rows] | None = Field(None, description="Rows as `fit.predict` takes them, or by marker.")
    subjects: Rows | None = Field(None, description="A row for each subject, unless the visits repeat its columns.")
    landmark: Times | Text | dict[Text, Number | Text] = Field(
        description='One or more times, "last", a date, the name of a column, or a time for each id.'
    )
    seed: Whole | None = Field(None, description="By default the fit's.")
    trust: list[Text] = Field([], description="Columns that get a number however far from the training data.")
    check_units: StrictBool = True


class RiskQuestion(Question):
    horizon: Times = Field(description="One or more lengths of the window after the landmark.")


class ForecastQuestion(Question):
    times: Times
    marker: Text | None = Field(None, description="By default every marker.")


class Row(BaseModel):
    model_config = ConfigDict(extra="allow")

    id: int | float | str
    landmark: float
    median: float | None
    lower: float | None = Field(description="Of the 95% interval.")
    upper: float | None
    mcse: float | None = Field(description="The Monte Carlo error of the mean.")
    flag: str = Field(description="Empty, or the reasons for caution, or why there is no number.")


class RiskRow(Row):
    horizon: float
    cause: str | None = Field(None, description="Only if the model names its causes.")
    risk: float | None = Field(description="The mean. Null where the training data cannot support one.")


class ForecastRow(Row):
    marker: str
    time: float
    mean: float | None = Field(description="Of the trajectory, on the modelled scale.")
    predicted_lower: float | None = Field(description="Of the band that holds 95% of new measurements.")
    predicted_upper: float | None


class Refusal(BaseModel):
    detail: str


class TooLargeError(InputError):
    pass


def predict(fit: Fit, settings: Settings, question: RiskQuestion) -> list[dict[str, Any]]:
    tables = _tables(fit, question, np.size(question.horizon) * len(fit.model.causes))
    _check_reach(fit, tables, question, lambda landmark: landmark + np.max(question.horizon, initial=0))
    table = fit.predict(*tables, **question.model_dump(exclude={"visits", "subjects"}))
    outside = ~table.landmark.map(settings.is_validated).astype(bool)
    table.loc[outside, "flag"] = [f"{flag}; {NOT_VALIDATED}".removeprefix("; ") for flag in table.flag[outside]]
    return _rows(table)


def forecast(fit: Fit, question: ForecastQuestion) -> list[dict[str, Any]]:
    tables = _tables(fit, question, np.size(question.times) * (1 if question.marker else len(fit.model.marker_list)))
    _check_reach(fit, tables, question, lambda landmark: np.max(question.times, initial=landmark))
    return _rows(fit.forecast(*tables, **question.model_dump(exclude={"visits", "subjects"})))


def _tables(fit: Fit, question: Question, rows_each: int) -> tuple[Any, pd.DataFrame | None]:
    """Only ever data frames: a text would be taken for the name of a file."""
    given = question.visits
    visits = list(given.values()) if isinstance(given, dict) else [given or []]
    rows = [row for table in (*visits, question.subjects or []) for row in table]
    subjects = len({row.get(fit.model.id) for row in question.subjects or rows})
    landmarks = len(question.landmark) if isinstance(question.landmark, list) else 1
    for what, size, most in [
        ("rows", len(rows), limits.ROWS),
        ("columns", len({name for row in rows for name in row}), limits.COLUMNS),
        ("subjects", subjects, limits.SUBJECTS),
        ("rows of results", subjects * landmarks * rows_each, limits.RESULT_ROWS),
    ]:
        if size > most:
            raise TooLargeError(f"That is {size:,} {what}; the limit for one request is {most:,}. Send it in parts.")
    frames = {name: pd.DataFrame(table) for name, table in given.items()} if isinstance(given, dict) else None
    return frames or (pd.DataFrame(given) if given else None), pd.DataFrame(
        question.subjects
    ) if question.subjects else None


def _check_reach(fit: Fit, tables: tuple[Any, Any], question: Question, end: Callable[[float], float]) -> None:
    if fit.model.has_drift:
        rules = Rules.of(fit.model, (), question.check_units, question.trust)
        latest = end(read_cases(fit.frozen, *tables, question.landmark, rules).landmark.max())
        if latest > (most := limits.DRIFT_REACH * fit.frozen.training.follow_up):
            raise TooLargeError(f"That reaches time {latest:.4g}; the limit for this model is {most:.4g}.")


def _rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")
