"""Evaluate an expression on a frame. The tables here are the whole allow-list.

Numbers may be complex: the imaginary part then carries an exact derivative (the complex-step method),
which is how `slope()` is derived from any formula.
"""

import inspect
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from jmstan.formula.bases import BASES, Basis, State
from jmstan.formula.frame import Column, Frame, as_labels, names_level
from jmstan.formula.syntax import Call, Constant, Name, Node, names_in, walk
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError, check_names, listing, unknown


@dataclass(frozen=True)
class Shape:
    """What a factor of a formula gives: levels, or so many columns of numbers."""

    levels: tuple[str, ...] = ()
    columns: int = 1
    condition: bool = False  # it parts subjects into two groups, and is coded as levels are


@dataclass(frozen=True)
class Memory:
    """What a formula learned from the training data, by the text of each expression."""

    shapes: dict[str, Shape] = field(default_factory=dict)
    bases: dict[str, State] = field(default_factory=dict)


ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": lambda x, y=0.0: x + y,
    "-": lambda x, y=None: -x if y is None else x - y,
    "*": operator.mul,
    "/": np.divide,
    "^": np.power,
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    **{
        name: (lambda function: lambda x: function(x))(getattr(np, name))
        for name in ("exp", "expm1", "log1p", "log2", "log10", "sqrt", "sin", "cos", "tanh")
    },
    "abs": lambda x: np.where(np.real(x) < 0, -x, x),
    "pmin": lambda x, y: np.where(np.real(x) < np.real(y), x, y),
    "pmax": lambda x, y: np.where(np.real(x) < np.real(y), y, x),
    "<": lambda x, y: np.real(x) < np.real(y),
    "<=": lambda x, y: np.real(x) <= np.real(y),
    ">": lambda x, y: np.real(x) > np.real(y),
    ">=": lambda x, y: np.real(x) >= np.real(y),
    "&": lambda x, y: np.logical_and(x, y),
    "|": lambda x, y: np.logical_or(x, y),
    "!": lambda x: np.logical_not(x),
    "ifelse": lambda test, yes, no: np.where(test, yes, no),
    "as.numeric": lambda x: x,
}


def _matches(values: Any, wanted: Any) -> Array:
    """Whether each value is among the wanted constants."""
    wanted = wanted if isinstance(wanted, list) else [wanted]
    if not isinstance(values, pd.Categorical) and not any(isinstance(item, str) for item in wanted):
        return np.isin(np.real(values), wanted)
    values = as_labels(values)
    return np.array([any(names_level(item, level) for item in wanted) for level in values.categories], bool)[
        values.codes
    ]


def _equal(x: Any, y: Any) -> Array:
    if np.ndim(x) and np.ndim(y):
        return np.asarray(x) == np.asarray(y)
    return _matches(x, y) if np.ndim(x) else _matches(y, x)


def _factor(x: Any, levels: Any = None) -> pd.Categorical:
    values = as_labels(x if isinstance(x, pd.Categorical) else np.real(x))
    wanted: Any = [] if levels is None else np.atleast_1d(levels)
    first = [level for item in wanted for level in values.categories if names_level(item, level)]
    return values.set_categories(pd.Index(list(dict.fromkeys([*first, *values.categories])), dtype=object))


def _relevel(x: Any, ref: Any) -> pd.Categorical:
    return _factor(x, [ref])


# What (1 | site) becomes. No formula can spell this name.
CENTRE = "1 | "
_ON_LABELS: dict[str, Callable[..., Any]] = {
    "(": lambda x: x,
    "I": lambda x: x,
    "c": lambda *items: list(items),
    "==": _equal,
    "!=": lambda x, y: ~_equal(x, y),
    "%in%": _matches,
    "factor": _factor,
    "as.factor": _factor,
    "C": _factor,
    "relevel": _relevel,
    CENTRE: _factor,
}
_FUNCTIONS = ARITHMETIC | _ON_LABELS
FACTORS = ("factor", "as.factor", "C", "relevel", CENTRE)
_SUMMARIES = ("mean", "median", "sd", "std", "var", "min", "max", "sum", "quantile", "rank", "cumsum")


