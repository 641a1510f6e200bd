"""The comparator: at each landmark, a Cox model on the covariates and each marker's last observed value."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jmstan.assess.validation.cox_regression import NotEstimableError, PartialLikelihood
from jmstan.assess.validation.landmarks import Name, Schedule
from jmstan.assess.validation.product_limit import tied
from jmstan.data.cohort import Cohort, FollowUp
from jmstan.model.frozen import FrozenModel
from jmstan.model.hazard import Hazard
from jmstan.predict.risk import incidences
from jmstan.support.arrays import ROUND_OFF, Array, last_rows

# Competing causes share the failures of each of this many slots in proportion to their hazards.
SLOTS = 100


def landmark_predictions(
    frozen: FrozenModel, training: Cohort, new: Cohort, schedule: Schedule, name: Name, horizon: float
) -> pd.DataFrame:
    """id, landmark, horizon, cause, risk and flag for those of `new` at risk. The flag says why a risk is missing.

    With subjects' own landmarks the clock starts at each of them, and the landmark is one more covariate.
    """
    known, asked = schedule.for_training(training, name), schedule.at(new, name)
    training, new, times = training.take(*known), new.take(*asked), (known[1], asked[1])
    rows, landmark = training.follow_up, 0.0 if isinstance(name, str) else name
    origin = known[1][rows.subject] - landmark
    periods, end = _within(
        replace(rows, start=rows.start - origin, stop=rows.stop - origin), landmark, landmark + horizon
    )
    flags = np.full((len(frozen.hazards), len(new)), "", object)
    if periods.cause.any() and len(new):
        edges, hazards = np.linspace(landmark, end, SLOTS + 1), []
        for hazard, own in zip(frozen.hazards, flags, strict=True):
            steps, own[:] = _cause_hazard(hazard, (training, new), times, periods, edges)
            hazards.append(steps)
        risks = np.array([risk[:, -1] for risk in incidences(hazards)])
        flags[np.isnan(risks) & (flags == "")] = "a competing cause has no hazard for the subject's stratum"
    else:
        risks, flags[:] = np.zeros(flags.shape), "the training data have no event in the window"
    table = pd.DataFrame({"id": new.ids[np.tile(np.arange(len(new)), len(flags))]})
    causes = np.repeat([hazard.cause.name for hazard in frozen.hazards], len(new))
    risk = np.where(flags == "", risks, np.nan).ravel()
    return table.assign(
        landmark=np.tile(asked[1], len(flags)), horizon=horizon, cause=causes, risk=risk, flag=flags.ravel()
    )


def _within(periods: FollowUp, landmark: float, end: float) -> tuple[FollowUp, float]:
    """The periods at risk cut to the window, and its end, with times that differ by round-off made equal."""
    start, stop, (landmark, end) = tied(periods.start, periods.stop, np.array([landmark, end]))
    cause = np.where(stop <= end, periods.cause, 0)
    start, stop = np.maximum(start, landmark), np.minimum(stop, end)
    return FollowUp(*(column[start < stop] for column in (periods.subject, start, stop, cause))), end


def _cause_hazard(
    hazard: Hazard, cohorts: tuple[Cohort, Cohort], times: tuple[Array, Array], periods: FollowUp, edges: Array
) -> tuple[Array, Array]:
    """One cause's hazard as (new subjects, slots), and each subject's reason for having no risk of that cause."""
    (known, stratum), (asked, new_stratum) = (_features(hazard, *each) for each in zip(cohorts, times, strict=True))
    usable = known.columns[known.nunique() > 1]
    # A subject without a value yet gets the mean.
    x, new_x = (((each - known.mean()) / known.std())[usable].fillna(0).to_numpy() for each in (known, asked))
    stratum, event = stratum[periods.subject], periods.cause == hazard.number
    cox, reason = PartialLikelihood(x[periods.subject], stratum, periods.start, periods.stop, event), ""
    if not event.any():
        return np.zeros((len(asked), SLOTS)), np.full(len(asked), "the training data have no such event in the window")
    try:
        estimate = cox.maximise()
    except NotEstimableError as error:
        # A cause too rare for a regression still competes with the others, by its crude hazard.
        estimate, reason = np.zeros(len(usable)), str(error)
    steps = np.zeros((len(hazard.strata), SLOTS))
    slot = np.searchsorted(edges[1:-1], cox.terms.imag)
    np.add.at(steps, (cox.terms.real.astype(int), slot), cox.jumps(estimate))
    supported = np.isin(new_stratum, _followed(stratum, periods, edges[-1]))
    relative = np.where(supported, cox.relative_hazard(new_x, estimate), np.nan)
    unsupported = f"no training subject{' of the stratum' * bool(hazard.cause.strata)} is followed to the horizon"
    return relative[:, None] * steps[new_stratum], np.where(supported, reason, unsupported)


def _followed(stratum: Array, periods: FollowUp, end: float) -> Array:
    """The strata that are followed to the end, or until their last subject's event."""
    latest = pd.Series(periods.stop).groupby(stratum).transform("max").to_numpy()
    lost = (periods.stop == latest) & (latest < end) & (periods.cause == 0)
    return np.setdiff1d(stratum, stratum[lost])


def _features(hazard: Hazard, cohort: Cohort, now: Array) -> tuple[pd.DataFrame, Array]:
    """Each subject's landmark, its covariates and last values then, and its stratum."""
    everyone = np.arange(len(cohort))
    plain = [bool(atoms) and all(a.factor in hazard.design.factors for a in atoms) for atoms in hazard.design.columns]
    # A change at the landmark counts, also if round-off puts it just after.
    latest = now * (1 + ROUND_OFF)
    frame = hazard.frame(cohort, everyone, now, latest)
    columns = [now, *hazard.design.matrix(frame).T[plain & hazard.design.is_ordinary], hazard.offset(frame)]
    for visits in cohort.markers:
        data, last = visits.measurements, last_rows(visits.measurements.subject)
        columns.append(np.full(len(cohort), np.nan))
        columns[-1][data.subject[last]] = (data.response / data.trials)[last]
    return pd.DataFrame(dict(enumerate(columns)), dtype=float), hazard.stratum(cohort, everyone, latest)
