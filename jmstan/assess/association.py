"""The hazard ratio as a curve over an association's values."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from jmstan.assess.typical import typical_subject, typical_values
from jmstan.formula.design import Atom
from jmstan.formula.syntax import names_in, parse
from jmstan.inference.result import Result
from jmstan.model.hazard import Hazard
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError, check_names

STEPS = 61


def association_table(
    fit: Result,
    association: str | None = None,
    at: Iterable[float] | None = None,
    reference: float | None = None,
    given: Mapping[str, float | str] | None = None,
) -> pd.DataFrame:
    """The hazard at each value of an association over that at the reference, with all else held still."""
    frozen, given = fit.frozen, dict(given or {})
    known = list(dict.fromkeys(h.association_name(atom) for h in frozen.hazards for atom in h.association_atoms))
    if not known:
        raise InputError("The event formula has no association, such as value(marker).")
    name = known[0] if association is None else association if association in known else str(parse(association))
    check_names("association", [name], known)
    check_names("covariate", given, [*names_in(*fit.model.event_covariates), fit.model.time])
    usual = frozen.training.associations.get(name)
    if usual is None and (at is None or reference is None):
        raise InputError(f"This stored fit does not know the usual values of {name}. Give at= and reference=.")
    low, median, high = usual or (-np.inf, np.nan, np.inf)
    values = _numbers(np.linspace(low, high, STEPS) if at is None else at)
    (origin,) = _numbers([median if reference is None else reference])
    time = float(given.pop(fit.model.time, (frozen.training.entry + frozen.training.follow_up) / 2))
    subject, tables = typical_subject(frozen, given), []
    for hazard in (h for h in frozen.hazards if name in map(h.association_name, h.association_atoms)):
        covariates = hazard.design.matrix(hazard.frame(subject, np.zeros(1, int), np.array([time]), np.array([time])))
        logs = _log_hazard(fit, hazard, name, np.r_[origin, values], covariates[0])
        with np.errstate(over="ignore"):
            ratio, lower, upper = np.exp(np.quantile(logs[1:] - logs[0], [0.5, 0.025, 0.975], axis=1))
        labels = {"cause": hazard.cause.name} if fit.model.names_causes else {}
        flag = np.where((values < low) | (values > high), "outside 95% of the training values", "")
        tables.append(pd.DataFrame({**labels, "value": values, "ratio": ratio, "lower": lower, "upper": upper}))
        tables[-1]["flag"] = flag
    table = pd.concat(tables, ignore_index=True)
    settings = typical_values(frozen) | given | {fit.model.time: time}
    columns = (c for h in frozen.hazards for c in h.design.columns if any(_is(h, atom, name) for atom in c))
    partners = names_in(*(atom.factor for column in columns for atom in column))
    table.attrs = {"association": name, "reference": float(origin)}
    table.attrs["given"] = {key: value for key, value in settings.items() if key in partners}
    return table


def _log_hazard(fit: Result, hazard: Hazard, name: str, values: Array, covariates: Array) -> Array:
    """(values, draws): the sum of the terms in that association."""
    total = np.zeros((len(values), 1))
    for coefficient, column, weight in zip(hazard.coefficients, hazard.design.columns[1:], covariates[1:], strict=True):
        for atom in (atom for atom in column if _is(hazard, atom, name)):
            total = total + np.outer(weight * hazard.transformed(atom, values), fit.draws.flat[coefficient])
    return total


def _is(hazard: Hazard, atom: Atom, name: str) -> bool:
    return atom in hazard.association_atoms and hazard.association_name(atom) == name


def _numbers(given: Iterable[float] | float) -> Array:
    values = pd.to_numeric(np.ravel(list(given) if isinstance(given, Iterable) else [given]), errors="coerce")
    if not len(values) or not np.isfinite(values).all():
        raise InputError("at and reference must be finite numbers, on the association's own scale.")
    return values.astype(float)
