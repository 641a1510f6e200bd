"""Regression standardisation: what would happen to the same subjects under each arm."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from jmstan.assess.standardised import COLUMNS, Measure, Standardised, tabulate
from jmstan.data.cohort import Cohort
from jmstan.data.files.frames import as_frame
from jmstan.data.reading import Rules, read_histories
from jmstan.data.sources import Source, open_tables
from jmstan.formula.frame import sort_ids
from jmstan.formula.syntax import names_in
from jmstan.inference.result import Result
from jmstan.predict.cases import Cases, Effort, Times, read_times
from jmstan.predict.flags import Flags
from jmstan.predict.population import Population
from jmstan.predict.support import NO_EVENT, flag_forecast, flag_values, flag_windows
from jmstan.predict.units import check_column_units, check_question_times
from jmstan.spec.model import Specification
from jmstan.support.arrays import Array, Parameters, at_most, average_draws, select_draws, snapped, spread
from jmstan.support.errors import InputError, check_count, check_names, listing
from jmstan.support.running import one_blas_thread

# Each column's values to compare, or a column for all its values.
Arms: TypeAlias = Mapping[str, Iterable[Any]] | str | None
POPULATION_DRAWS = 400
SLOTS = 32
MOST_ARMS = 100
ENTRY = "entry"


def standardise(
    fit: Result, subjects: Source, by: Arms, times: Times, start: float | str | None, effort: Effort, rules: Rules
) -> Standardised:
    model, asked, origin = fit.model, read_times("times", times, positive=True), _read_start(fit, start)
    _check_question(model, asked, zero := origin or 0.0)
    table = _subject_table(model, subjects)
    arms = _read_arms(model, table, by)
    cohorts = [_under(fit, table, arm, origin, rules) for arm in arms.to_dict("index").values()]
    begin = cohorts[0].follow_up.entry
    if rules.check_units and not model.is_binary:
        check_question_times(fit.frozen, begin, asked - zero)
    # Closer together at the start, where a hazard can change fast.
    grid = snapped(zero + (asked[-1] - zero) * (np.arange(1, SLOTS + 1) / SLOTS) ** 1.5, asked)
    grid = np.r_[zero, asked if model.is_binary else np.union1d(grid, asked)]
    cases = [Cases(cohort, np.arange(len(cohort)), begin, rules) for cohort in cohorts]
    parameters = select_draws(fit.draws.flat, spread(fit.draws.size, effort.draws))
    with one_blas_thread(), np.errstate(over="ignore"):
        edges = begin[:, None] + (grid - zero)
        population = Population.of(fit.frozen, cohorts, edges, average_draws(parameters), effort.seed)
        risks, means = _outcomes(fit, population, cases, grid, parameters)
        markers = list(_markers(fit, population, cases, grid, parameters))
    clock = "time since entry" if origin is None else model.time if markers else model.clock
    notes = _notes(model, len(begin), list(arms.columns), origin)
    tables = tabulate(arms, asked, risks, means, markers)
    return Standardised(**tables, by=tuple(arms.columns), clock=clock, start=zero, notes=notes)


def _check_question(model: Specification, times: Array, start: float) -> None:
    if model.outcome_leaks:
        raise InputError(f"The model has the outcome {model.outcome_leaks[0]} as a covariate. Refit it without.")
    if model.is_binary and (times != 1).any():
        raise InputError("A binary outcome has no time. Its probability is the risk at times=1.")
    if (times <= start).any():
        raise InputError(
            f"times must lie after the start, {start:.4g}, as they are on the clock of {model.clock}. Choose "
            f'another with start=; start="{ENTRY}" counts them from each subject\'s own entry.'
        )


def _subject_table(model: Specification, subjects: Source) -> pd.DataFrame:
    """One row for each subject or period, with what is known at its start."""
    if hasattr(subjects, "columns"):
        subjects = as_frame(subjects)
        if model.id not in (*subjects.columns, *subjects.index.names):
            subjects = subjects.assign(**{model.id: np.arange(1, len(subjects) + 1)})
    table = open_tables(model, None, subjects, optional=names_in(*model.causes[0].ends))[1]
    assert table is not None
    needed = names_in(*model.marker_covariates, *model.event_covariates, *filter(None, [model.causes[0].entry]))
    return table.loc[:, table.columns.isin([model.id, *needed]) & (table.columns != model.time)].drop_duplicates()


def _read_start(fit: Result, start: float | str | None) -> float | None:
    """The time at which everyone is event-free, or None for each subject's own entry."""
    if fit.model.causes[0].entry is None:
        if start not in (None, 0, ENTRY):
            raise InputError("start applies under delayed entry. Here everyone starts at time zero.")
        return 0.0
    if isinstance(start, str) and start == ENTRY:
        return None
    if len(times := read_times("start", fit.frozen.training.entry if start is None else start)) > 1:
        raise InputError(f'start must be one time, or "{ENTRY}".')
    return float(times[0])


def _read_arms(model: Specification, table: pd.DataFrame, by: Arms) -> pd.DataFrame:
    """A row for each combination of the values."""
    if not isinstance(by, Mapping | str | None):
        raise InputError('by maps columns to the values to compare, as in {"trt": [0, 1]}.')
    covariates = [name for name in names_in(*model.event_covariates, *model.marker_covariates) if name != model.time]
    check_names("covariate of the model", [by] if isinstance(by, str) else by or (), covariates)
    if isinstance(by, str):
        check_names("column of the subject table", [by], table.columns)
        seen = table[by].dropna().drop_duplicates()
        by = {by: seen.sort_values() if seen.dtype == "category" else sort_ids(pd.Index(seen))}
    values = {
        name: list(dict.fromkeys(given if isinstance(given, Iterable) and not isinstance(given, str) else [given]))
        for name, given in (by or {}).items()
    }
    check_count("The number of arms", int(np.prod([len(each) for each in values.values()])), 1, MOST_ARMS)
    if clashing := [name for name in values if name in COLUMNS]:
        raise InputError(f"The results have a column {listing(clashing)} of their own. Rename that covariate.")
    return pd.DataFrame(list(itertools.product(*values.values())), columns=list(values))


