"""The subject table to periods at risk and events."""

import re
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from jmstan.data.cohort import FollowUp, StatusCount
from jmstan.data.intervals import read_bounds
from jmstan.data.schema import ColumnDescription
from jmstan.formula.evaluate import evaluate, evaluate_numbers
from jmstan.formula.frame import Frame, as_labels, label
from jmstan.formula.syntax import Name, names_in
from jmstan.spec.events import Cause
from jmstan.spec.model import Specification
from jmstan.support.arrays import Array, at_most, first_rows, last_rows, pairs
from jmstan.support.errors import InputError, listing

# Names and labels under which 1 means that there was no event, as with ADaM's CNSR.
_SAYS_CENSORED = re.compile(
    r"(?:.*[_.])?(?:cnsr|cens|censor|censored|censoring|alive|survived)(?:[_.]?(?:fl|flag|ind))?", re.I
)


def read_periods(model: Specification, rows: Frame) -> FollowUp:
    """Each subject at risk from entry onwards, with no outcome."""
    rows, start = _sorted_rows(model, rows)
    first = first_rows(rows.subject)
    if (repeated := ~first & (start == np.roll(start, 1))).any():
        raise _overlap(model, rows, repeated)
    return FollowUp(rows.subject[first], start[first], np.full(first.sum(), np.inf), np.zeros(first.sum(), int))


def read_follow_up(model: Specification, rows: Frame) -> FollowUp:
    rows, start = _sorted_rows(model, rows)
    first = model.causes[0]
    earliest, events = None, None
    if model.has_intervals:
        earliest, latest = read_bounds(first, rows)
        stop, events = np.where(np.isinf(latest), earliest, latest), np.isfinite(latest)[None]
    else:
        stop = evaluate_numbers(first.exit, rows)
    later = ~first_rows(rows.subject)
    if (overlap := later & ~at_most(np.roll(stop, 1), start)).any():
        raise _overlap(model, rows, overlap)
    start = np.where(later & at_most(start, np.roll(stop, 1)), np.roll(stop, 1), start)
    if (empty := stop <= start).any():
        raise InputError(
            f"{' or '.join(map(str, first.ends))} must be after {first.entry or 'time zero'}, but is "
            f"{listing(stop[empty])} for {rows.who(empty)}. Correct it, or remove subjects who were never at risk."
        )
    if events is None:
        events = np.array([_events(cause, rows) for cause in model.causes])
    if (both := events.sum(axis=0) > 1).any():
        raise InputError(f"Two causes claim the event of {rows.who(both)}. Make their statuses exclusive.")
    cause = np.arange(1, len(events) + 1) @ events
    if (early := (cause > 0) & ~last_rows(rows.subject)).any():
        raise InputError(f"{rows.who(early).capitalize()}: a row follows the event. An event must end follow-up.")
    return FollowUp(rows.subject, start, stop, cause, earliest)


def count_statuses(model: Specification, rows: Frame, follow_up: FollowUp) -> tuple[StatusCount, ...]:
    """What each value of a status became, so that a mistyped event shows. A plain 0/1 needs no count."""
    rows = _sorted_rows(model, rows)[0]
    last, counts = rows.take(last_rows(rows.subject)), []
    for name in names_in(*(cause.status for cause in model.causes)):
        if Name(name) not in (cause.status for cause in model.causes):
            values = as_labels(last.columns[name])
            found = np.unique(pairs(follow_up.status, values.codes), return_counts=True)
            counts += [
                StatusCount(int(key.real), name, str(values.categories[int(key.imag)]), int(subjects))
                for key, subjects in zip(*found, strict=True)
            ]
    return tuple(counts)


def check_status_coding(
    model: Specification, rows: Frame, columns: Mapping[str, ColumnDescription], trust: Collection[str]
) -> None:
    """Refuse the usual codings under which the formula would take the censored for events."""
    for cause in (cause for cause in model.causes if not cause.upper):
        for name in (name for name in names_in(cause.status) if name not in trust):
            meanings = [text for text, code in columns[name].codes.items() if code == 1] or [name]
            if (
                str(cause.status) in (str(Name(name)), f"I({name})", f"as.numeric({name})")
                and not cause.is_binary
                and _SAYS_CENSORED.fullmatch(meanings[0])
            ):
                raise InputError(
                    f"{name} looks like a censoring indicator, where 1 means no event. Write "
                    f"Surv({cause.exit}, {name} == 0); or, if 1 is the event, Surv({cause.exit}, {name} == 1)."
                )
            values = rows.columns[name]
            is_one_two = not isinstance(values, pd.Categorical) and set(np.unique(values)) == {1, 2}
            if is_one_two and _events(cause, rows).all():
                raise InputError(
                    f"{name} holds 1 and 2, so under {cause.status} everyone has the event. If 1 is censored, as in R, "
                    f'write {name} == 2; if nobody is censored, pass trust="{name}".'
                )


def recorded_events(model: Specification, rows: Frame) -> Array:
    """By subject, the time of any event in rows that have an outcome; otherwise infinity."""
    times = np.full(len(rows.ids), np.inf)
    if model.has_intervals:
        np.minimum.at(times, rows.subject, read_bounds(model.causes[0], rows)[1])
        return times
    failed = np.any([_events(cause, rows) for cause in model.causes], axis=0)
    np.minimum.at(times, rows.subject[failed], evaluate_numbers(model.causes[0].exit, rows)[failed])
    return times


def _sorted_rows(model: Specification, rows: Frame) -> tuple[Frame, Array]:
    entry = model.causes[0].entry
    start = np.zeros(len(rows)) if entry is None else evaluate_numbers(entry, rows)
    if (negative := start < 0).any():
        raise InputError(f"{entry} is negative for {rows.who(negative)}. Follow-up starts at time zero or later.")
    order = np.lexsort((start, rows.subject))
    return rows.take(order), start[order]


def _overlap(model: Specification, rows: Frame, mask: Array) -> InputError:
    if model.centre_columns and mask.mean() > 0.5:
        return InputError(
            f"{model.id} is taken for the subject, but most rows of the subject table share it with others. If it is "
            f"the centre, write the subject's bracket first: (1 | {model.centre_columns[0]}) + (1 | {model.id})."
        )
    if model.has_intervals:
        return InputError(f"{model.id} appears twice in the subject table for {rows.who(mask)}. Keep one row for each.")
    if model.causes[0].entry is not None:
        return InputError(
            f"The start-stop rows of {rows.who(mask)} overlap. Each must start at or after the last stop."
        )
    return InputError(
        f"{model.id} appears twice in the subject table for {rows.who(mask)}. Keep one row for each, or use "
        "Surv(start, stop, status) for start-stop rows."
    )


def _events(cause: Cause, rows: Frame) -> Array:
    values = evaluate(cause.status, rows)
    if not isinstance(values, pd.Categorical) and np.isin(values, (0, 1)).all():
        return values == 1
    labels = as_labels(values).remove_unused_categories()
    levels = [label(getattr(level, "code", level)) for level in labels.categories]
    if not set(levels) <= {"0", "1"}:
        levels = list(labels.categories)
        example = levels[-1] if levels[-1].isdigit() else f'"{levels[-1]}"'
        raise InputError(
            f"{cause.status} holds {listing(levels)}, so it is not clear which is the event. Say so in the "
            f"formula, as in Surv({cause.exit}, {cause.status} == {example})."
        )
    return np.asarray(pd.Index(levels) == "1")[labels.codes]
