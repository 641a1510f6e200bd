"""What was typed into the page, to a patient; or to what is wrong with it, field by field."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from jmstan.data.dates import DATE, elapsed, read_dates
from jmstan.data.measurements import read_measurements
from jmstan.formula.bases import BASES
from jmstan.formula.evaluate import ARITHMETIC, evaluate_numbers
from jmstan.formula.frame import Frame
from jmstan.formula.syntax import is_call, names_in, walk
from jmstan.model.trajectory import Trajectory
from jmstan.serve.form import OTHER, Field, Form
from jmstan.serve.wording import QUESTION, SUBJECT, VISITS, Note, number
from jmstan.support.errors import InputError, listing

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d{1,2})?", re.I | re.A)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
LONGEST_ENTRY = 40
MOST_WRONG_DATES = 20
# As for the predictor's check of units: a time this many times the training follow-up is in another unit.
LATEST = 2.0

Place = tuple[str, str, int | None]


@dataclass(frozen=True)
class Entries:
    """The form's texts. `question` has origin, landmark and horizon."""

    subject: dict[str, str]
    visits: list[dict[str, str]]
    question: dict[str, str]


@dataclass(frozen=True)
class Patient:
    """With times in place of dates. The visits are in order of time, and their index is the form's row."""

    subject: dict[str, Any]
    visits: pd.DataFrame
    entry: float
    landmark: float
    horizon: float
    origin: pd.Timestamp | None
    trust: tuple[str, ...]  # the columns that hold OTHER, which no fit has seen


class WrongEntriesError(Exception):
    def __init__(self, notes: list[Note]) -> None:
        super().__init__()
        self.notes = notes


def read_patient(form: Form, entries: Entries) -> Patient:
    return _Reader(form, entries).patient()


def as_frame(form: Form, table: pd.DataFrame) -> Frame:
    """Rows of one patient, as formulas read them."""
    layout, columns = form.frozen.training.layout, {}
    for name, cells in table.items():
        values = cells.to_numpy(float) if pd.api.types.is_numeric_dtype(cells) else pd.Categorical(cells)
        if isinstance(values, pd.Categorical) and name in layout.columns:
            values = layout.columns[name].conform(name, values, {}, np.ones(len(table)), trusted=True)
        columns[name] = values
    return Frame(columns, np.zeros(len(table), int), pd.Index([1]))


