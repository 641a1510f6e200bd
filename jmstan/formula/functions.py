"""A function of one association, as in exp(value(y)) or ns(value(y), 3): a fixed one inside an optional basis."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jmstan.formula.bases import BASES, Basis, Piece, State
from jmstan.formula.evaluate import Memory, basis_of, check
from jmstan.formula.syntax import Call, Name, Node, is_call, parse, walk
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError

if TYPE_CHECKING:
    from jmstan.formula.curves import CurveExpression

_X = Name("x")
_SMOOTH = ("(", "+", "-", "*", "/", "^", "exp", "log", "sqrt", "sin", "cos", "tanh", "plogis", "pmin", "pmax")
# In terms of those, which is what a curve can hold.
_SPELLED_OUT = {"I": "(x)", "abs": "pmax(x, -x)", "expm1": "exp(x) - 1", "log1p": "log(1 + x)"}
_SPELLED_OUT |= {"log2": "log(x) / log(2)", "log10": "log(x) / log(10)"}
_PROBES = np.r_[-np.geomspace(1e-3, 1e6, 40), np.arange(-100.0, 101), np.geomspace(1e-3, 1e6, 40)]


@dataclass(frozen=True)
class Function:
    term: Node
    argument: Node  # the association
    inner: CurveExpression  # in which the association has the place of time
    basis: Basis | None

    @classmethod
    def read(cls, term: Node, argument: Node) -> Function:
        from jmstan.formula.curves import CurveExpression  # SymPy is slow to import

        inner, basis = _substituted(term, argument, _X), None
        if isinstance(inner, Call) and inner.function in BASES:
            check(inner)
            basis = basis_of(inner)
            inner = inner.arguments[0]
        inner = _spelled_out(inner)
        for part in walk(inner):
            if isinstance(part, Call) and (part.function not in _SMOOTH or part.keywords):
                names = ", ".join(name for name in (*_SMOOTH, *_SPELLED_OUT) if name != "(")
                raise InputError(
                    f"{term} is not supported. A function of an association must be continuous: it is made of {names}, "
                    f"and may stand inside one of {', '.join(BASES)}. For a threshold write pmax({argument} - 1, 0)."
                )
        try:
            expression = CurveExpression.read(inner, ())
        except InputError:
            raise InputError(f"{term} must be a real function of {argument}, with finite numbers.") from None
        if expression.is_undefined(_PROBES):
            raise InputError(
                f"{term} is undefined for some values of {argument}, which a subject's course can reach. Keep it in "
                f"range, as in log(pmax({argument}, 0.1)), or transform the marker on the left side of its formula."
            )
        return cls(term, argument, expression, basis)

    @property
    def columns(self) -> list[str]:
        count = self.basis.columns if self.basis else 1
        return [f"{self.term}[{k + 1}]" for k in range(count)] if count > 1 else [str(self.term)]

    def state(self, memory: Memory) -> State | None:
        """The basis's knots or scales; None if they are still to be learned from the association's values."""
        if self.basis is None or not self.basis.learns:
            return self.basis.learn(np.zeros(1)) if self.basis else {}
        return memory.bases.get(str(self.term))

    def learn(self, values: Array) -> State:
        assert self.basis
        return self.basis.learn(self.inner.value(values, ()))

    def expansion(self, memory: Memory) -> Expansion:
        if (state := self.state(memory)) is None:
            raise InputError(
                f"{self.term} takes its knots or scale from a fit. To simulate, pass a fit, or write them out: "
                f"ns({self.argument}, knots = c(1, 2), Boundary.knots = c(0, 3))."
            )
        if self.basis is None:
            return Expansion(self.inner, (Piece(0.0, 1, False),), np.ones((1, 1)), np.zeros(1))
        # The pieces span the basis, so least squares on any points that cover them gives the exact weights.
        pieces, edges = self.basis.pieces(state)
        x = np.interp(np.linspace(0, len(edges) - 1, len(edges) * (4 + len(pieces))), range(len(edges)), edges)
        matrix = np.column_stack([np.ones(len(x)), *(piece.at(x) for piece in pieces)])
        sizes = np.linalg.norm(matrix, axis=0)
        weights = np.linalg.lstsq(matrix / sizes, self.basis.apply(x, state).reshape(len(x), -1))[0] / sizes[:, None]
        return Expansion(self.inner, pieces, weights[1:], weights[0])


class Line(NamedTuple):
    intercept: float
    slope: float


@dataclass(frozen=True)
class Expansion:
    """A function's columns as constants + pieces(inner(x)) @ mixing, which is how NumPy and Stan compute them."""

    inner: CurveExpression
    pieces: tuple[Piece, ...]
    mixing: Array  # (pieces, columns)
    constants: Array

    @cached_property
    def line(self) -> Line | None:
        """If it is one."""
        if len(self.pieces) > 1 or self.pieces[0].is_hinge or not self.inner.is_line:
            return None
        return Line(float(self.columns(np.zeros(1))[0, 0]), float(self.slope(np.zeros(1), np.ones(1))[0]))

    def columns(self, x: Array) -> Array:
        inner = self.inner.value(x, ())
        return self.constants + np.column_stack([piece.at(inner) for piece in self.pieces]) @ self.mixing

    def value(self, x: Array, coefficients: Array) -> Array:
        """The columns times their coefficients, less the constants. Draws are the last axis of both."""
        inner = x if self.inner.is_identity else self.inner.value(x, ())
        terms = zip(self.pieces, self.mixing @ coefficients, strict=True)
        return sum(weight * piece.at(inner) for piece, weight in terms)  # type: ignore[return-value]

    def slope(self, x: Array, coefficients: Array) -> Array:
        inner, terms = self.inner.value(x, ()), zip(self.pieces, self.mixing @ coefficients, strict=True)
        return self.inner.derivative().value(x, ()) * sum(weight * piece.slope(inner) for piece, weight in terms)


def _substituted(node: Node, old: Node, new: Node) -> Node:
    if node == old or not isinstance(node, Call):
        return new if node == old else node
    return Call(node.function, tuple(_substituted(part, old, new) for part in node.arguments), node.keywords)


def _spelled_out(node: Node) -> Node:
    if not isinstance(node, Call):
        return node
    arguments = tuple(map(_spelled_out, node.arguments))
    if is_call(node, *_SPELLED_OUT) and len(arguments) == len(node.children) == 1:
        return _substituted(parse(_SPELLED_OUT[node.function]), _X, arguments[0])
    return Call(node.function, arguments, node.keywords)
