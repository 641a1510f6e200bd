"""Array helpers for rows that belong to subjects."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array = NDArray[Any]
# Population parameters by summary name, on the user's scale. The first axis runs over draws.
Parameters = Mapping[str, Array]
# Relative. A few units in the last place of a 4-byte float, which is how Stata stores numbers.
ROUND_OFF = 5e-7


def count_draws(parameters: Parameters) -> int:
    return len(next(iter(parameters.values())))


def stack(parameters: Parameters, names: Iterable[str]) -> Array:
    """The named parameters as rows of one (names, draws) array."""
    return np.array([parameters[name] for name in names]).reshape(-1, count_draws(parameters))


def select_draws(parameters: Parameters, index: Any) -> dict[str, Array]:
    return {name: values[index] for name, values in parameters.items()}


def average_draws(parameters: Parameters) -> dict[str, Array]:
    return {name: values.mean(axis=0, keepdims=True) for name, values in parameters.items()}


def spread(total: int, count: int) -> Array:
    """Up to `count` evenly spaced positions among `total`."""
    count = min(count, total)
    return np.arange(count) * total // count


def batches(total: int, most: int) -> list[Array]:
    """The positions up to `total`, in even runs of at most `most`."""
    return np.array_split(np.arange(total), -(-total // most))


def by_draws(parameters: Parameters, effects: Array, step: int) -> Iterator[tuple[Parameters, Array]]:
    """`step` draws at a time, and at least one, with the effects in double precision."""
    step = max(step, 1)
    for first in range(0, effects.shape[3], step):
        span = slice(first, first + step)
        yield select_draws(parameters, span), effects[..., span].astype(float, copy=False)


def ranges(start: Array, stop: Array) -> tuple[Array, Array]:
    """Every integer of each range [start, stop), and the range that it came from."""
    size = np.maximum(stop - start, 0)
    owner = np.repeat(np.arange(len(size)), size)
    return np.arange(len(owner)) + (start - np.cumsum(size) + size)[owner], owner


def rows_of(owner: Array, chosen: Array) -> tuple[Array, Array]:
    """The rows of the chosen owners (repeats allowed), and their new owners. `owner` must be sorted."""
    return ranges(np.searchsorted(owner, chosen), np.searchsorted(owner, chosen, side="right"))


def sum_by(owner: Array, values: Array, size: int) -> Array:
    """Sum the rows of `values` by their sorted owner."""
    rows = len(owner)
    if not values.size:
        return np.zeros((size, *values.shape[1:]))
    if values.size == rows:
        return np.bincount(owner, values.ravel(), size).astype(float).reshape(size, *values.shape[1:])
    pointers = np.searchsorted(owner, np.arange(size + 1))
    adder = sparse.csr_array((np.ones(rows), np.arange(rows), pointers), shape=(size, rows))
    return (adder @ values.reshape(rows, -1)).reshape(size, *values.shape[1:])


def combine(owner: Array, loadings: Array, values: Array) -> Array:
    """Row m is the sum over j of loadings[m, j] * values[owner[m], j], without a copy of values per row."""
    rows, width = loadings.shape
    if not loadings.size:
        return np.zeros((rows, *values.shape[2:]))
    if values.size == len(values) * width:
        return np.einsum("mj,mj->m", loadings, values.reshape(-1, width)[owner]).reshape(rows, *values.shape[2:])
    columns = (owner[:, None] * width + np.arange(width)).ravel()
    shape = (rows, len(values) * width)
    mixer = sparse.csr_array((loadings.ravel(), columns, np.arange(rows + 1) * width), shape=shape)
    return (mixer @ values.reshape(shape[1], -1)).reshape(rows, *values.shape[2:])


def cross_by(owner: Array, left: Array, right: Array, size: int) -> Array:
    """Each owner's left' right, as a (size, left columns, right columns) array."""
    result = np.empty((size, left.shape[1], right.shape[1]))
    for row in range(left.shape[1]):
        for column in range(right.shape[1]):
            result[:, row, column] = np.bincount(owner, left[:, row] * right[:, column], size)
    return result


def pairs(major: Array, minor: Array) -> Array:
    """Keys that sort by `major`, then by `minor`: NumPy orders complex numbers in that way."""
    keys = np.empty(len(major), complex)
    keys.real, keys.imag = major, minor
    return keys


def first_rows(owner: Array) -> Array:
    """A mask of the first row of each sorted owner."""
    return np.diff(owner, prepend=-1) != 0


def last_rows(owner: Array) -> Array:
    return np.diff(owner, append=-1) != 0


def at_most(number: Any, bound: Any) -> Any:
    """`number <= bound`, where two that agree but for round-off are tied."""
    return number <= bound + ROUND_OFF * np.abs(np.where(np.isfinite(bound), bound, 0))


def snapped(values: Array, marks: Array) -> Array:
    """Each value that agrees with one of the sorted `marks` but for round-off becomes that mark."""
    if not len(marks):
        return values
    nearest = marks[np.maximum(np.searchsorted(marks, values * (1 + ROUND_OFF), side="right") - 1, 0)]
    return np.where(at_most(values, nearest) & at_most(nearest, values), nearest, values)
