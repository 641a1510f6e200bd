"""A pooled fit's imputations with their own data, and how what is found in each becomes one answer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from jmstan.assess.checks.reattach import reattach
from jmstan.data.cohort import Cohort
from jmstan.data.imputations import places_in
from jmstan.data.reading import read_again
from jmstan.data.sources import Tables
from jmstan.data.training import fingerprint
from jmstan.inference.draws import Draws
from jmstan.inference.imputations import fitted_to
from jmstan.inference.pooled import Pooled
from jmstan.inference.result import Result
from jmstan.support.errors import InputError

# The verdict asks so many, and so many are kept in memory. Each costs a pass over the cohort, and they differ little.
MOST_CHECKED = 5
_KEYS = ("id", "group", "time", "value")
_ATTACHED: WeakKeyDictionary[Pooled, dict[int, Result]] = WeakKeyDictionary()


def imputation(fit: Pooled, place: int) -> Result:
    """An ordinary fit. If the data are there, its subjects' effects are drawn from their conditionals."""
    known, own = _ATTACHED.setdefault(fit, {}), fit.imputations[place]
    if place in known:
        return known[place]
    parameters, statistics = (
        {name: fit.by_imputation(x)[place] for name, x in group.items()}
        for group in (fit.draws.parameters, fit.draws.statistics)
    )
    part = replace(
        Result(**{field.name: getattr(fit, field.name) for field in fields(Result)}),
        draws=Draws(parameters, statistics),
        diagnostics=own.diagnostics,
        notes=(f"imputation {place + 1} of {len(fit.imputations)} alone, which takes its imputed values as known",),
        options=replace(fit.options, seed=own.seed),
        changes=None,
        verdict=None,
    )
    if fit.tables is not None and fit.cohort is not None:
        tables = fit.tables[0], fit.subject_tables[place]
        cohort = _read(fit, tables)
        # The tables may differ in the order of their rows, and in the type of their ids.
        places = places_in(fit.cohort, cohort)
        cohort = replace(cohort, ids=fit.cohort.ids[places], position=fit.cohort.position[places])
        part = reattach(replace(part, frozen=fitted_to(fit.frozen, cohort), tables=tables), cohort)
    return known.setdefault(place, part) if place < MOST_CHECKED else part


def parts_of(fit: Result, most: int | None = None) -> Iterator[Result]:
    """Each imputation's fit with its data. An ordinary fit, or one without data, stands for itself."""
    if isinstance(fit, Pooled) and fit.cohort is not None:
        yield from (imputation(fit, place) for place in range(len(fit.imputations))[:most])
    else:
        yield fit


def averaged(fit: Result, table_of: Callable[[Result], pd.DataFrame]) -> pd.DataFrame:
    return mean_table(map(table_of, parts_of(fit)))


def mean_table(tables: Iterator[pd.DataFrame]) -> pd.DataFrame:
    """Over the imputations, whose rows must be about the same things."""
    first, count = next(tables), 1
    numbers = [name for name in first.select_dtypes(float) if name not in _KEYS]
    total = first[numbers].to_numpy(copy=True)
    for table in tables:
        if not table.drop(columns=numbers).equals(first.drop(columns=numbers)):
            raise InputError(
                "The rows of this table differ between the imputations, as groups by an imputed column do. Ask it of "
                "one at a time: fit.imputation(1)."
            )
        total, count = total + table[numbers].to_numpy(), count + 1
    return first.assign(**dict(zip(numbers, total.T / count, strict=True)))


def with_pooled_effects(fit: Pooled) -> Result:
    """For what depends on the effects and the parameters alone, and on no covariate."""
    first, effects, step = next(parts_of(fit)), [], -(-len(fit.imputations) // MOST_CHECKED)
    for part in parts_of(fit):
        places = part.training().ids.get_indexer(first.training().ids)
        assert part.draws.effects is not None
        effects.append(part.draws.effects[:, ::step, places])
    draws = replace(fit.draws, effects=np.concatenate(effects), thinning=first.draws.thinning * step)
    return replace(first, draws=draws)


def with_imputations(fit: Pooled, tables: Sequence[Tables]) -> Pooled:
    """The fit with its tables again, which may come in any order."""
    if (ordered := in_fitted_order(fit, tables)) is None:
        raise InputError(
            f"These are not the {len(fit.imputations)} imputed tables that the model was fitted to. Give them all, as "
            "a list or to --training-subjects."
        )
    subject_tables = tuple(subjects for _, subjects in ordered)
    return replace(fit, cohort=_read(fit, ordered[0]), tables=ordered[0], subject_tables=subject_tables)


def in_fitted_order(fit: Pooled, tables: Sequence[Tables]) -> list[Tables] | None:
    """None if they are other tables."""
    found, wanted = [fingerprint(_read(fit, each)) for each in tables], [each.fingerprint for each in fit.imputations]
    return [tables[found.index(own)] for own in wanted] if sorted(found) == sorted(wanted) else None


def _read(fit: Result, tables: Tables) -> Cohort:
    return read_again(fit.model, *tables, fit.options.drop, fit.frozen.training.layout)


def majority(verdicts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Each check as most of the verdicts have it, in the words of the first of those. A tie fails."""
    rows = pd.concat(verdicts, ignore_index=True)
    passes = rows.groupby("check").passes.transform("mean") > 0.5
    chosen = rows[rows.passes == passes].drop_duplicates("check").set_index("check")
    return chosen.loc[rows.check.unique()].reset_index()
