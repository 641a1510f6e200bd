"""The form that a fit needs: its fields, with their labels, units, levels and ranges, and its clocks."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from jmstan.data.schema import LABEL, LOGICAL, NUMBER, ColumnDescription, Range
from jmstan.formula.frame import label
from jmstan.formula.syntax import Name, names_in
from jmstan.formula.uses import Use
from jmstan.model.frozen import FrozenModel
from jmstan.serve.settings import Column, Settings
from jmstan.serve.wording import QUESTION, SUBJECT, VISITS, Note, capital, explain, number, rounded
from jmstan.spec.events import Cause
from jmstan.spec.registry import SECONDS_IN, Dates
from jmstan.support.errors import InputError, check_names

# A fit keeps only the labels that its formulas name, and all others mean the same to it.
OTHER = "(other)"
_PLAIN = re.compile(r"-?(0|[1-9]\d*)(\.\d*[1-9])?", re.A)
_EVENTS = {"died": "death", "dead": "death", "failed": "failure"}
_EVENTS |= dict.fromkeys(["status", "event", "delta", "outcome", "d", "y"], "the event")


@dataclass(frozen=True)
class Field:
    name: str
    label: str
    unit: str | None
    choices: Mapping[str, str]  # each value's words; none for a number
    range: Range | None
    hint: str = ""

    @property
    def title(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label

    def typed(self, choice: str) -> float | str:
        """A choice as a table holds it."""
        return float(choice) if all(map(_PLAIN.fullmatch, self.choices)) else choice

    def words(self, value: float | str) -> str:
        if isinstance(value, str) or label(value) in self.choices:
            return self.choices[label(value)]
        return " ".join(filter(None, [number(value, 6), self.unit]))


@dataclass(frozen=True)
class Form:
    frozen: FrozenModel
    settings: Settings

    def __post_init__(self) -> None:
        _ = self.subject, self.visit  # refuses wrong settings at the start

    @cached_property
    def subject(self) -> tuple[Field, ...]:
        model = self.frozen.model
        names = [*self.entry_columns, *names_in(*model.event_covariates, *model.marker_covariates)]
        return tuple(self._field(name) for name in dict.fromkeys(names) if name not in (model.time, model.id))

    @cached_property
    def visit(self) -> tuple[Field, ...]:
        """The columns of the visits, after their time."""
        markers = self.frozen.model.marker_list
        names = [*(marker.name for marker in markers), *(name for marker in markers for name in marker.option_columns)]
        return tuple(map(self._field, dict.fromkeys([*names, *self.changing])))

    @property
    def changing(self) -> tuple[str, ...]:
        return tuple(self.frozen.training.layout.changing)

    @property
    def entry_columns(self) -> tuple[str, ...]:
        entry = self.frozen.model.causes[0].entry
        return () if entry is None else tuple(names_in(entry))

    @cached_property
    def fields(self) -> dict[str, Field]:
        return {field.name: field for field in (*self.subject, *self.visit)}

    @property
    def is_followed(self) -> bool:
        """Whether some marker is measured during follow-up."""
        return not all(marker.before_followup for marker in self.frozen.model.marker_list)

    @cached_property
    def unit(self) -> str | None:
        """Of follow-up: as declared, or else as a column is named."""
        model = self.frozen.model
        names = [*[model.time] * self.is_followed, str(model.causes[0].exit)]
        declared = self.settings.time_unit or (model.calendar and model.calendar.unit)
        return declared or next(filter(None, map(_unit_named, names)), None)

    @cached_property
    def dates(self) -> Dates | None:
        """How dates become times; None if they can't, as when the visits have a clock of their own."""
        model = self.frozen.model
        if not model.calendar and (not self.unit or any(marker.before_followup for marker in model.marker_list)):
            return None
        order = self.settings.date_order or (model.calendar.order if model.calendar else None)
        return Dates(model.calendar.origin if model.calendar else "origin", self.unit or "", order)

    @property
    def origin_label(self) -> str:
        calendar = self.frozen.model.calendar
        return self.settings.origin or (f"Date of time zero ({calendar.origin})" if calendar else "Date of time zero")

    @cached_property
    def time_title(self) -> str:
        """Of the visits' clock."""
        name = self.frozen.model.time
        given = self.settings.columns.get(name, Column())
        is_shared = not any(marker.before_followup for marker in self.frozen.model.marker_list)
        unit = given.unit or (self.unit if is_shared else _unit_named(name))
        text = given.label or ("Time" if _unit_named(name) else name)
        return f"{text} ({unit})" if unit else text

    @cached_property
    def events(self) -> dict[str, str]:
        """Each cause's words."""
        return {c.name: self.settings.events.get(c.name) or _event_words(c) for c in self.frozen.model.causes}

    @property
    def horizon(self) -> float:
        """The one that the form starts with: a round length, well within the training follow-up."""
        if self.frozen.model.is_binary:
            return 1.0
        training = self.frozen.training
        return next(iter(self.settings.horizons), None) or round_below(0.4 * (training.follow_up - training.entry))

    def length(self, time: float) -> str:
        text = number(time)
        return f"{text} {self.unit.removesuffix('s' * (text == '1'))}" if self.unit else f"{text} units of time"

    def moment(self, time: float, origin: pd.Timestamp | None = None, is_brief: bool = False) -> str:
        """A time of follow-up, with its date if time zero has one."""
        text = f"{self.unit.removesuffix('s') if self.unit else 'time'} {number(time)}"
        if origin is None or self.dates is None:
            return text
        step = "min" if self.dates.counts_time_of_day else "D"
        date = (origin + pd.Timedelta(round(time * SECONDS_IN[self.dates.unit]), "s")).round(step)
        dated = f"{date:%Y-%m-%d %H:%M}" if self.dates.counts_time_of_day else f"{date:%Y-%m-%d}"
        return dated if is_brief else f"{dated} ({text})"

    def explain(self, flag: str) -> Note:
        parts = {field.name: SUBJECT for field in self.subject} | {field.name: VISITS for field in self.visit}
        labels, time = {name: field.label for name, field in self.fields.items()}, self.frozen.model.time
        return explain(flag, labels | {time: "the time of a visit"}, (parts | {time: VISITS}).get)

    def not_validated(self, landmark: float) -> Note:
        span = " to ".join(dict.fromkeys(self.moment(f(self.settings.landmarks)) for f in (min, max)))
        text = (
            f"The model was validated for predictions from {span}, and this one would be from {self.moment(landmark)}."
        )
        return Note(text, QUESTION, "landmark")

    def _field(self, name: str) -> Field:
        training, given = self.frozen.training, self.settings.columns.get(name, Column())
        column = training.layout.columns.get(name, ColumnDescription(NUMBER))
        choices = self._choices(name, column)
        if given.levels and choices:
            check_names(f"level of {name}", given.levels, choices)
        elif given.levels and pd.to_numeric(pd.Series(list(given.levels)), errors="coerce").isna().any():
            raise InputError(f"{name} holds numbers, so the keys of its levels must be numbers.")
        choices = {**given.levels, **{value: words for value, words in choices.items() if value not in given.levels}}
        if len({words.casefold() for words in choices.values()}) < len(choices) and given.levels:
            raise InputError(f"Two levels of {name} have the same words. Give each its own.")
        hint = ""
        # A fit of format 1 has only guesses of its ranges.
        if column.range and not choices and training.records is not None:
            low, high = column.range.seen
            hint = f"Cohort: about {number(rounded(low, 2, math.floor))} to {number(rounded(high, 2, math.ceil))}"
        return Field(
            name, capital(given.label) if given.label else name, given.unit or column.unit, choices, column.range, hint
        )

    def _choices(self, name: str, column: ColumnDescription) -> dict[str, str]:
        frozen, use = self.frozen, self.frozen.model.uses.get(name, Use())
        by_code = {label(code): text for text, code in column.codes.items()}
        shapes = (
            m.shapes.get(key)
            for m in (*frozen.marker_designs, *frozen.event_designs)
            for key in (name, *map(str, use.levels))
        )
        levels = [level for shape in shapes if shape for level in shape.levels]
        levels += [label(level) for t in frozen.trajectories if t.marker.name == name for level in t.family.levels]
        if levels:
            return {
                level: by_code.get(level, level) if column.kind != LABEL or not use.levels else level
                for level in levels
            } | ({OTHER: "Another centre"} if name in frozen.model.centre_columns else {})
        if use.only_compared and (column.kind == LABEL or use.compared_with_text):
            named = (label(constant) for constant in use.constants)
            return {value: by_code.get(value, value) for value in named} | {OTHER: "Other"}
        if column.kind == LOGICAL:
            return {"0": "No", "1": "Yes"}
        if column.kind == LABEL:
            return {text: text for text in column.codes}
        if (limits := column.range) and limits.seen == (0, 1.01) and limits.median == 0.5 and {*limits.usual} <= {0, 1}:
            return {value: by_code.get(value, value) for value in ("0", "1")}
        return {}


def round_below(time: float) -> float:
    """The largest of 1, 2, 5, 10 ... or their tenths that does not pass it."""
    power = 10.0 ** math.floor(math.log10(time))
    return rounded(max(step * power for step in (1, 2, 5) if step * power <= time * (1 + 1e-9)), 1)


def _unit_named(name: str) -> str | None:
    unit = f"{name.lower().removesuffix('s')}s"
    return unit if unit in SECONDS_IN else None


def _event_words(cause: Cause) -> str:
    name = cause.status.text if cause.name == "event" and isinstance(cause.status, Name) else cause.name
    return _EVENTS.get(name.lower(), name.replace("_", " "))
