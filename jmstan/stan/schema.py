"""The contract for a Stan program's data, read from the program's own data block."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any

import numpy as np
import orjson

from jmstan.stan.source import read_program
from jmstan.support.arrays import Array
from jmstan.support.errors import EngineError

Data = dict[str, Any]
_DECLARATION = re.compile(
    r"(?:array\[(?P<outer>[^]]+)] )?(?P<type>int|real|vector|matrix)(?:<[^>]+>)?(?:\[(?P<inner>[^]]+)])? (?P<name>\w+)"
)


@dataclass(frozen=True)
class Field:
    is_integer: bool
    axes: tuple[str, ...]  # each made of numbers and integer fields with +, - and *, such as "n + 1"

    def shape(self, sizes: Mapping[str, Any]) -> tuple[int, ...]:
        def length(axis: str) -> int:
            if axis in sizes:
                return int(sizes[axis])
            terms = [term.split(" * ") for term in axis.replace(" - ", " + -1 * ").split(" + ")]
            return sum(prod(int(x if x.lstrip("-").isdigit() else sizes[x]) for x in term) for term in terms)

        return tuple(map(length, self.axes))


@dataclass(frozen=True)
class Schema:
    fields: Mapping[str, Field]

    def padded(self, ragged: Mapping[str, Sequence[Any]], given: Mapping[str, int]) -> Data:
        """Stan has no ragged arrays: stack each list, filling integers with 1 (a valid index) and reals with 0.

        The result has the `given` sizes and those of all other axes, each the longest that is used.
        """
        arrays = {name: [np.asarray(item) for item in items] for name, items in ragged.items()}
        found: dict[str, int] = {}
        for name, items in arrays.items():
            for position, axis in enumerate(self.fields[name].axes):
                lengths = [(len(items), *item.shape)[position] for item in items if item.size or not position]
                if axis in self.fields:
                    found[axis] = max([found.get(axis, 1), *lengths])
        data: Data = found | dict(given)
        for name, items in arrays.items():
            field = self.fields[name]
            data[name] = np.full(field.shape(data), 1 if field.is_integer else 0.0)
            for row, item in enumerate(items):
                if item.size:
                    data[name][row, *map(slice, item.shape)] = self._typed(name, item)
        return data

    def checked(self, data: Mapping[str, Any]) -> Data:
        """Exactly the declared fields, each of its declared type and shape."""
        if data.keys() != self.fields.keys():
            missing, extra = sorted(self.fields.keys() - data.keys()), sorted(data.keys() - self.fields.keys())
            raise LookupError(f"Stan's data lack {missing}, and have the undeclared {extra}.")
        result: Data = {}
        for name, field in self.fields.items():
            values, shape = self._typed(name, np.asarray(data[name])), field.shape(result)
            if not values.size and not prod(shape):
                values = values.reshape(shape)  # a nested list loses the axes after an empty one
            if values.shape != shape:
                raise ValueError(f"Stan declares {name} with the shape {shape}, not {values.shape}.")
            result[name] = values if shape else values.item()
        return result

    def _typed(self, name: str, values: Array) -> Array:
        if not self.fields[name].is_integer:
            return values.astype(float, copy=False)
        if values.dtype.kind not in "iub" and not (np.isfinite(values) & (values == np.round(values))).all():
            raise TypeError(f"Stan declares {name} as integers, but it holds other numbers.")
        return values.astype(int, copy=False)


@cache
def schema_of(program: str) -> Schema:
    """`program` is a path within stan_models/."""
    (block,) = re.findall(r"^data \{(.*?)^}", re.sub(r"//.*", "", read_program(program)), re.MULTILINE | re.DOTALL)
    fields = {}
    for statement in block.split(";")[:-1]:
        if not (match := _DECLARATION.fullmatch(" ".join(statement.split()))):
            raise ValueError(f"Cannot read the declaration {statement.strip()!r} in {program}.")
        axes = [axis.strip() for part in (match["outer"], match["inner"]) if part for axis in part.split(",")]
        fields[match["name"]] = Field(match["type"] == "int", tuple(axes))
    return Schema(fields)


def to_json(data: Any) -> bytes:
    """The standard library would take several times the time and memory."""
    text = orjson.dumps(data, default=np.ascontiguousarray, option=orjson.OPT_SERIALIZE_NUMPY)
    if b"null" in text:
        raise EngineError("The rough fit that starts the chains is not finite. Check the data for wild values.")
    return text
