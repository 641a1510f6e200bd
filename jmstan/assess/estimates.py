"""Estimates as people report them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import compress
from numbers import Real
from typing import TypeAlias

import numpy as np
import pandas as pd

from jmstan.formula.design import Atom
from jmstan.formula.evaluate import Memory, evaluate_numbers
from jmstan.formula.frame import Frame
from jmstan.formula.syntax import Node, names_in
from jmstan.inference.result import Result
from jmstan.model.hazard import Hazard
from jmstan.support.errors import InputError, listing, unknown

# By term or column: a change such as 10, or a relative one such as "-30%".
Changes: TypeAlias = Mapping[str, float | str]
QUANTILES = ["q50", "q2.5", "q97.5"]
# A log ratio whose interval stays within the first of these prints as 1.000, and past the second as 22,026 or more.
READABLE = (0.001, 10.0)
_PERCENT = re.compile(r"([-+]?\d*\.?\d+) ?%")
_PROBES = np.geomspace(0.01, 1e5, 29)


@dataclass(frozen=True)
class Change:
    size: float
    is_relative: bool

    @classmethod
    def read(cls, name: str, given: object) -> Change:
        percent = _PERCENT.fullmatch(given.strip().replace("−", "-")) if isinstance(given, str) else None
        size = float(percent[1]) / 100 if percent else float(given) if isinstance(given, Real) else np.nan
        if not np.isfinite(size) or size == 0 or (percent and size <= -1):
            raise InputError(
                f'per {name} must be a change such as 10, or a relative one such as "-30%", not {given!r}.'
            )
        return cls(size, bool(percent))

    def __str__(self) -> str:
        """Without a leading sign, which a spreadsheet takes for a formula."""
        if self.is_relative:
            return f"{100 * abs(self.size):g}% {'rise' if self.size > 0 else 'fall'}"
        return f"{abs(self.size):g}{' less' * (self.size < 0)}"

    def of(self, node: Node, memory: Memory | None, link: str = "identity") -> float | None:
        """What this change in its one column does to an expression, if that is the same from every start."""
        before, ids = _PROBES - min(self.size, 0) * (not self.is_relative), pd.RangeIndex(len(_PROBES))
        after = before * (1 + self.size) if self.is_relative else before + self.size
        try:
            frames = (Frame({names_in(node)[0]: x}, ids.to_numpy(), ids) for x in (before, after))
            values = np.array([evaluate_numbers(node, frame, memory) for frame in frames])
        except InputError:
            return None
        if link not in ("identity", "log") or values.ndim > 2 or (link == "log" and (values <= 0).any()):
            return None
        steps = np.diff(np.log(values) if link == "log" else values, axis=0)[0]
        return float(steps[0]) if steps[0] and np.allclose(steps, steps[0], rtol=1e-6, atol=0) else None


def hazard_ratios(fit: Result, per: Changes | None = None) -> pd.DataFrame:
    changes = _read_changes([fit], per)
    units = _units(fit, changes)
    table = _ratios(fit, units)
    return table if changes or (table.per != "1").any() else table.drop(columns="per")


def centre_effects(fit: Result) -> pd.DataFrame:
    if not fit.frozen.centres:
        raise InputError("The model has no centres. Add a term such as (1 | site) to a formula.")
    rows = []
    for centres in fit.frozen.centres:
        for level, name in zip(centres.levels, centres.names, strict=False):
            draws = fit.draws.flat[name]
            numbers = draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.025, 0.975])
            rows.append((centres.column, level, f"{centres.label}.Intercept", *numbers))
    return pd.DataFrame(rows, columns=["group", "centre", "effect", "mean", "sd", "q2.5", "q97.5"])


def side_by_side(fits: Mapping[str, Result], *, ratios: bool = False, per: Changes | None = None) -> pd.DataFrame:
    """Several fits' estimates, with a row for each parameter and the columns (fit, statistic).

    ratios: hazard ratios in place of every parameter's mean and 95% interval. A term has one unit in all fits.
    per: as in `Fit.hazard_ratios`; it implies ratios.
    """
    if not isinstance(fits, Mapping) or not fits or not all(isinstance(fit, Result) for fit in fits.values()):
        raise InputError('Give the fits by name, as in {"normal": fit, "robust": other}.')
    names = {
        name: f"{name}{' (approximate)' * fit.approximate}{' (not converged)' * (not fit.converged)}"
        for name, fit in fits.items()
    }
    if not ratios and not per:
        tables = {names[name]: fit.estimates[["mean", "q2.5", "q97.5"]] for name, fit in fits.items()}
        return pd.concat(tables, axis=1, sort=False).rename_axis("parameter")
    changes, first, tables = _read_changes(list(fits.values()), per), dict[str, tuple[float, str]](), {}
    for name, fit in fits.items():
        units = _units(fit, changes, first)
        first = units | first
        tables[names[name]] = _ratios(fit, units).rename_axis("parameter").set_index("per", append=True)
    return pd.concat(tables, axis=1, sort=False)


def _ratios(fit: Result, units: Mapping[str, tuple[float, str]]) -> pd.DataFrame:
    logs = fit.estimates.loc[list(units), QUANTILES].to_numpy() * np.array([[x] for x, _ in units.values()]).reshape(
        -1, 1
    )
    with np.errstate(over="ignore"):
        columns = np.exp([logs[:, 0], logs[:, 1:].min(axis=1), logs[:, 1:].max(axis=1)])
    table = pd.DataFrame(columns.T, list(units), ["ratio", "lower", "upper"])
    return table.assign(per=[text for _, text in units.values()])


def _read_changes(fits: list[Result], per: Changes | None) -> dict[str, Change]:
    if not isinstance(per, Mapping | None):
        raise InputError('per maps terms to changes, as in {"age": 10, "bili": "-30%"}.')
    known = dict.fromkeys(
        key
        for fit in fits
        for hazard in fit.frozen.hazards
        for name, atoms in _columns(hazard)
        for key in (name, *(key for atom in atoms for key in (atom.name, _column_of(hazard, atom)) if key))
    )
    for name in (name for name in per or {} if name not in known):
        raise unknown("term or column", name, known)
    return {name: Change.read(name, given) for name, given in (per or {}).items()}


def _units(
    fit: Result, changes: Mapping[str, Change], defaults: Mapping[str, tuple[float, str]] | None = None
) -> dict[str, tuple[float, str]]:
    """For each coefficient, the change in its term that the ratio is for, and that change in words."""
    units = {}
    for hazard in fit.frozen.hazards:
        for name, atoms in _columns(hazard):
            amounts = [atom for atom in atoms if _is_amount(fit, hazard, atom)]
            stated = [
                (_step(fit, hazard, atom, key, changes[key]), str(changes[key]))
                for atom in atoms
                for key in [next((k for k in (atom.name, _column_of(hazard, atom)) if k in changes), None)]
                if key and name not in changes
            ]
            if name in changes:
                stated = [(_step(fit, hazard, (amounts or atoms)[0], name, changes[name]), str(changes[name]))]
            if stated:
                units[name] = float(np.prod([size for size, _ in stated])), " by ".join(text for _, text in stated)
            else:
                size = _readable_unit(fit, name) if amounts else 1.0
                units[name] = (defaults or {}).get(name, (size, f"{size:g}"))
    return units


def _readable_unit(fit: Result, name: str) -> float:
    """1, or else the power of ten that brings the interval's far end to a ratio between 1.35 and 20."""
    reach = fit.estimates.loc[name, QUANTILES].abs().max()
    return 1.0 if READABLE[0] <= reach <= READABLE[1] or not reach else float(10 ** np.floor(np.log10(3 / reach)))