@dataclass
class _Reader:
    form: Form
    entries: Entries
    wrong: dict[Place, str] = field(default_factory=dict)
    dates: dict[str, pd.Timestamp] = field(default_factory=dict)
    times: dict[str, float] = field(default_factory=dict)  # of the same texts, since the origin
    undated: set[str] = field(default_factory=set)  # texts that only look like dates
    unread: set[str] = field(default_factory=set)  # left for later, as many are wrong already

    def patient(self) -> Patient:
        form, model = self.form, self.form.frozen.model
        origin = self._read_dates()
        subject = {each.name: self._required(each, (SUBJECT, each.name, None)) for each in form.subject}
        rows = {k: self._visit(k) for k, row in enumerate(self.entries.visits) if any(map(str.strip, row.values()))}
        columns = [model.time, *(each.name for each in form.visit)]
        visits = pd.DataFrame(list(rows.values()), list(rows), columns).infer_objects()
        visits = visits.sort_values(model.time, kind="stable")
        landmark, horizon = self._time((QUESTION, "landmark", None)), self._horizon()
        self._refuse()
        self._check_covariates(subject)
        for trajectory in form.frozen.trajectories:
            self._check_marker(trajectory, visits[visits[trajectory.marker.name].notna()])
        self._refuse()
        start = model.causes[0].entry
        entry = 0.0 if start is None else float(evaluate_numbers(start, as_frame(form, pd.DataFrame([subject])))[0])
        for name in form.entry_columns if entry < 0 else ():
            self.wrong[SUBJECT, name, None] = "Entry cannot be before time zero."
        if np.isnan(landmark) or model.is_binary:
            landmark = max([entry, *followed_times(form, visits)])
        if not form.settings.is_validated(landmark):
            self.wrong[QUESTION, "landmark", None] = form.not_validated(landmark).text
        self._refuse()
        trust = [name for name in form.fields if subject.get(name) == OTHER or OTHER in list(visits.get(name, ()))]
        return Patient(subject, visits, entry, float(landmark), horizon, origin, tuple(trust))

    def _refuse(self) -> None:
        if self.wrong:
            raise WrongEntriesError([Note(text, *place) for place, text in self.wrong.items()])

    def _fail(self, place: Place, text: str) -> float:
        self.wrong.setdefault(place, text)
        return np.nan

    def _text(self, place: Place) -> str:
        part, name, row = place
        texts = self.entries.visits[row] if row is not None else getattr(self.entries, part)
        return texts.get(name, "").strip().replace("−", "-")

    def _read_dates(self) -> pd.Timestamp | None:
        """All at once, since one date such as 25/03/2020 shows the order of day and month for the others."""
        if (dates := self.form.dates) is None:
            return None
        place, time = (QUESTION, "origin", None), self.form.frozen.model.time
        given = [self.entries.question.get(name, "") for name in ("origin", "landmark")]
        given += [self.entries.subject.get(each.name, "") for each in self.form.subject]
        given += [row.get(time, "") for row in self.entries.visits]
        pending = [texts] if (texts := list(dict.fromkeys(filter(_is_date, map(str.strip, given))))) else []
        is_split = False
        while pending and len(self.undated) < MOST_WRONG_DATES:
            some = pending.pop()
            try:
                self.dates.update(zip(some, read_dates(dates, pd.Series(some, name="date")), strict=True))
            except InputError:
                # Halving finds the wrong ones.
                is_split, half = True, len(some) // 2
                pending += [some[half:], some[:half]] if half else []
                self.undated.update(() if half else some)
        if is_split and not self.undated:
            self._fail(place, "The dates are written in different ways. Write them all as 2024-01-31.")
            return None
        self.unread = {text for some in pending for text in some}
        if not self._text(place) or not self._is_sound_date(place):
            return None
        origin, read = self.dates[self._text(place)], pd.Series(self.dates, name="date")
        try:
            self.times = dict(zip(read.index, elapsed(dates, read, pd.Series(origin, read.index)), strict=True))
        except InputError:
            self._fail(place, "Give a time zone for all dates, or for none.")
        return origin

    def _is_sound_date(self, place: Place) -> bool:
        if self._text(place) in self.unread:
            return False
        if (date := self.dates.get(self._text(place))) is None:
            self._fail(
                place, "This is no date, or its day and month could be either way round. Write it as 2024-01-31."
            )
        # A day's grace, for a server in another time zone.
        elif date.tz_localize(None) > pd.Timestamp.now() + pd.Timedelta(days=1):
            self._fail(place, "This date is in the future.")
        return place not in self.wrong

    def _date(self, place: Place) -> float:
        if self.form.dates is None:
            return self._fail(place, "This calculator takes no dates. Enter a number.")
        if not self._is_sound_date(place):
            return np.nan
        if self._text(place) not in self.times:
            return self._fail((QUESTION, "origin", None), "Enter this date, as the other dates count from it.")
        return self.times[self._text(place)]

    def _number(self, place: Place, largest: float = np.inf) -> float:
        text = self._text(place)
        if text.startswith(("<", ">", "≤", "≥")):
            return self._fail(place, "Enter a number alone, without < or >.")
        if len(text) > LONGEST_ENTRY or not _NUMBER.fullmatch(text):
            return self._fail(place, "Enter a number, such as 1.5 or 1,5, without its unit.")
        if _THOUSANDS.fullmatch(text) and abs(float(whole := text.replace(",", ""))) <= largest:
            return self._fail(place, f"This could be {whole} or {text.replace(',', '.')}. Write one of those.")
        return float(text.replace(",", "."))

    def _time(self, place: Place, is_followed: bool = True) -> float:
        """NaN if it is empty."""
        if not (text := self._text(place)):
            return np.nan
        end = self.form.frozen.training.follow_up
        latest = LATEST * end if is_followed else np.inf
        time = self._date(place) if _is_date(text) else self._number(place, latest)
        seen = (pattern.times.seen for pattern in self.form.frozen.training.markers if pattern.times)
        # A range reaches a hundredth beyond its values, so one that starts at zero starts just below it.
        if time < 0 and (place[0] == QUESTION or not any(low < -(high - low) / 100 for low, high in seen)):
            return self._fail(place, "This is before time zero.")
        if time > latest:
            return self._fail(
                place, f"This is long after the cohort's follow-up, which ended at {self.form.moment(end)}."
            )
        return time

    def _horizon(self) -> float:
        place, allowed = (QUESTION, "horizon", None), self.form.settings.horizons
        if self.form.frozen.model.is_binary:
            return 1.0
        end = self.form.frozen.training.follow_up
        if (horizon := self._number(place, LATEST * end)) > LATEST * end:
            return self._fail(place, f"This is far longer than the cohort's follow-up of {self.form.length(end)}.")
        if horizon <= 0 or (allowed and horizon not in allowed):
            return self._fail(
                place, f"Choose {listing(map(number, allowed), 20)}." if allowed else "Enter more than 0."
            )
        return horizon

    def _required(self, each: Field, place: Place) -> Any:
        if not self._text(place):
            return self._fail(place, "Choose one." if each.choices and place[0] == SUBJECT else "Enter a value.")
        return self._value(each, place)

    def _value(self, each: Field, place: Place) -> Any:
        if not (text := self._text(place)):
            return np.nan
        if each.choices:
            return self._choice(each, place)
        may_be_date = place[0] == SUBJECT and (self.form.frozen.model.calendar or each.name in self.form.entry_columns)
        largest = max(map(abs, each.range.possible)) if each.range else np.inf
        value = self._date(place) if may_be_date and _is_date(text) else self._number(place, largest)
        if each.range and each.range.is_impossible(np.array(value)):
            unit = f", and that it is in {each.unit}" if each.unit else " and its unit"
            return self._fail(place, f"This is far from anything that the model has seen. Check the value{unit}.")
        return value

    def _choice(self, each: Field, place: Place) -> Any:
        text = self._text(place)
        # A menu sends the value itself. A visit's cell has what was typed or pasted, which is first of all the words.
        by_words = {words.casefold(): value for value, words in each.choices.items()}
        typed = by_words.get(text.casefold()) if place[0] == VISITS or text not in each.choices else None
        if typed is None and text not in each.choices and len(text) <= LONGEST_ENTRY and _NUMBER.fullmatch(text):
            text = f"{float(text.replace(',', '.')):.15g}"
        if (value := typed or text) not in each.choices:
            return self._fail(place, f"Choose one of: {listing(each.choices.values(), 30)}.")
        return each.typed(value)

    def _visit(self, row: int) -> dict[str, Any]:
        model = self.form.frozen.model
        values = {each.name: self._value(each, (VISITS, each.name, row)) for each in self.form.visit}
        measured = [marker for marker in model.marker_list if self._text((VISITS, marker.name, row))]
        if not measured and not any(self._text((VISITS, name, row)) for name in self.form.changing):
            self._fail((VISITS, model.marker_list[0].name, row), "Enter a value, or remove this visit.")
        for marker in measured:
            for name in (
                *marker.option_columns,
                *(name for name in self.form.changing if name in names_in(*marker.factors)),
            ):
                self._required(self.form.fields[name], (VISITS, name, row))
        if not self._text(place := (VISITS, model.time, row)):
            self._fail(place, "Enter when this visit was.")
        return values | {model.time: self._time(place, any(not marker.before_followup for marker in measured))}

    def _check_covariates(self, subject: dict[str, Any]) -> None:
        """Each transformation of one covariate, such as its logarithm, must have a value."""
        frozen, frame = self.form.frozen, as_frame(self.form, pd.DataFrame([subject]))
        for factor in (*frozen.model.marker_covariates, *frozen.model.event_covariates):
            for part in walk(factor):
                names = names_in(part)
                has_basis = any(is_call(inner, *BASES) for inner in walk(part))
                if is_call(part, *ARITHMETIC) and len(names) == 1 and names[0] in subject and not has_basis:
                    try:
                        evaluate_numbers(part, frame)
                    except InputError:
                        self._fail((SUBJECT, names[0], None), f"The model needs {part}, which is undefined for this.")

    def _check_marker(self, trajectory: Trajectory, visits: pd.DataFrame) -> None:
        marker, family = trajectory.marker, trajectory.family
        for row in visits.index[visits.duplicated([self.form.frozen.model.time, marker.name])]:
            self._fail((VISITS, marker.name, row), "Another visit has this same time and value. Remove one.")

        def is_readable(rows: pd.DataFrame) -> bool:
            try:
                read_measurements(marker, family, as_frame(self.form, rows[[marker.name, *marker.option_columns]]))
            except InputError:
                return False
            return True

        for row in () if is_readable(visits) else visits.index:
            if not is_readable(visits.loc[[row]]):
                takes = f"{marker.response}, which is undefined for this" if family.is_additive else family.support
                self._fail((VISITS, marker.name, row), f"The model needs {takes}.")


def followed_times(form: Form, visits: pd.DataFrame) -> list[float]:
    """When a marker was measured during follow-up."""
    names = [marker.name for marker in form.frozen.model.marker_list if not marker.before_followup]
    return visits[form.frozen.model.time][visits[names].notna().any(axis=1)].tolist()


def _is_date(text: str) -> bool:
    return len(text) <= LONGEST_ENTRY and bool(DATE.fullmatch(text))