def check(node: Node) -> None:
    """Refuse anything outside the allow-list, without touching data."""
    calls = [part for part in walk(node) if isinstance(part, Call)]
    for call in calls:
        if call.function.rsplit(".", 1)[-1] in _SUMMARIES:
            raise InputError(
                f"{call} depends on which other subjects are in the table, so a new subject's risk would "
                "too. Use scale(), which is frozen at the fit, or write the number."
            )
        if call.function not in _FUNCTIONS and call.function not in BASES:
            raise unknown("function", call.function, [f for f in (*_FUNCTIONS, *BASES) if f[0].isalpha()])
    for call in calls:
        is_basis = call.function in BASES
        options = call.children[1:] if is_basis or call.function in FACTORS else ()
        if names_in(*options) or (call.function == "c" and names_in(call)) or not call.arguments:
            raise InputError(f"{call} takes one variable first, and then only numbers or text as options.")
        signature = inspect.signature((BASES if is_basis else _FUNCTIONS)[call.function])
        check_names(f"argument of {call.function}", _keywords(call), signature.parameters)
        try:
            signature.bind(*call.arguments[is_basis:], **_keywords(call))
        except TypeError as error:
            raise InputError(f"{call}: {error}.") from None


def evaluate(node: Node, frame: Frame, memory: Memory | None = None, learning: bool = False) -> Column:
    """A column, or a matrix for a basis. Anything not finite is an error that names its subjects."""
    try:
        with np.errstate(all="ignore"):
            values = _evaluate(node, frame, memory or Memory(), learning)
        if isinstance(values, pd.Categorical):
            return values
        values = _numbers(node, values, frame)
    except InputError:
        raise
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(f"Cannot compute {node}: {error}.") from None
    if not names_in(node):
        values = np.full(len(frame), values)
    _check_finite(node, values, frame)
    return values


def evaluate_numbers(node: Node, frame: Frame, memory: Memory | None = None) -> Array:
    return _numbers(node, evaluate(node, frame, memory), frame)


def constant(node: Node) -> Any:
    """The value of an expression that has no variable in it."""
    check(node)
    if names_in(node):
        raise InputError(f"{node} must be a constant.")
    return _evaluate(node, Frame({}, np.empty(0, int), pd.Index([])), Memory(), learning=False)


def basis_of(call: Call) -> Basis:
    """With the options of a checked call."""
    options = {key: constant(value) for key, value in _keywords(call).items()}
    return BASES[call.function](*map(constant, call.arguments[1:]), **options)


def _keywords(call: Call) -> dict[str, Node]:
    return {key.replace(".", "_"): value for key, value in call.keywords}


def _evaluate(node: Node, frame: Frame, memory: Memory, learning: bool) -> Any:
    if isinstance(node, Constant):
        return node.value
    if isinstance(node, Name):
        return frame.columns[node.text]
    values = [_evaluate(argument, frame, memory, learning) for argument in node.arguments]
    options = {key: _evaluate(value, frame, memory, learning) for key, value in _keywords(node).items()}
    if node.function in _ON_LABELS:
        return _ON_LABELS[node.function](*values, **options)
    if node.function in ARITHMETIC:
        numbers = (_numbers(part, value, frame) for part, value in zip(node.arguments, values, strict=True))
        return ARITHMETIC[node.function](*numbers, **options)
    x = _numbers(node.arguments[0], values[0], frame)
    _check_finite(node.arguments[0], x, frame)
    basis, key = BASES[node.function](*values[1:], **options), str(node)
    if learning and key not in memory.bases:
        memory.bases[key] = basis.learn(x)
    return basis.apply(x, memory.bases[key])


def _numbers(node: Node, values: Any, frame: Frame) -> Any:
    if isinstance(values, pd.Categorical):
        levels = pd.Series([getattr(level, "code", level) for level in values.categories], dtype=object)
        numbers = pd.to_numeric(levels, errors="coerce").to_numpy(float)[values.codes]
        if (text := np.isnan(numbers)).any():
            raise InputError(
                f"{node} must be numbers, but holds {listing(map(repr, values[text]))} for {frame.who(text)}. "
                "Correct these cells."
            )
        return numbers
    values = np.asarray(values)
    return values if values.dtype.kind in "fc" else values.astype(float)


def _check_finite(node: Node, values: Array, frame: Frame) -> None:
    bad = ~np.isfinite(values)
    if bad.any():
        rows = bad.reshape(len(frame), -1).sum(axis=1) > 0
        causes = "; ".join(f"{name} is {listing(np.real(frame.columns[name][rows]), 3)}" for name in names_in(node))
        raise InputError(
            f"{node} is not a finite number for {frame.who(rows)} ({causes}). "
            "Correct these values or change the transformation."
        )
