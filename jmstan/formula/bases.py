"""Bases that learn from the training data: R's ns, bs, poly and scale.

Each takes its options and returns `learn`, which gives JSON state, and `apply`, which uses that state.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import BSpline

from jmstan.support import limits
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError

State = dict[str, Any]


class Basis(NamedTuple):
    learn: Callable[[Array], State]
    apply: Callable[[Array, State], Array]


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
        inner = np.quantile(within, np.arange(1, count + 1) / (count + 1)) if knots is None else knots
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

    return Basis(_knot_learner(_whole("The df of ns", df, 1) - 1, knots, Boundary_knots), apply)


def bs(df: Any = None, knots: Any = None, degree: Any = 3.0, Boundary_knots: Any = None) -> Basis:
    order = _whole("The degree of bs", degree, 1)
    count = 0 if df is None else _whole("The df of bs", df, order) - order
    learn = _knot_learner(count, knots, Boundary_knots)
    return Basis(learn, lambda x, state: b_splines(x, np.array(state["knots"]), order)[:, 1:])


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

    if raw:
        return Basis(lambda x: {}, lambda x, state: np.stack([x ** (k + 1) for k in range(count)], axis=1))
    return Basis(learn, lambda x, state: recur(x, state["centres"], state["norms"], learning=False))


def scale(center: Any = True, scale: Any = True) -> Basis:
    def learn(x: Array) -> State:
        centre = float(x.mean() if center is True else center)
        spread = np.sqrt(((x - centre) ** 2).sum() / max(len(x) - 1, 1)) if scale is True else scale
        return {"centre": centre, "scale": float(spread or 1)}

    return Basis(learn, lambda x, state: (x - state["centre"]) / state["scale"])


BASES: dict[str, Callable[..., Basis]] = {"ns": ns, "bs": bs, "poly": poly, "scale": scale}
