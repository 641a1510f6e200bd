"""Cross-validation by subject."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jmstan.api.fit import Fit
from jmstan.api.model import JointModel
from jmstan.assess.validation.evaluate import COMPARATOR_TAKES, Plan, Predicted, assemble, predict_cohort
from jmstan.assess.validation.evaluation import MOST_GROUPS, Evaluation
from jmstan.assess.validation.landmarks import Schedule, open_with
from jmstan.assess.validation.leaving import Weights
from jmstan.data.cohort import Cohort
from jmstan.data.columns import codes_of
from jmstan.data.groups import BySubject, read_groups
from jmstan.data.reading import Names, Rules
from jmstan.data.sources import Source, Visits
from jmstan.inference.fitting import fit_cohort, prepare, read_training
from jmstan.inference.options import FitOptions
from jmstan.model.likelihood import Likelihood
from jmstan.predict.cases import Effort, Landmarks, Times
from jmstan.predict.units import check_question_times
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError, check_count
from jmstan.support.workers import Workers


def cross_validate(
    model: JointModel,
    visits: Visits,
    subjects: Source | None = None,
    *,
    landmark: Landmarks,
    horizon: Times,
    folds: int | BySubject = 5,
    comparator: bool = True,
    censoring: Names = "auto",
    weights: Weights = None,
    by: BySubject | None = None,
    workers: int | None = None,
    client: Any = None,
    **options: Any,
) -> Evaluation:
    """Score each subject's risks from a fit that never saw that subject.

    folds: their number, or each subject's fold: a column's name, or a Series or dict by id. A column of centres
        leaves out one centre at a time. A number of folds are balanced by outcome and depend only on the data and
        the seed, so models can be paired.
    landmark, censoring, weights, by: as in `Fit.evaluate`. Folds that are given are also the default for `by`.
    workers, client: local processes, or a Dask client or scheduler address, as in `jmstan.batch`.
    options: those of `JointModel.fit`.
    """
    settings = FitOptions(**options)
    if settings.checkpoint or settings.prior_only:
        raise InputError("checkpoint and prior_only do not apply to cross-validation.")
    if isinstance(subjects, list | tuple):
        raise InputError(
            "Imputations are drawn knowing every subject's outcome, so a fit to them has seen the held-out ones, and "
            "risks averaged over them would look too good. Cross-validate each table by itself and average the "
            "scores, which describes use on subjects with complete covariates."
        )
    if not isinstance(comparator, bool):
        raise InputError(f"{COMPARATOR_TAKES}.")
    tables = open_with(model, visits, subjects, folds, landmark, censoring, weights, by)
    cohort, rng = read_training(model, *tables, settings), np.random.default_rng(settings.seed)
    plan = Plan.read(model, tables, cohort, (landmark, horizon), censoring, weights, by)
    if isinstance(folds, str | Mapping | pd.Series):
        groups = read_groups("folds", folds, tables, cohort.ids, model.id)
        plan = replace(plan, groups=groups) if by is None and groups.nunique() <= MOST_GROUPS else plan
    else:
        groups = _balanced_folds(cohort, folds, rng)
    fold, names = groups.cat.codes.to_numpy(int, copy=True), list(groups.cat.categories)
    if len(names) < 2:
        raise InputError(f"Every subject is in fold {names[0]}. Cross-validation needs at least two folds.")
    kept = _needed_in_every_fold(model, cohort, fold)
    fold[kept] = -1
    _check_folds(model, cohort, fold, names, settings, plan.schedule)
    notes = [f"Never held out, as no other fold has their level of a covariate: {kept.sum()} subjects."] * bool(
        kept.any()
    )
    tasks = [
        (
            model,
            cohort,
            fold == number,
            replace(settings, seed=seed, cores=1, progress=False),
            plan.schedule,
            comparator,
        )
        for number, seed in enumerate(rng.integers(2**31, size=len(names)))
        if number in fold
    ]
    parts = Workers(workers, client, settings.progress).map(_one_fold, tasks)
    return assemble(model, cohort, parts, plan, notes)


def _balanced_folds(cohort: Cohort, count: int, rng: np.random.Generator) -> pd.Series:
    if hasattr(count, "__len__"):
        raise InputError("folds takes a number, a column's name, or a Series or dict by id. A list has no ids.")
    check_count("folds", count, 2, len(cohort))
    # The cohort's own order depends on the model's columns; the ids only part subjects with the same outcome.
    rows, fold = cohort.follow_up, np.empty(len(cohort), int)
    shuffled = rng.permutation(np.lexsort((np.argsort(np.argsort(cohort.ids.astype(str))), rows.status, rows.exit)))
    fold[shuffled[np.argsort(rows.status[shuffled], kind="stable")]] = np.arange(len(cohort)) % count + 1
    return pd.Series(fold, cohort.ids, dtype="category")


def _needed_in_every_fold(model: JointModel, cohort: Cohort, fold: Array) -> Array:
    """The subjects with a level that only one fold has. A fit without them could not predict for them."""
    needed = np.zeros(len(cohort), bool)
    for name, track in (*cohort.marker_covariates.tracks.items(), *cohort.event_covariates.tracks.items()):
        use = model.uses[name]
        distinct, level = np.unique(codes_of(track.values), return_inverse=True)
        is_factor = use.levels or (isinstance(track.values, pd.Categorical) and use.as_amount)
        if (is_factor or len(distinct) == 2) and name not in model.centre_columns:
            spread = pd.Series(fold[track.subject]).groupby(level).nunique().to_numpy()
            needed[track.subject[spread[level] == 1]] = True
            if needed.all():
                raise InputError(
                    f"The folds have no level of {name} in common, so a fit without one fold could not predict for it. "
                    f"Leave {name} out of the model, or use other folds."
                )
    return needed


def _check_folds(
    model: JointModel, cohort: Cohort, fold: Array, names: list[Any], options: FitOptions, schedule: Schedule
) -> None:
    """Every refusal comes before any sampling."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # notes, which each fit gives again
        frozen = prepare(model, cohort, options)[0].frozen
        if options.check_units and not model.is_binary:
            check_question_times(frozen, schedule.times(cohort), schedule.horizons)
        for number in np.unique(fold[fold >= 0]):
            training, test = (cohort.take(np.flatnonzero(mask)) for mask in (fold != number, fold == number))
            try:
                frozen = prepare(model, training, options)[0].frozen
                Likelihood.of_markers(frozen, test)
                for hazard in frozen.hazards:
                    hazard.levels(test, test.follow_up.subject, test.follow_up.stop, test.follow_up.start)
            except InputError as error:
                raise InputError(
                    f"With fold {names[number]} of {len(names)} held out: {error} Or use other folds."
                ) from None


def _one_fold(
    model: JointModel, cohort: Cohort, held_out: Array, options: FitOptions, schedule: Schedule, comparator: bool
) -> Predicted:
    training, test = cohort.take(np.flatnonzero(~held_out)), cohort.take(np.flatnonzero(held_out))
    fit = Fit.checked(fit_cohort(model, training, options), options.require_convergence)
    rules = Rules.of(model, check_units=False, trust=options.trust)
    return predict_cohort(fit, test, training if comparator else None, schedule, Effort.of(fit), rules)