def _step(fit: Result, hazard: Hazard, atom: Atom, key: str, change: Change) -> float:
    """The change in one factor of a term. A number is on the scale of what `key` names: the term, or its column."""
    column, link = _column_of(hazard, atom), hazard.cause.associations.get(atom.factor)
    if not _is_amount(fit, hazard, atom):
        raise InputError(f"{atom.name} compares two groups, so per does not apply to {key}.")
    shared = [str(f) for f in hazard.cause.covariates if f != atom.factor and column in names_in(f) and link is None]
    if link and key == column and (bent := [f for f in hazard.cause.functions if column in names_in(f)]):
        raise InputError(
            f"{column} enters as {listing(map(str, bent))}, so per cannot give its ratio. Compare two values with "
            "association(at=, reference=), or give a change in the term itself."
        )
    if key == column and shared:
        raise InputError(
            f"{column} also enters as {listing(shared)}, so no one ratio holds for a change in it. Compare risks at "
            f"two values with standardise(by={{{column!r}: [...]}})."
        )
    if not change.is_relative and (key != column or key == atom.name):
        return change.size
    if link is None:
        node, step = atom.factor, change.of(atom.factor, hazard.design.memory) if column else None
    else:
        trajectory = hazard.trajectories[link.marker]
        node, is_plain = trajectory.marker.response, link.is_timed and atom.factor not in hazard.cause.functions
        step = change.of(node, None, trajectory.family.link) if is_plain else None
    if step is None:
        raise InputError(
            f"This change in {column or key} ({change}) has no one ratio, as its effect on {atom.name}, which is on "
            f"the scale of {node}, depends on where it starts. A logged column takes a relative change such as "
            f'"-30%", and a term takes a number on its own scale: per={{{atom.name!r}: 1}}.'
        )
    return step


def _columns(hazard: Hazard) -> Iterator[tuple[str, tuple[Atom, ...]]]:
    return compress(zip(hazard.coefficients, hazard.design.columns[1:], strict=True), hazard.design.is_ordinary[1:])


def _column_of(hazard: Hazard, atom: Atom) -> str | None:
    """The one column of the data whose level a factor follows."""
    if link := hazard.cause.associations.get(atom.factor):
        return hazard.trajectories[link.marker].marker.name if link.is_level else None
    names = names_in(atom.factor)
    return names[0] if len(names) == 1 else None


def _is_amount(fit: Result, hazard: Hazard, atom: Atom) -> bool:
    if atom.factor in hazard.cause.associations:
        return True
    shape, ranges = hazard.design.memory.shapes[str(atom.factor)], fit.frozen.training.layout.range_of(atom.name)
    return not (shape.levels or shape.condition or (ranges and ranges.is_zero_one))
