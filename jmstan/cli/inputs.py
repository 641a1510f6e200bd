"""A command's arguments as the values that the Python functions take."""

import sys
from argparse import Namespace
from contextlib import suppress
from typing import Any

import jmstan as jm
from jmstan.data.imputations import split_imputations
from jmstan.spec.model import Specification
from jmstan.support.errors import InputError


def tables_of(given: Namespace, model: Specification, prefix: str = "") -> tuple[Any, Any]:
    files, subjects = getattr(given, f"{prefix}visits"), _subjects(given, model, prefix)
    if not files:
        return None, subjects
    by_marker = dict(
        file.split("=", 1)
        for file in files
        if file.partition("=")[0] in [m.name for m in model.marker_list] and "=" in file
    )
    if len(by_marker) < len(files) and len(files) > 1:
        raise InputError("Give one --visits FILE, or one --visits MARKER=FILE for each marker.")
    return by_marker or files[0], subjects


def _subjects(given: Namespace, model: Specification, prefix: str) -> Any:
    """One file, or a list of imputations."""
    files, column = getattr(given, f"{prefix}subjects"), getattr(given, f"{prefix}imputation_column", None)
    if column is None:
        return files[0] if isinstance(files, list) and len(files) == 1 else files
    if len(files or ()) != 1:
        raise InputError("A column that numbers the imputations goes with one file of subjects, which holds them all.")
    return split_imputations(model, files[0], column)


def picked(given: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(given, name) for name in names if hasattr(given, name)}


def load_fit(path: str) -> jm.Fit:
    fitted = jm.load(path)
    if not fitted.converged or fitted.approximate:
        say(str(fitted.diagnostics))
    return fitted


def say(text: str) -> None:
    print(text, file=sys.stderr)


def reading_options(given: Namespace) -> dict[str, Any]:
    return picked(given, "drop", "check_units", "trust")


def landmarks(given: Namespace) -> str | list[str]:
    """One word names a column, or a rule such as "last"."""
    first = given.landmark[0]
    return first if len(given.landmark) == 1 and (first[:1].isalpha() or first[:1] == "_") else given.landmark


def changes(given: Namespace) -> dict[str, Any] | None:
    # A term may hold an equals sign, as value(bili, lag=1) does.
    pairs = [item.rpartition("=") for item in given.per or ()]
    if not all(name for name, _, _ in pairs):
        raise InputError("--per takes TERM=CHANGE, as in --per age=10 bili=-30%.")
    return {name: _value(text) for name, _, text in pairs} or None


def standardised(given: Namespace, fitted: jm.Fit, subjects: str, **options: Any) -> jm.Standardised:
    pairs = [item.partition("=") for item in given.arms or ()]
    if len(pairs) > 1 and not all(texts for _, _, texts in pairs):
        raise InputError("With several columns, give each one's values, as in trt=0,1 sex=f,m.")
    by: Any = {name: [*map(_value, texts.split(","))] for name, _, texts in pairs}
    by = pairs[0][0] if pairs and not pairs[0][2] else by
    options |= picked(given, "seed", "check_units", "trust")
    return fitted.standardise(subjects, by=by, times=given.times, start=given.start and _value(given.start), **options)


def _value(text: str) -> float | str:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text
