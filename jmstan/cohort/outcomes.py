"""The subject table to periods at risk and events."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jmstan.arrays import Array, first_rows, last_rows
from jmstan.cohort.cohort import FollowUp
from jmstan.errors import InputError, listing
from jmstan.formula.evaluate import evaluate, evaluate_numbers
from jmstan.formula.frame import Frame, as_labels
from jmstan.formula.syntax import names_in
from jmstan.spec.events import Cause

if TYPE_CHECKING:
    from jmstan.model import JointModel

# Months against years is the nearest mix-up, a factor of 12.
UNIT_RATIO = 10


def read_periods(model: JointModel, rows: Frame) -> FollowUp:
    """Each subject at risk from entry onwards, with no outcome."""
    rows, start = _sorted_rows(model, rows)
    first = first_rows(rows.subject)
    if (repeated := ~first & (start == np.roll(start, 1))).any():
        raise _overlap(model, rows, repeated)
    return FollowUp(rows.subject[first], start[first], np.full(first.sum(), np.inf), np.zeros(first.sum(), int))


def read_follow_up(model: JointModel, rows: Frame) -> FollowUp:
    rows, start = _sorted_rows(model, rows)
    first = model.causes[0]
    stop = evaluate_numbers(first.exit, rows, {})
    later = ~first_rows(rows.subject)
    if (overlap := later & (start < np.roll(stop, 1) * (1 - 1e-9))).any():
        raise _overlap(model, rows, overlap)
    if (empty := stop <= start).any():
        raise InputError(
            f"{first.exit} must be after {first.entry or 'time zero'}, but is {listing(stop[empty])} for "
            f"{rows.who(empty)}. Correct it, or remove subjects who were never at risk."
        )
    events = np.array([_events(cause, rows) for cause in model.causes])
    if (both := events.sum(axis=0) > 1).any():
        raise InputError(f"Two causes claim the event of {rows.who(both)}. Make their statuses exclusive.")
    cause = np.arange(1, len(events) + 1) @ events
    if (early := (cause > 0) & ~last_rows(rows.subject)).any():
        raise InputError(f"{rows.who(early).capitalize()}: a row follows the event. An event must end follow-up.")
    return FollowUp(rows.subject, start, stop, cause)


def censored_labels(model: JointModel, rows: Frame) -> dict[str, int]:
    """How many rows with each label of a text status count as censored, so that a mistyped event shows."""
    censored = ~np.any([_events(cause, rows) for cause in model.causes], axis=0)
    columns = {name: rows.columns[name] for name in names_in(*(cause.status for cause in model.causes))}
    counts = {name: x[censored].value_counts() for name, x in columns.items() if isinstance(x, pd.Categorical)}
    return {f"censored with {name} {label!r}": n for name, table in counts.items() for label, n in table.items()}


def _sorted_rows(model: JointModel, rows: Frame) -> tuple[Frame, Array]:
    entry = model.causes[0].entry
    start = np.zeros(len(rows)) if entry is None else evaluate_numbers(entry, rows, {})
    if (negative := start < 0).any():
        raise InputError(f"{entry} is negative for {rows.who(negative)}. Follow-up starts at time zero or later.")
    order = np.lexsort((start, rows.subject))
    return rows.take(order), start[order]


def _overlap(model: JointModel, rows: Frame, mask: Array) -> InputError:
    if model.causes[0].entry is not None:
        return InputError(
            f"The start-stop rows of {rows.who(mask)} overlap. Each must start at or after the last stop."
        )
    return InputError(
        f"{model.id} appears twice in the subject table for {rows.who(mask)}. Keep one row for each, or use "
        "Surv(start, stop, status) for start-stop rows."
    )


def _events(cause: Cause, rows: Frame) -> Array:
    labels = as_labels(evaluate(cause.status, rows, {}, learning=True)).remove_unused_categories()
    levels = list(labels.categories)
    if not set(levels) <= {"0", "1"}:
        example = levels[-1] if levels[-1].isdigit() else f'"{levels[-1]}"'
        raise InputError(
            f"{cause.status} holds {listing(levels)}, so it is not clear which is the event. Say so in the "
            f"formula, as in Surv({cause.exit}, {cause.status} == {example})."
        )
    return np.asarray(pd.Index(levels) == "1")[labels.codes]


def check_time_units(model: JointModel, subject: Array, time: Array, follow_up: FollowUp) -> None:
    """Refuse visit times that look to be in another unit than the follow-up."""
    if not len(time) or time.max() <= 0:
        return
    typical = np.median((time / follow_up.exit[subject])[time > 0])
    if typical > 1.5 or time.max() < follow_up.exit.max() / UNIT_RATIO:
        raise InputError(
            f"{model.time} runs to {time.max():.4g} but {model.causes[0].exit} to {follow_up.exit.max():.4g}, so they "
            "are probably in different units (days, months, years) or count from different origins. Convert one. "
            "For a marker on its own clock use before_followup=True; if the times are right, check_units=False."
        )


def check_new_time_units(model: JointModel, time: Array, follow_up: float) -> None:
    """New visits in a smaller unit would all fall after the landmark, and be passed over in silence."""
    if (time > 0).any() and np.median(time[time > 0]) > 1.5 * follow_up:
        raise InputError(
            f"{model.time} runs to {time.max():.4g}, but the model's follow-up ended at {follow_up:.4g}, so they are "
            "probably in different units (days, months, years). Convert it; if it is right, pass check_units=False."
        )
