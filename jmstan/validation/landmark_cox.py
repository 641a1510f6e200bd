"""The comparator: at each landmark, a Cox model on the covariates and each marker's last observed value."""

from __future__ import annotations

import warnings

import numpy as np
import pandas as pd

from jmstan.arrays import Array, last_rows
from jmstan.cohort.cohort import Cohort
from jmstan.maths.frozen import FrozenModel
from jmstan.maths.hazard import Hazard
from jmstan.prediction.risk import incidences

# Enough to keep a covariate without events finite, and too little to shrink any other.
RIDGE = 1e-4
SLOTS = 100


def at_risk(cohort: Cohort, landmark: float) -> Array:
    return np.flatnonzero((cohort.follow_up.entry <= landmark) & (cohort.follow_up.exit > landmark))


def landmark_risks(frozen: FrozenModel, training: Cohort, new: Cohort, landmark: float, horizon: float) -> Array:
    """(causes, subjects of `new` at risk); NaN when the training data cannot support the model."""
    from lifelines import CoxPHFitter
    from lifelines.exceptions import ConvergenceError

    training, new = (
        each.take(rows := at_risk(each, landmark), np.full(len(rows), landmark)) for each in (training, new)
    )
    time = training.follow_up.exit - landmark
    status, hazards = np.where(time <= horizon, training.follow_up.status, 0), []
    if not status.any() or not len(new):
        return np.full((len(frozen.hazards), len(new)), np.nan)
    for hazard in frozen.hazards:
        known, asked = (_features(hazard, each, landmark) for each in (training, new))
        # A subject without a value yet gets the mean.
        usable = known.columns[known.nunique() > 1]
        known, asked = (((x - known.mean()) / known.std())[usable].fillna(0) for x in (known, asked))
        table = known.assign(time=np.minimum(time, horizon), event=status == hazard.number)
        steps, relative = np.zeros(SLOTS), np.ones(len(new))
        if table.event.any():
            try:
                with warnings.catch_warnings(action="ignore"):
                    cox = CoxPHFitter(penalizer=RIDGE).fit(table, "time", "event")
            except ConvergenceError:
                return np.full((len(frozen.hazards), len(new)), np.nan)
            baseline = cox.baseline_hazard_.iloc[:, 0]
            steps = np.histogram(baseline.index, SLOTS, (0, horizon), weights=baseline)[0]
            relative = np.exp(np.minimum(asked.to_numpy() @ cox.params_.to_numpy(), 500))
        hazards.append(np.outer(relative, steps))
    return np.array([risk[:, -1] for risk in incidences(hazards)])


def _features(hazard: Hazard, cohort: Cohort, landmark: float) -> pd.DataFrame:
    everyone, now = np.arange(len(cohort)), np.full(len(cohort), landmark)
    plain = [bool(atoms) and all(a.factor in hazard.design.factors for a in atoms) for atoms in hazard.design.columns]
    columns = list(hazard.design.matrix(hazard.frame(cohort, everyone, now, now)).T[plain])
    columns += list(hazard.stratum(cohort, everyone, now) == np.arange(1, len(hazard.strata))[:, None])
    for visits in cohort.markers:
        data, last = visits.measurements, last_rows(visits.measurements.subject)
        columns.append(np.full(len(cohort), np.nan))
        columns[-1][data.subject[last]] = (data.response / data.trials)[last]
    return pd.DataFrame({f"x{number}": column for number, column in enumerate(columns)}, dtype=float)
