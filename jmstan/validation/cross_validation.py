"""Cross-validation by subject."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from jmstan.arrays import Array
from jmstan.cohort.cohort import Cohort
from jmstan.cohort.reading import read_cohort
from jmstan.cohort.sources import Source, Visits
from jmstan.errors import InputError, check_count
from jmstan.fit import Times
from jmstan.inference.fitting import fit_cohort
from jmstan.inference.options import FitOptions
from jmstan.model import JointModel
from jmstan.parallel import Workers
from jmstan.prediction.cases import Effort, read_times
from jmstan.validation.evaluate import Predicted, assemble, predict_cohort
from jmstan.validation.evaluation import Evaluation


def cross_validate(
    model: JointModel,
    visits: Visits,
    subjects: Source | None = None,
    *,
    landmark: Times,
    horizon: Times,
    folds: int = 5,
    comparator: bool = True,
    workers: int | None = None,
    client: Any = None,
    **options: Any,
) -> Evaluation:
    """Score each subject's risks from a fit that never saw that subject.

    The folds are balanced by outcome and depend only on the data and the seed, so models can be paired.
    workers, client: local processes, or a Dask client or scheduler address, as in `jmstan.batch`.
    options: those of `JointModel.fit`.
    """
    settings = FitOptions(**options)
    if settings.checkpoint or settings.prior_only:
        raise InputError("checkpoint and prior_only do not apply to cross-validation.")
    landmarks, horizons = read_times("landmark", landmark), read_times("horizon", horizon, positive=True)
    cohort = read_cohort(model, visits, subjects, settings.drop, settings.check_units)
    check_count("folds", folds, 2, len(cohort))
    rng = np.random.default_rng(settings.seed)
    # Shuffled from the order of ids, as the cohort's own order depends on the model's columns.
    shuffled = rng.permutation(np.argsort(cohort.ids.astype(str)))
    fold = np.empty(len(cohort), int)
    fold[shuffled[np.argsort(cohort.follow_up.status[shuffled], kind="stable")]] = np.arange(len(cohort)) % folds
    tasks = [
        (
            model,
            cohort,
            fold == number,
            replace(settings, seed=seed, cores=1, progress=False),
            landmarks,
            horizons,
            comparator,
        )
        for number, seed in enumerate(rng.integers(2**31, size=folds))
    ]
    parts = Workers(workers, client, settings.progress).map(_one_fold, tasks)
    return assemble(model, cohort, parts, landmarks, horizons, [])


def _one_fold(
    model: JointModel,
    cohort: Cohort,
    held_out: Array,
    options: FitOptions,
    landmarks: Array,
    horizons: Array,
    comparator: bool,
) -> Predicted:
    training, test = cohort.take(np.flatnonzero(~held_out)), cohort.take(np.flatnonzero(held_out))
    fit = fit_cohort(model, training, options)
    return predict_cohort(fit, test, training if comparator else None, landmarks, horizons, Effort.of(fit))
