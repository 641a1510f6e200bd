"""The fits of several imputations as one. docs/imputation.md has the rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from math import ceil
from numbers import Real

import numpy as np
import pandas as pd
from scipy import stats

from jmstan.data.cohort import Cohort
from jmstan.inference.diagnostics import Diagnostics
from jmstan.inference.draws import Draws
from jmstan.inference.result import Result
from jmstan.support.arrays import Array, spread
from jmstan.support.errors import InputError

# The pooled draws' intervals may be this much shorter than those of Rubin's rules, which covers about 93.7%.
SHORTFALL = 0.05


@dataclass(frozen=True)
class Imputation:
    seed: int
    diagnostics: Diagnostics
    fingerprint: str


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Pooled(Result):
    """The draws hold each imputation's chains in turn, and no effects. `cohort` and `tables` are the first one's."""

    imputations: tuple[Imputation, ...]
    within: pd.DataFrame  # each parameter's worst ESS and R-hat in any imputation
    subject_tables: tuple[pd.DataFrame, ...] = ()

    @property
    def mixing(self) -> pd.DataFrame:
        # Recalibration keeps fewer draws.
        return self.within.assign(**self.within.filter(like="ess").clip(upper=self.draws.size))

    def by_imputation(self, values: Array) -> Array:
        """From (chains of all, ...) to (imputations, chains, ...)."""
        return values.reshape(len(self.imputations), -1, *values.shape[1:])

    def training(self) -> Cohort:
        if self.cohort is None:
            return super().training()
        raise InputError(
            "This pairs the subjects' covariates with the draws that were fitted to them, so it is defined for one "
            "imputation at a time. Ask it of fit.imputation(1)."
        )


def pool_draws(parts: Sequence[Draws]) -> Draws:
    """Equally many of each, so that a fit which ran longer has no more weight."""
    parts = [thinned(part, min(part.size for part in parts)) for part in parts]

    def joined(groups: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
        # A fit that was read from a file lacks the constants.
        names = [name for name in groups[0] if all(name in group for group in groups)]
        return {name: np.concatenate([group[name] for group in groups]) for name in names}

    return Draws(joined([part.parameters for part in parts]), joined([part.statistics for part in parts]))


def thinned(draws: Draws, most: int | None) -> Draws:
    """Up to `most` of all chains together, evenly spaced and without effects."""
    kept = spread(len(draws), (most or draws.size) * len(draws) // draws.size)
    parameters, statistics = (
        {name: values[:, kept] for name, values in group.items()} for group in (draws.parameters, draws.statistics)
    )
    return Draws(parameters, statistics)


def worst_mixing(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    worst = {name: _worst(name, [table[name] for table in tables]) for name in tables[0]}
    return pd.DataFrame(worst, tables[0].index)


def worst_diagnostics(each: Sequence[Diagnostics]) -> Diagnostics:
    def figure(name: str) -> object:
        values = [getattr(own, name) for own in each]
        if name in ("problems", "mends"):
            numbers: dict[str, list[str]] = {}
            for number, texts in enumerate(values, 1):
                for text in texts:
                    numbers.setdefault(text, []).append(str(number))
            return tuple(f"{text} (imputation{'s' * (len(k) > 1)} {', '.join(k)})" for text, k in numbers.items())
        return _worst(name, values).item() if all(isinstance(x, Real) for x in values) else values[0]

    return replace(each[0], **{field.name: figure(field.name) for field in fields(Diagnostics)})  # type: ignore[arg-type]


def _worst(name: str, values: Sequence[object]) -> Array:
    worst = np.sum if name == "divergences" else np.min if name.startswith("ess") or name == "e_bfmi" else np.max
    return worst(np.array(values), axis=0)


def rubins_rules(fit: Pooled) -> pd.DataFrame:
    """From each imputation's posterior mean and variance."""
    count = len(fit.imputations)
    values = np.array([fit.draws.parameters[name].reshape(count, -1) for name in fit.names])
    means = values.mean(axis=2)
    mean, within, between = means.mean(axis=1), values.var(axis=2, ddof=1).mean(axis=1), means.var(axis=1, ddof=1)
    total, share, df, reach = _rubin(within, between, count)
    columns = {"mean": mean, "sd": np.sqrt(total), "lower": mean - reach, "upper": mean + reach, "df": df}
    return pd.DataFrame(columns | {"within": within, "between": between, "missing_share": share}, list(fit.names))


def too_few_imputations(fit: Pooled) -> list[str]:
    """A note, if the intervals suffer from it. Pooled draws treat the imputations at hand as all there could be."""
    table, count = rubins_rules(fit), len(fit.imputations)

    def shortfall(number: int) -> pd.Series:
        pooled = stats.norm.ppf(0.975) * np.sqrt(table.within + table.between * (number - 1) / number)
        return (1 - pooled / _rubin(table.within, table.between, number)[3]).fillna(0)

    if (now := shortfall(count)).max() <= SHORTFALL:
        return []
    enough = next(number for number in range(5 * ceil(count / 5), 1000, 5) if shortfall(number).max() <= SHORTFALL / 2)
    return [
        f"with only {count} imputations the intervals are too short, that of {now.idxmax()} by about {now.max():.0%}; "
        f"use {enough} or more, or report fit.rubins_rules()"
    ]


def _rubin(within: Array, between: Array, count: int) -> tuple[Array, Array, Array, Array]:
    """The total variance, the share of it that the missing values cause, the df, and half the 95% interval."""
    extra = (1 + 1 / count) * between
    with np.errstate(all="ignore"):
        share = extra / (within + extra)
        df = (count - 1) / share**2
    return within + extra, share, df, stats.t.ppf(0.975, df) * np.sqrt(within + extra)