def _under(fit: Result, table: pd.DataFrame, arm: Mapping[Any, Any], origin: float | None, rules: Rules) -> Cohort:
    """The subjects in one arm, keeping for good the covariates that they had at entry."""
    entry = names_in(*filter(None, [fit.model.causes[0].entry]))
    covariates = names_in(*fit.model.marker_covariates, *fit.model.event_covariates)
    absent = {name: origin for name in entry if name not in (*table.columns, *covariates) and origin is not None}
    table = table.assign(**absent, **arm)
    cohort = read_histories(fit.model, None, table, fit.frozen.training.layout, trust=rules.trust)
    check_column_units(fit.frozen, cohort, (*rules.trust, *arm))
    cohort = cohort.take(np.arange(len(cohort)), cohort.follow_up.entry)
    return (
        cohort
        if origin is None
        else replace(cohort, follow_up=replace(cohort.follow_up, start=np.full(len(cohort), origin)))
    )


def _outcomes(
    fit: Result, population: Population, arms: list[Cases], grid: Array, parameters: Parameters
) -> tuple[list[Measure], list[Measure]]:
    """Each cause's risk, and the restricted mean."""
    model, (incidence, lived) = fit.model, population.outcomes(parameters)
    shape = incidence.shape[1:3]
    withheld, texts = np.empty((len(arms), *shape), bool), np.empty((len(arms), *shape), object)
    for number, cases in enumerate(arms):
        each = _flags_by_subject(fit, cases, withheld[0].size)
        flag_windows(each, fit.frozen, cases, grid[1:] - grid[0])
        # A stratum without an event so far adds a true zero to the others' risks.
        eventless = each.reasons.pop(NO_EVENT, np.zeros(each.shape, bool))
        whole = _flags_of_all(each)
        whole.withhold(NO_EVENT, np.array([eventless.all(axis=0)]))
        # Each cause's incidence needs all the hazards.
        unknown = (each.withheld & ~eventless).reshape(-1, *shape).any(axis=(0, 2)).reshape(-1, 1)
        withheld[number], texts[number] = whole.withheld.reshape(shape) | unknown, whole.texts().reshape(shape)
    incidence[withheld], lived[withheld.all(axis=2)] = np.nan, np.nan
    risks = [
        Measure(
            "risk", {"cause": cause.name} if model.names_causes else {}, grid[1:], incidence[:, :, k], texts[..., k]
        )
        for k, cause in enumerate(model.causes)
    ]
    of_answered = np.take_along_axis(texts, withheld.argmin(axis=2)[..., None], axis=2)[..., 0]
    return risks, [] if model.is_binary else [Measure("restricted mean", {}, grid[1:], lived, of_answered)]


def _markers(
    fit: Result, population: Population, arms: list[Cases], grid: Array, parameters: Parameters
) -> Iterator[Measure]:
    for number, trajectory in enumerate(fit.frozen.trajectories):
        if trajectory.marker.before_followup:
            continue
        means, texts = population.mean_marker(number, parameters), []
        for cases, mean in zip(arms, means, strict=True):
            each = _flags_by_subject(fit, cases, len(grid))
            each.caution("past the training follow-up", ~at_most(population.edges, fit.frozen.training.follow_up))
            mean[each.withheld.any(axis=0)], whole = np.nan, _flags_of_all(each)
            if trajectory.family.is_additive:
                flag_forecast(whole, fit.frozen, number, mean.mean(axis=1)[None])
            texts.append(whole.texts())
        name = trajectory.marker.title
        yield Measure(name, {"marker": name}, grid, means, np.array(texts))


def _flags_by_subject(fit: Result, cases: Cases, columns: int) -> Flags:
    flags = Flags((len(cases), columns))
    flags.caution("the fit did not converge", not fit.converged)
    flags.caution("prior only", fit.options.prior_only)
    flag_values(flags, fit.frozen, cases)
    return flags


def _flags_of_all(each: Flags) -> Flags:
    """The subjects' reasons as cautions, each with the number that it holds for."""
    size, whole = each.shape[0], Flags((1, each.shape[1]))
    for reason, mask in each.reasons.items():
        counts = mask.sum(axis=0)
        for count in np.unique(counts[counts > 0]):
            whose = f"for {count:,} of {size:,} subjects, " * bool(count < size)
            whole.caution(f"{whose}{reason}", (counts == count)[None])
    return whole


def _notes(model: Specification, subjects: int, by: list[str], origin: float | None) -> tuple[str, ...]:
    notes = [f"Standardised to {subjects:,} subjects, with their covariates at entry. Intervals are 95%."]
    if origin is None:
        notes.append("Times count from each subject's entry.")
    elif origin:
        notes.append(f"Everyone is event-free at {origin:.4g}, where restricted means start.")
    follows = any(cause.associations for cause in model.causes)
    for name in (name for name in by if follows and name not in names_in(*model.marker_covariates)):
        notes.append(f"{name} is in no marker's formula, so this leaves out any effect that it has through a marker.")
    return tuple(notes)
