"""From modelled values back to the columns that a formula reads, for simulated tables."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from jmstan.formula.evaluate import constant, evaluate_numbers
from jmstan.formula.frame import Frame
from jmstan.formula.syntax import Call, Name, Node, is_call, names_in, walk
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError, listing

# Values that a fit has seen in each column.
Labels = Mapping[str, Sequence[Any]]
MOST_SEEN = 20
_COMPARISONS = ("==", "!=", "%in%", "<", "<=", ">", ">=")
_UNARY: dict[str, Callable[[Array], Array]] = {
    **dict.fromkeys(["(", "I", "+", "as.numeric"], np.positive),
    "-": np.negative,
    "log": np.exp,
    "log2": np.exp2,
    "log10": lambda y: 10.0**y,
    "log1p": np.expm1,
    "sqrt": np.square,
    "exp": np.log,
}
# Given y and the constant c: x from "x sign c", and x from "c sign x".
_BINARY: dict[str, tuple[Callable[[Array, float], Array], ...]] = {
    "+": (np.subtract, np.subtract),
    "-": (np.add, lambda y, c: c - y),
    "*": (np.divide, np.divide),
    "/": (np.multiply, lambda y, c: c / y),
    "^": (lambda y, c: y ** (1 / c), lambda y, c: np.log(y) / np.log(c)),
}


def invert(node: Node, values: Array, labels: Labels) -> Array:
    """The column for which the expression has these values."""
    match node:
        case Name():
            return values
        case Call(function) if function in (*_COMPARISONS, "!", "&", "|") and len(names := names_in(node)) == 1:
            if not np.isin(values, (0, 1)).all():
                raise InputError(f'{node} is 0 or 1, so it can be simulated only with family="bernoulli".')
            return condition_columns([node], values.astype(int), labels, ("other", "other"))[names[0]]
        case Call("sqrt" | "exp") | Call("^") if (values < 0).any():
            raise InputError(f"The model drew a negative value of {node}, which no data could give.")
        case Call(function, (inner,), ()) if function in _UNARY:
            with np.errstate(over="ignore"):
                return invert(inner, _UNARY[function](values), labels)
        case Call(function, (left, right), ()) if function in _BINARY and not (names_in(left) and names_in(right)):
            inner, fixed = (left, right) if names_in(left) else (right, left)
            return invert(inner, _BINARY[function][inner is right](values, constant(fixed)), labels)
    raise InputError(f"Cannot simulate {node}, as it cannot be turned back into a column. Name the column alone.")


def condition_columns(
    conditions: Sequence[Node], holding: Array, labels: Labels, spare: tuple[str, str]
) -> dict[str, Array]:
    """Columns for which only condition number `holding` (from 1) is true in each row, or for 0 none.

    spare: the label to use where neither the conditions nor `labels` have a fitting one: for none, and for any.
    """
    names, chosen = names_in(*conditions), []
    for number, wanted in enumerate(np.eye(len(conditions) + 1)[:, 1:]):
        choices = (_candidates(name, conditions, labels.get(name, [spare[number > 0]])) for name in names)
        table = pd.DataFrame(itertools.product(*choices), columns=list(names))
        columns = {
            name: x.to_numpy(float) if pd.api.types.is_numeric_dtype(x) else pd.Categorical(x)
            for name, x in table.items()
        }
        frame = Frame(columns, np.arange(len(table)), table.index)
        truth = np.column_stack([evaluate_numbers(node, frame) for node in conditions])
        if not (fits := (truth == wanted).all(axis=1)).any():
            raise InputError(f"Cannot simulate {listing(conditions)}: found no values that tell the outcomes apart.")
        chosen.append(table[fits][:1])
    return {name: column.to_numpy()[holding] for name, column in pd.concat(chosen).items()}


def _candidates(name: str, conditions: Sequence[Node], labels: Sequence[Any]) -> list[Any]:
    """Values of a column that lie on each side of everything that it is compared with."""
    constants = [
        value
        for condition in conditions
        for part in walk(condition)
        if isinstance(part, Call) and is_call(part, *_COMPARISONS) and name in names_in(part)
        for side in part.arguments
        if not names_in(side)
        for value in np.ravel(constant(side)).tolist()
    ]
    if any(isinstance(value, str) for value in constants):
        return list(dict.fromkeys(map(str, [*constants, *labels])))
    seen = [float(value) for value in labels[:MOST_SEEN] if isinstance(value, Real)]
    numbers = [*seen, 0, 1, *constants, *(value + step for step in (1, -1) for value in constants)]
    return list(dict.fromkeys(value if value % 1 else int(value) for value in numbers))
