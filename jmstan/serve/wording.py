"""Numbers and the predictor's flags, in a clinician's words."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

SUBJECT, VISITS, QUESTION = "subject", "visits", "question"


@dataclass(frozen=True)
class Note:
    """A message, and the field that it belongs beside: a part of the form, a name, and for a visit its row."""

    text: str
    part: str | None = None
    name: str | None = None
    row: int | None = None


# A flag, the field that it is about, and its words. `column` stands for the column that the flag names.
_FLAGS = (
    (r"(?P<column>.+) is far outside .*", "column", "{column} is far from anything that the model has seen. Check it."),
    (r"(?P<column>.+) is outside the training .*", "column", "{column} is outside the range that the model has seen."),
    (
        r"nobody in training lived this long with such values of (?P<column>.+?):.*",
        "column",
        "No patient in the model's cohort went on this long with such values of {column}. Check their unit.",
    ),
    (
        r"few have lived this long with such values of (?P<column>.+?):.*",
        "column",
        "Few patients went on this long with such values of {column}. Check their unit.",
    ),
    (
        r"the last value of (?P<column>.+) is long before the landmark",
        "column",
        "The last value of {column} is old. A new one would make the estimate more reliable.",
    ),
    (
        r"the last value of (?P<column>.+) is a leap .*",
        "column",
        "The last value of {column} is very far from the one before. Check it, as it weighs heavily.",
    ),
    (
        r"the forecast of (?P<column>.+) leaves all .*",
        "column",
        "The forecast of {column} goes beyond all values that the model has seen, so the risk is an extrapolation.",
    ),
    (
        r"the visits are further apart .* unit of (?P<column>.+?), or pass .*",
        "column",
        "These visits are further apart than any that the model has seen. Check their dates, or the unit of time.",
    ),
    (
        r"(?P<column>\S+) runs to .* different units .*",
        "column",
        "These visits are spaced quite unlike those that the model has seen. Check their dates, or the unit of time.",
    ),
    (r"The landmarks and horizons reach .*", "horizon", "The model's cohort cannot speak for a period of this length."),
    (
        r"past the training .*Cox.*",
        "horizon",
        "Nobody like this patient was followed so long. Choose a shorter period.",
    ),
    (r"past the training .*", "horizon", "The period ends after the cohort's follow-up: the risk is an extrapolation."),
    (r"(before|in a gap of) the training .*Cox.*", "landmark", "Nobody like this patient was followed at this time."),
    (r"before the training .*", "landmark", "The period starts before the cohort's follow-up: it is an extrapolation."),
    (
        r"no training event lies .*",
        "horizon",
        "Nobody in the cohort had the event in this period. Choose a longer one.",
    ),
    (r"the landmark is before entry", "landmark", "This is before the patient's entry."),
    (r"a marker has no value yet", None, "A marker has no value yet, so its course is taken from similar patients."),
    (
        r"(?P<level>.+) had no event in training",
        None,
        "No patient with {level} had the event in the model's cohort, so this risk rests on assumptions.",
    ),
    (r"poor resampling", None, "This history is so unusual that the calculation is less precise than it should be."),
    (r"the fit did not converge", None, "The model failed its own checks when it was fitted. Do not rely on it."),
    (r"prior only", None, "The model was not fitted to any outcomes. Do not rely on it."),
)
_FOR_PROGRAMMERS = re.compile(r"[,;] (or|if [^.]*,) pass (trust|check_units)=[^.]*")


def explain(flag: str, labels: Mapping[str, str], part_of: Callable[[str], str | None]) -> Note:
    """One flag, or one refusal of the predictor's. What has no words here is shown in its own, never dropped."""
    for pattern, place, words in _FLAGS:
        if found := re.fullmatch(pattern, flag):
            column = found.groupdict().get("column", "")
            text = words.format(**found.groupdict() | {"column": labels.get(column, column)})
            if place == "column":
                return Note(sentence(text), part_of(column), column)
            return Note(text, place and QUESTION, place)
    return Note(sentence(_FOR_PROGRAMMERS.sub("", flag)))


def sentence(text: str) -> str:
    return f"{capital(text).rstrip('.')}."


def capital(text: str) -> str:
    """With a first capital, unless the first word has its own, as eGFR does."""
    return text[:1].upper() + text[1:] if text.partition(" ")[0].islower() else text


def rounded(value: float, digits: int, way: Callable[[Decimal], int] = round) -> float:
    """To so many significant digits."""
    if not value or not math.isfinite(value):
        return float(value)
    exact = Decimal(f"{value:.12g}")
    step = Decimal(10) ** (exact.adjusted() - digits + 1)
    return float(way(exact / step) * step)


def number(value: float, digits: int = 3) -> str:
    """Without an exponent, and with all its whole digits."""
    return np.format_float_positional(round(value) if abs(value) >= 10**digits else rounded(value, digits), trim="-")


def in_hundred(risk: float) -> str:
    """No model can promise none or all."""
    count = round(100 * risk)
    return "fewer than 1" if count < 1 else "more than 99" if count > 99 else str(count)


def percent(risk: float) -> str:
    return f"{in_hundred(risk).replace('fewer than ', '<').replace('more than ', '>')}%"
