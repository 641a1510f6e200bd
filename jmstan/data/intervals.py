"""Events that are only known to lie between two times, in R's spellings."""

import numpy as np

from jmstan.data.columns import is_missing
from jmstan.formula.evaluate import evaluate_numbers
from jmstan.formula.frame import Frame
from jmstan.formula.inverse import Labels, invert
from jmstan.formula.syntax import Node, names_in
from jmstan.spec.events import Cause
from jmstan.support.arrays import Array, at_most
from jmstan.support.errors import InputError, listing

# The status of type = "interval".
RIGHT, EXACT, LEFT, BETWEEN = range(4)


def read_bounds(cause: Cause, rows: Frame) -> tuple[Array, Array]:
    """Each event lies after the first time and by the second. That is infinite if none was seen."""
    if cause.censoring == "interval2":
        assert cause.upper
        low, high = _open_ended(cause.exit, rows, -np.inf), _open_ended(cause.upper, rows, np.inf)
        if (unknown := np.isinf(low) & np.isinf(high)).any():
            raise InputError(f"Neither {cause.exit} nor {cause.upper} is a time for {rows.who(unknown)}. Give one.")
        low = np.where(low == -np.inf, 0.0, low)
    else:
        time, status = evaluate_numbers(cause.exit, rows), _status(cause, rows)
        upper = _open_ended(cause.upper, rows, np.inf) if cause.upper else time
        if (lacking := (status == BETWEEN) & np.isinf(upper)).any():
            raise InputError(f"{cause.upper} is missing for {rows.who(lacking)}, whose {cause.status} is 3. Give it.")
        low = np.where(status == LEFT, 0.0, time)
        high = np.select([status == RIGHT, status == BETWEEN], [np.inf, upper], time)
    if (negative := np.minimum(low, high) < 0).any():
        raise InputError(f"{listing(map(str, cause.ends))}: a time is negative for {rows.who(negative)}. Correct it.")
    if (crossed := ~at_most(low, high)).any():
        raise InputError(f"{cause.exit} is after {cause.upper} for {rows.who(crossed)}. Correct or swap them.")
    return np.where(at_most(high, low), high, low), high


def bound_columns(cause: Cause, low: Array, high: Array, labels: Labels) -> dict[str, Array]:
    """The inverse of `read_bounds`, for a simulated table."""
    status = np.select([np.isinf(high), low == high, low == 0], [RIGHT, EXACT, LEFT], BETWEEN)
    time = np.where(status == LEFT, high, low)
    if cause.censoring == "left":
        values = [time, (status == EXACT) * 1]
    elif cause.censoring == "interval":
        values = [time, np.where(status == BETWEEN, high, np.nan), status]
    else:
        values = [low, high]
    return {names_in(node)[0]: invert(node, x, labels) for node, x in zip(cause.outcome, values, strict=False)}


def _open_ended(node: Node, rows: Frame, end: float) -> Array:
    """With `end` where a column is empty or has that infinite value."""
    columns = [rows.columns[name] for name in names_in(node)]
    is_open = np.any([is_missing(x) | (np.asarray(x) == end) for x in columns], axis=0)
    values = np.full(len(rows), end)
    values[~is_open] = evaluate_numbers(node, rows.take(~is_open))
    return values


def _status(cause: Cause, rows: Frame) -> Array:
    status, is_left = evaluate_numbers(cause.status, rows), cause.censoring == "left"
    if (wrong := ~np.isin(status, range(2 if is_left else 4))).any():
        meanings = "0 if the event came before that time, and 1 if at it"
        if not is_left:
            meanings = "0 (right-censored), 1 (exact), 2 (left-censored) or 3 (within the interval)"
        raise InputError(
            f'With type = "{cause.censoring}", {cause.status} must be {meanings}; it is {listing(status[wrong])} for '
            f"{rows.who(wrong)}."
        )
    return np.where(status == 0, LEFT, EXACT) if is_left else status
