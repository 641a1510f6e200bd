"""Design matrices whose levels and bases are frozen at the fit."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from jmstan.formula.evaluate import CENTRE, Memory, Shape, evaluate, evaluate_numbers
from jmstan.formula.frame import Frame, as_labels, spelling
from jmstan.formula.syntax import Call, Constant, Name, Node, is_call, names_in, walk
from jmstan.formula.terms import Term, factors_of
from jmstan.support import limits
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError, listing

_STEP = 1e-30
# A centre has a column for each level, and one for all that training did not have. The average centre has none.
NEW_CENTRE, AVERAGE_CENTRE = "(new)", "(average)"


class Atom(NamedTuple):
    """One column of one factor: a number, a level or a basis function."""

    factor: Node
    position: int
    name: str


@dataclass(frozen=True)
class Design:
    """Columns are products of atoms. A placeholder counts as ones: its values come from a marker."""

    terms: tuple[Term, ...]
    memory: Memory
    placeholders: Mapping[Node, Sequence[str]] = field(default_factory=dict)

    @cached_property
    def factors(self) -> tuple[Node, ...]:
        return tuple(factor for factor in factors_of(self.terms) if factor not in self.placeholders)

    @cached_property
    def columns(self) -> tuple[tuple[Atom, ...], ...]:
        columns: list[tuple[Atom, ...]] = []
        spanned = [set(term) for term in self.terms[:1] if not term]
        for term in self.terms:
            choices = []
            for factor in term:
                atoms, rest = self._atoms(factor), set(term) - {factor}
                if not is_call(factor, CENTRE) and (self._levels(factor) is not None or self._is_condition(factor)):
                    # R's rule: drop the first level when an earlier term already spans the rest of this one.
                    is_spanned = rest in spanned or (bool(rest) and any(rest <= s for s in spanned))
                    if self._is_condition(factor):
                        atoms = atoms if is_spanned else _false_and_true(atoms[0])
                    else:
                        atoms = atoms[is_spanned:]
                    spanned += [rest] * (not rest)
                choices.append(atoms)
            products = itertools.islice(itertools.product(*choices[::-1]), limits.COLUMNS + 1)
            columns += [product[::-1] for product in products]
            spanned.append(set(term))
            if len(columns) > limits.COLUMNS:
                raise InputError(f"A formula gives more than {limits.COLUMNS} columns, which is the limit.")
        return tuple(columns)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(":".join(atom.name for atom in column) or "Intercept" for column in self.columns)

    @cached_property
    def centres(self) -> dict[Node, Array]:
        """The columns of each (1 | site), which end with that of a new centre."""
        factors = [column[0].factor if column else None for column in self.columns]
        return {f: np.flatnonzero([x == f for x in factors]) for f in self.factors if is_call(f, CENTRE)}

    @cached_property
    def is_ordinary(self) -> Array:
        """By column: whether it is no centre's."""
        return np.array([not (column and column[0].factor in self.centres) for column in self.columns], bool)

    def atom_values(self, frame: Frame) -> dict[Atom, Array]:
        values = {}
        for factor in self.factors:
            if (levels := self._levels(factor)) is not None:
                codes = level_codes(factor, frame, self.memory)
                matrix = (codes[:, None] == np.arange(len(levels))).astype(float)
            else:
                matrix = evaluate_numbers(factor, frame, self.memory)
            values.update({a: matrix[:, a.position] if matrix.ndim > 1 else matrix for a in self._atoms(factor)})
            if self._is_condition(factor):
                values.update(zip(_false_and_true(self._atoms(factor)[0]), (1 - matrix, matrix), strict=True))
        return values

    def matrix(self, frame: Frame) -> Array:
        atoms = self.atom_values(frame)
        result = np.ones((len(frame), len(self.columns)), np.result_type(float, *atoms.values()), order="F")
        for position, column in enumerate(self.columns):
            for atom in column:
                result[:, position] *= atoms.get(atom, 1.0)
        return result

    def slope(self, frame: Frame, time: str) -> Array:
        """The derivative of the matrix with respect to time."""
        return np.imag(self.matrix(frame.assign(time, frame.columns[time] + _STEP * 1j))) / _STEP

    def kinks(self, frame: Frame, time: str) -> list[Array]:
        """Times at which a column is not smooth, one array over the frame's rows for each."""
        found = []
        for part in (part for factor in self.factors for part in walk(factor)):
            if not isinstance(part, Call) or time not in names_in(part):
                continue
            if is_call(part, "ns", "bs") and part.arguments[0] == Name(time):
                found += [np.full(len(frame), knot) for knot in self.memory.bases[str(part)]["knots"]]
            elif is_call(part, "<", "<=", ">", ">=", "pmin", "pmax", "abs"):
                # Exact when the switch is linear in time. Otherwise a harmless extra cut.
                switch = Call("-", (*part.children, Constant(0.0))[:2])
                at = frame.columns[time]
                here, on = (evaluate(switch, frame.assign(time, at + step), self.memory) for step in (0, 1))
                found.append(at - np.divide(here, on - here, out=np.zeros(len(frame)), where=on != here))
        return found

    def _levels(self, factor: Node) -> tuple[str, ...] | None:
        if factor in self.placeholders:
            return None
        return (*self.memory.shapes[str(factor)].levels, *[NEW_CENTRE] * is_call(factor, CENTRE)) or None

    def _is_condition(self, factor: Node) -> bool:
        return factor not in self.placeholders and self.memory.shapes[str(factor)].condition

    def _atoms(self, factor: Node) -> list[Atom]:
        text = names_in(factor)[0] if isinstance(factor, Name) or is_call(factor, CENTRE) else str(factor)
        if factor in self.placeholders:
            names = self.placeholders[factor]
        elif (levels := self._levels(factor)) is not None:
            names = [f"{text}[{level}]" for level in levels]
        elif (count := self.memory.shapes[str(factor)].columns) > 1:
            names = [f"{text}[{position + 1}]" for position in range(count)]
        else:
            names = [text]
        return [Atom(factor, position, name) for position, name in enumerate(names)]


