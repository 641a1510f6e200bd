"""Bases that learn from the training data: R's ns, bs, poly and scale.

Each takes its options and returns `learn`, which gives JSON state, and `apply` and `pieces`, which use that state.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import BSpline

from jmstan.support import limits
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError

State = dict[str, Any]


class Piece(NamedTuple):
    """(x - knot)^power. A hinge is zero below its knot."""

    knot: float
    power: int
    is_hinge: bool

    def at(self, x: Array) -> Array:
        base = np.maximum(x - self.knot, 0) if self.is_hinge else x - self.knot
        return base * base * base if self.power == 3 else base**self.power  # a general power is much slower

    def slope(self, x: Array) -> Array:
        return self.power * (x - self.knot) ** (self.power - 1) * ((x > self.knot) | (not self.is_hinge))


# With a constant, the pieces span a basis. The edges enclose all of its parts.
Span = tuple[tuple[Piece, ...], Array]


class Basis(NamedTuple):
    learn: Callable[[Array], State]
    apply: Callable[[Array, State], Array]
    pieces: Callable[[State], Span]
    columns: int
    learns: bool  # whether its state depends on the data


def _spline_span(state: State, degree: int, at_ends: range) -> Span:
    """`at_ends` are the powers in which it bends away from the straight lines past its boundary knots."""
    first, *inner, last = knots = state["knots"]
    hinges = [Piece(knot, degree, True) for knot in inner]
    hinges += [Piece(knot, power, True) for power in at_ends[::-1] for knot in (first, last)]
    return (Piece(first, 1, False), *hinges), np.r_[2 * first - last, knots, 2 * last - first]


def _polynomial_span(degree: int, centre: float, spread: float) -> Span:
    return tuple(Piece(centre, k + 1, False) for k in range(degree)), centre + spread * np.array([-2.0, 2.0])


def b_splines(x: Array, knots: Array, degree: int = 3, mixing: Array | None = None) -> Array:
    """B-splines on `knots` (both boundaries included), continued as straight lines outside them."""
    padded = np.pad(knots, degree, mode="edge")
    spline = BSpline(padded, np.eye(len(knots) + degree - 1) if mixing is None else mixing, degree)
    inside = np.clip(x.real, knots[0], knots[-1])
    values, moved = spline(inside), x != inside
    if not moved.any():
        return values
    # An imaginary part of x rides on the same tangent, which is how slopes are taken.
    values = values.astype(x.dtype)
    values[moved] += (x - inside)[moved, None] * spline(inside[moved], nu=1)
    return values


def _whole(name: str, value: Any, least: int) -> int:
    if not isinstance(value, float) or not value.is_integer() or not least <= value <= limits.COLUMNS:
        raise InputError(f"{name} must be a whole number from {least} to {limits.COLUMNS}, not {value}.")
    return int(value)


def _knot_learner(count: int, knots: Any, boundary: Any) -> Callable[[Array], State]:
    def learn(x: Array) -> State:
        low, high = (x.min(), x.max()) if boundary is None else sorted(boundary)
        within = x[(x >= low) & (x <= high)]
        levels = np.arange(1, count + 1) / (count + 1)
        inner = knots if knots is not None else np.quantile(within if len(within) else low, levels)
        placed = np.r_[low, np.sort(np.atleast_1d(inner)), high]
        if (np.diff(placed) <= 0).any():
            raise InputError(
                f"Spline knots must differ and lie inside the boundary, but are {placed.round(4).tolist()}. "
                "Use fewer degrees of freedom, or give knots=c(...)."
            )
        return {"knots": placed.tolist()}

    return learn


def ns(df: Any = 1.0, knots: Any = None, Boundary_knots: Any = None) -> Basis:
    def apply(x: Array, state: State) -> Array:
        placed = np.array(state["knots"])
        size = len(placed) + 2
        curvature = BSpline(np.pad(placed, 3, mode="edge"), np.eye(size), 3)(placed[[0, -1]], nu=2)
        straight_ends = np.linalg.qr(curvature[:, 1:].T, mode="complete").Q[:, 2:]
        return b_splines(x, placed, mixing=np.eye(size)[:, 1:] @ straight_ends)

    count = _whole("The df of ns", df, 1) - 1
    return _spline(apply, 3, range(3, 4), 1, count, knots, Boundary_knots)


def bs(df: Any = None, knots: Any = None, degree: Any = 3.0, Boundary_knots: Any = None) -> Basis:
    order = _whole("The degree of bs", degree, 1)
    count = 0 if df is None else _whole("The df of bs", df, order) - order

    def apply(x: Array, state: State) -> Array:
        return b_splines(x, np.array(state["knots"]), order)[:, 1:]

    return _spline(apply, order, range(2, order + 1), order, count, knots, Boundary_knots)


def _spline(
    apply: Callable[[Array, State], Array], degree: int, at_ends: range, least: int, count: int, knots: Any, ends: Any
) -> Basis:
    """It has `least` columns, and one more for each of the given inner knots, or else of `count`."""
    inner = count if knots is None else np.size(knots)
    learns = ends is None or (knots is None and count > 0)
    pieces = partial(_spline_span, degree=degree, at_ends=at_ends)
    return Basis(_knot_learner(count, knots, ends), apply, pieces, least + inner, learns)


def poly(degree: Any = 1.0, raw: Any = False) -> Basis:
    count = _whole("The degree of poly", degree, 1)

    def recur(x: Array, centres: list[float], norms: list[float], learning: bool) -> Array:
        columns = [np.zeros_like(x), np.ones_like(x)]
        for k in range(count):
            if learning:
                centres.append(float(x @ columns[-1] ** 2 / norms[-1]))
            columns.append((x - centres[k]) * columns[-1] - norms[k + 1] / norms[k] * columns[-2])
            if learning:
                norms.append(float(columns[-1] @ columns[-1]))
        return np.stack(columns[2:], axis=1) / np.sqrt(norms[2:])

    def learn(x: Array) -> State:
        if len(np.unique(x)) <= count:
            raise InputError(f"poly of degree {count} needs more than {count} distinct values.")
        state: State = {"centres": [], "norms": [1.0, float(len(x))]}
        recur(x, state["centres"], state["norms"], learning=True)
        return state

    def apply(x: Array, state: State) -> Array:
        if raw:
            return np.stack([x ** (k + 1) for k in range(count)], axis=1)
        return recur(x, state["centres"], state["norms"], learning=False)

    def pieces(state: State) -> Span:
        if raw:
            return _polynomial_span(count, 0.0, 1.0)
        return _polynomial_span(count, state["centres"][0], np.sqrt(state["norms"][2] / state["norms"][1]))

    return Basis((lambda x: {}) if raw else learn, apply, pieces, count, not raw)


def scale(center: Any = True, scale: Any = True) -> Basis:
    def learn(x: Array) -> State:
        centre = float(x.mean() if center is True else center)
        spread = np.sqrt(((x - centre) ** 2).sum() / max(len(x) - 1, 1)) if scale is True else scale
        return {"centre": centre, "scale": float(spread or 1)}

    return Basis(
        learn,
        lambda x, state: (x - state["centre"]) / state["scale"],
        lambda state: _polynomial_span(1, state["centre"], state["scale"]),
        columns=1,
        learns=center is True or scale is True,
    )


BASES: dict[str, Callable[..., Basis]] = {"ns": ns, "bs": bs, "poly": poly, "scale": scale}
