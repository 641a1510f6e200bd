"""Dates, as files and people write them, to the time since each subject's origin."""

import datetime
import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from pandas.api import types

from jmstan.formula.frame import label, name_subjects
from jmstan.formula.syntax import names_in
from jmstan.spec.model import Specification
from jmstan.spec.registry import SECONDS_IN, Dates
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError, listing

DATE = re.compile(
    r"([a-z]{3,9},? )?(\d{1,4}([-/. ]|\. )(\d{1,2}|[a-z]{3,9})\3\d{1,4}(\b|T).*|\d{1,2}[a-z]{3}\d{2}.*"
    r"|[a-z]{3,9}\.? \d{1,2}(st|nd|rd|th)?,? \d{4}.*|\d{1,2}(st|nd|rd|th) [a-z]{3,9},? \d{4}.*)",
    re.I,
)
# The column that keeps each row's origin as a date, once the tables hold times.
ORIGIN = "(origin)"
_DAY_AND_CLOCK = r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(.*?)(?:[T :,]+(\d{1,2}:\d{2}.*))?$"
_PLAIN = ("%Y-%m-%d", "%Y-%b-%d", "%d-%b-%Y", "%b-%d-%Y")
_ORDERED = {"dmy": ("%d-%m-%Y", "%d-%m-%y", "%d-%b-%y"), "mdy": ("%m-%d-%Y", "%m-%d-%y", "%b-%d-%y")}
_ORDERED["ymd"] = ("%Y-%m-%d", "%y-%m-%d", "%y-%b-%d")
_COMPACT = {"dmy": "%d%m%Y", "mdy": "%m%d%Y", "ymd": "%Y%m%d"}
# What spreadsheets and databases write for "no date".
_PLACEHOLDERS = pd.to_datetime(["1800-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "2099-12-31", "2199-12-31"])
# Excel, SAS and Stata count days from 1900 or 1960, so their numbers for dates since 1990 lie above this.
_LEAST_DAY_NUMBER = 10_000


def with_times(model: Specification, tables: Sequence[pd.DataFrame], optional: Collection[str]) -> list[pd.DataFrame]:
    """The tables with times in place of the dates that the model reads. Numbers are times already.

    The subject table comes first. An `optional` column that cannot be read is left out.
    """
    dates, converted = model.calendar, []
    if dates is None:
        return list(tables)
    origins = read_origins(model, tables)
    clocks = {model.time, *names_in(*(node for cause in model.causes for node in cause.outcome[:-1]))}
    for table in tables:
        table, ids = table.copy(deep=False), table[model.id]
        origin = None if origins is None else origins_of(origins, ids)
        for name in dict.fromkeys(model.columns[1:]):
            is_factor = name in model.uses and bool(model.uses[name].levels)
            if list(table.columns).count(name) != 1 or is_factor:
                continue
            try:
                if holds_dates(table[name], compact=name in clocks):
                    table[name] = elapsed(dates, table[name], origin)
                elif name in clocks and origin is not None:
                    _check_not_day_numbers(dates, table[name], origin)
            except InputError:
                if name not in optional:
                    raise
                del table[name]
        converted.append(table if origin is None else table.assign(**{ORIGIN: origin}))
    return converted


def read_origins(model: Specification, tables: Sequence[pd.DataFrame]) -> pd.Series | None:
    """Each subject's time zero, by the label of its id. None if no table has the column."""
    assert model.calendar is not None
    name, found = model.calendar.origin, []
    for table in (table for table in tables if name in table or ORIGIN in table):
        if list(table.columns).count(name) > 1:
            raise InputError(f"A table has two columns named {name}.")
        if ORIGIN not in table and name in model.columns and table[name].dropna().isin([0]).all():
            continue  # as a fit stores it: already the time since itself
        cells = table[ORIGIN if ORIGIN in table else name]
        found.append(pd.DataFrame({"id": _labels(table[model.id]), "date": read_dates(model.calendar, cells).array}))
    if not found:
        return None
    _check_one_zone([each.date for each in found], name)
    pairs = pd.concat([each for each in found if each.date.notna().any()] or found).dropna().drop_duplicates()
    if (twice := pairs.id.duplicated()).any():
        raise InputError(
            f"{name} is time zero, but has several dates for {name_subjects(pairs.id[twice])}. Give each subject one."
        )
    return pairs.set_index("id").date


def origins_of(origins: pd.Series, ids: pd.Series) -> pd.Series:
    return origins.reindex(_labels(ids)).set_axis(ids.index)


def holds_dates(cells: pd.Series, compact: bool = False) -> bool:
    """Dates or durations. With `compact`, whole numbers such as 20240131 are dates too."""
    if types.is_datetime64_any_dtype(cells) or types.is_timedelta64_dtype(cells):
        return True
    if types.is_numeric_dtype(cells):
        numbers = cells.dropna().to_numpy(float)
        return compact and len(numbers) > 0 and bool(((numbers > 1e6) & (numbers < 1e8) & (numbers % 1 == 0)).all())
    texts = [text for value in cells.dropna().unique()[:1000] if (text := label(value).strip())]
    found = [bool(DATE.fullmatch(text) or (compact and re.fullmatch(r"\d{8}", text))) for text in texts]
    return 2 * sum(found) >= max(len(texts), 1)


def elapsed(dates: Dates, cells: pd.Series, origin: pd.Series | None) -> Array:
    """In the model's unit; NaN where the date or the origin is empty."""
    if not types.is_timedelta64_dtype(cells):
        if origin is None:
            raise InputError(
                f"{cells.name} holds dates, so a table needs the column {dates.origin} with each subject's time zero."
            )
        read = read_dates(dates, cells)
        if read.isna().all() or origin.isna().all():
            return np.full(len(cells), np.nan)
        _check_one_zone([read, origin], f"{cells.name} and {dates.origin}")
        cells = pd.Series(read.array - origin.array)
    return cells.dt.total_seconds().to_numpy(float, na_value=np.nan) / SECONDS_IN[dates.unit]


def read_dates(dates: Dates, cells: pd.Series) -> pd.Series:
    """Whole days, unless the unit is shorter than one: most tables give a time of day for only some dates."""
    if not types.is_datetime64_any_dtype(cells):
        codes, distinct = pd.factorize(cells)
        texts = pd.Series([*(label(value).strip() for value in distinct), ""], dtype=object)
        read = _read_texts(dates, str(cells.name), texts[texts != ""]).reindex(texts.index)
        cells = pd.Series(read.array[codes], cells.index, name=cells.name)
    local = cells.dt.tz_localize(None).dt.normalize()
    if (empty := local.isin(_PLACEHOLDERS) | (local.dt.year > 2200) | (local.dt.year < 1700)).any():
        raise InputError(
            f"{cells.name} holds {listing(local[empty].dt.date)}, which stands for no date. Leave such cells empty."
        )
    if dates.counts_time_of_day:
        return cells.dt.as_unit("us") if cells.dt.tz is None else cells.dt.tz_convert("UTC").dt.as_unit("us")
    return local.dt.as_unit("us")


def _read_texts(dates: Dates, name: str, texts: pd.Series) -> pd.Series:
    if texts.empty:
        return pd.Series(dtype="datetime64[us]")
    day, clock = (part for _, part in texts.str.extract(_DAY_AND_CLOCK).astype(object).items())
    day = day.fillna("").str.replace(r"(?i)(?<=\d)(st|nd|rd|th)\b", "", regex=True)
    day = day.str.replace(r"(?i)\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]+", r"\1", regex=True)
    day = day.str.findall(r"\d+|[^\W\d]+").str.join("-")
    compact = day.where(day.str.fullmatch(r"\d{7,8}"), "").str.zfill(8)
    read = _parse(day, _PLAIN).fillna(_parse(compact, [_COMPACT[dates.order or "ymd"]]))
    if read.isna().any():
        rest = day[read.isna()]
        order = dates.order or _evident_order(name, rest, texts)
        _check_not_half_converted(name, read.dropna(), _parse(rest, _ORDERED[order]))
        ordered = _parse(rest, _ORDERED[order][:1])
        if dates.order:
            short = _parse(rest, _ORDERED[order][1:])
            ordered = ordered.fillna(
                short.mask(short.dt.year > datetime.date.today().year + 1, short - pd.DateOffset(years=100))
            )
        read = read.fillna(ordered)
    if (wrong := read.isna()).any():
        told = f" in the order {dates.order}" * bool(dates.order)
        raise InputError(
            f"{name} holds {listing(map(repr, texts[wrong]))}, which cannot be read as whole dates{told}. Write dates "
            "as 2024-01-31 and leave missing cells empty. A count of days is a date only if its file says so, and a "
            'year of two digits needs dates={..., "order": "dmy"}, "mdy" or "ymd".'
        )
    return _with_clock(name, read, clock) if dates.counts_time_of_day and clock.notna().any() else read


def _parse(texts: pd.Series, formats: Sequence[str]) -> pd.Series:
    read = pd.Series(pd.NaT, texts.index, "datetime64[us]")
    for each in formats:
        read = read.fillna(pd.to_datetime(texts[read.isna()], format=each, errors="coerce").dt.as_unit("us"))
    return read


def _evident_order(name: str, days: pd.Series, texts: pd.Series) -> str:
    """The order that a day past the twelfth shows, which must then hold for the whole column."""
    day_first, month_first = (_parse(days, _ORDERED[order][:1]) for order in ("dmy", "mdy"))
    only_day, only_month = day_first.notna() & month_first.isna(), month_first.notna() & day_first.isna()
    if only_day.any() and only_month.any():
        first, second = texts[only_day.idxmax()], texts[only_month.idxmax()]
        raise InputError(f"{name} has the day first in {first!r}, but the month in {second!r}. Write them one way.")
    if not (only_day | only_month).any() and (unclear := day_first.notna() & (day_first != month_first)).any():
        row = unclear.idxmax()
        raise InputError(
            f"{name} is ambiguous: {texts[row]!r} could be {day_first[row]:%d %B} or {month_first[row]:%d %B}. Write "
            'dates as 2024-01-31, or state the order in the model: dates={..., "order": "dmy"} or "mdy".'
        )
    return "mdy" if only_month.any() else "dmy"


def _check_not_half_converted(name: str, plain: pd.Series, others: pd.Series) -> None:
    """A spreadsheet set to the other order swaps day and month where it can, and leaves the rest as text."""
    swappable = (plain.dt.day <= 12).all() and (plain.dt.day != plain.dt.month).sum() >= 3
    if swappable and others.notna().any() and (others.dropna().dt.day > 12).all():
        raise InputError(
            f"{name} holds dates up to the twelfth of a month, and text for the later days. A spreadsheet has probably "
            "swapped day and month in the first kind. Export the table again, with dates as 2024-01-31."
        )


def _with_clock(name: str, days: pd.Series, clock: pd.Series) -> pd.Series:
    zoned = clock.fillna("").str.contains(r"(?:Z|UTC|[-+]\d\d(?::?\d\d)?)$")
    if zoned.any() and not zoned.all():
        raise InputError(f"{name} gives a time zone for only some times. Give one for all, or for none.")
    texts = days.dt.strftime("%Y-%m-%d ") + clock.fillna("00:00")
    read = pd.to_datetime(texts, format="mixed", errors="coerce", utc=bool(zoned.any()))
    if read.isna().any():
        raise InputError(f"{name} holds the times of day {listing(clock[read.isna()])}. Write them as 13:45.")
    return read


def _check_one_zone(columns: Sequence[pd.Series], names: str) -> None:
    if len({cells.dt.tz is None for cells in columns if cells.notna().any()}) > 1:
        raise InputError(f"{names}: only some times have a time zone. Give one for all, or for none.")


def _check_not_day_numbers(dates: Dates, cells: pd.Series, origin: pd.Series) -> None:
    """A date that has lost its format is a large number, which as a time would end in the future."""
    if not types.is_numeric_dtype(cells) or not cells.min() > _LEAST_DAY_NUMBER or origin.isna().all():
        return
    so_far = (datetime.date.today() - origin.min().date()).total_seconds() / SECONDS_IN[dates.unit]
    if cells.median() > so_far:
        raise InputError(
            f"{cells.name} holds numbers such as {cells.median():.0f}, too large for {dates.unit} since "
            f"{dates.origin}. If they are dates, give the column a date format in the program that wrote it."
        )


def _labels(ids: pd.Series) -> Array:
    codes, distinct = pd.factorize(ids)
    return np.array([*map(label, distinct), None], object)[codes]