def _false_and_true(condition: Atom) -> list[Atom]:
    return [Atom(condition.factor, k, f"{condition.name}[{text}]") for k, text in enumerate(("FALSE", "TRUE"))]


def learn_shape(factor: Node, frame: Frame, memory: Memory, is_grouping: bool = False) -> Shape:
    values = evaluate(factor, frame, memory, learning=True)
    if not isinstance(values, pd.Categorical):
        return Shape((), 1 if values.ndim == 1 else values.shape[1], is_grouping)
    levels = [str(level) for level in values.remove_unused_categories().categories]
    if is_call(factor, CENTRE) and not 1 < len(levels) <= limits.FACTOR_LEVELS:
        (name,) = names_in(factor)
        raise InputError(
            f"(1 | {name}) needs from 2 to {limits.FACTOR_LEVELS} centres, and {name} has {len(levels):,}. "
            + ("Remove it." if len(levels) == 1 else "Merge some; or if it is the subject, write its bracket first.")
        )
    if len(levels) > limits.FACTOR_LEVELS:
        raise InputError(
            f"{factor} has {len(levels):,} different labels ({listing(levels, 3)}); the limit is "
            f"{limits.FACTOR_LEVELS}. If it holds numbers or dates, convert it; otherwise merge levels."
        )
    if len(levels) == 1:
        raise InputError(f"{factor} is constant (always {levels[0]!r}), so it has no effect. Remove it.")
    return Shape(tuple(levels))


def level_codes(factor: Node, frame: Frame, memory: Memory) -> Array:
    """Each row's position among the levels seen in training."""
    levels = memory.shapes[str(factor)].levels
    values = evaluate(factor, frame, memory)
    values = as_labels(values if isinstance(values, pd.Categorical) else np.real(values))
    codes = pd.Index(levels).get_indexer(values.categories)[values.codes]
    new = codes < 0
    if is_call(factor, CENTRE):
        # Any other centre is a new one, but not another spelling of a known one.
        known = set(map(spelling, levels))
        codes[new & np.asarray(values != AVERAGE_CENTRE)] = len(levels)
        new &= np.array([spelling(level) in known for level in values.categories], bool)[values.codes]
        factor = Name(names_in(factor)[0])
    if new.any():
        raise InputError(
            f"{factor} is {listing(map(repr, values[new]))} for {frame.who(new)}, which the model has not "
            f"seen. Known levels: {listing(levels, 20)}."
        )
    return codes


def check_rank(matrix: Array, names: Sequence[str], where: str) -> None:
    """Refuse columns that repeat each other, and name them."""
    if not matrix.size:
        return
    size = np.linalg.norm(matrix, axis=0)
    triangle = np.asarray(np.linalg.qr(matrix / np.where(size > 0, size, 1), mode="r"))
    for position, name in enumerate(names):
        if position < len(triangle) and abs(triangle[position, position]) > 1e-9:
            continue
        weights = np.linalg.lstsq(triangle[:, :position], triangle[:, position])[0]
        others = [other for other, weight in zip(names, weights, strict=False) if abs(weight) > 1e-6]
        cause = "is constant" if set(others) <= {"Intercept"} else f"is collinear with {listing(others, 10)}"
        hint = " As in R, a condition gives two columns here; as.numeric(condition) gives one." * ("[TRUE]" in name)
        raise InputError(f"In {where}, {name} {cause}, so its effect cannot be estimated. Remove one term.{hint}")
