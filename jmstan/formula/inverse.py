"""From modelled values back to the columns that a formula reads, for simulated tables."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jmstan.arrays import Array
from jmstan.errors import InputError
from jmstan.formula.evaluate import constant
from jmstan.formula.syntax import Call, Name, Node, names_in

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


def invert(node: Node, values: Array) -> Array:
    """The column for which the expression has these values."""
    match node:
        case Name():
            return values
        case Call("sqrt" | "exp") | Call("^") if (values < 0).any():
            raise InputError(f"The model drew a negative value of {node}, which no data could give.")
        case Call(function, (inner,), ()) if function in _UNARY:
            with np.errstate(over="ignore"):
                return invert(inner, _UNARY[function](values))
        case Call(function, (left, right), ()) if function in _BINARY and not (names_in(left) and names_in(right)):
            inner, fixed = (left, right) if names_in(left) else (right, left)
            return invert(inner, _BINARY[function][inner is right](values, constant(fixed)))
    raise InputError(f"Cannot simulate {node}, as it cannot be turned back into a column. Name the column alone.")


def status_column(claims: Mapping[int, Node], cause: Array) -> Array:
    """A column for which each cause's status expression is true exactly at that cause's events."""
    codes: dict[int, Any] = {}
    for number, node in claims.items():
        match node:
            case Name():
                codes[number] = 1
            case Call("==" | "%in%", (Name(), wanted)) if not names_in(wanted):
                code = np.ravel(constant(wanted))[0].item()
                codes[number] = code if isinstance(code, str) or code % 1 else int(code)
            case _:
                raise InputError(f'Cannot simulate the status {node}. Write a column, or column == "label".')
    is_text = any(isinstance(code, str) for code in codes.values())
    others = ("censored", "none") if is_text else range(len(codes) + 1)
    none = next(code for code in others if code not in codes.values())
    return np.array([codes.get(number, none) for number in range(max(*codes, cause.max(initial=0)) + 1)])[cause]
