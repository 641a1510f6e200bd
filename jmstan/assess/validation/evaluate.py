"""Predict for a cohort with known outcomes, at each landmark for those still at risk."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jmstan.assess.validation.coverage import forecast_coverage
from jmstan.assess.validation.evaluation import COMPARATOR, JOINT, KEYS, Evaluation, read_subgroups
from jmstan.assess.validation.landmark_cox import landmark_predictions
from jmstan.assess.validation.landmarks import Schedule, open_with
from jmstan.assess.validation.leaving import AUTO, Leaving, Weights
from jmstan.assess.validation.outside import check_units
from jmstan.assess.validation.recalibration import is_recalibrated
from jmstan.assess.validation.scored import draws_by_window
from jmstan.data.cohort import Cohort
from jmstan.data.groups import BySubject
from jmstan.data.reading import Names, Rules, read_cohort
from jmstan.data.sources import Source, Tables, Visits
from jmstan.formula.frame import label
from jmstan.inference.result import Result
from jmstan.predict.cases import Cases, Effort
from jmstan.predict.risk import predict_risk
from jmstan.predict.units import check_visit_times
from jmstan.spec.model import Specification
from jmstan.support.arrays import Array, first_rows
from jmstan.support.errors import InputError

Sources = tuple[Visits, Source | None]
COMPARATOR_TAKES = (
    "The comparator has the event formula's covariates and each marker's last value. comparator= takes True or False"
)
_COLUMNS = ["model", "id", *KEYS, "risk", "flag"]


class Predicted(NamedTuple):
    joint: pd.DataFrame
    draws: Array  # of the joint model's rows
    comparator: list[pd.DataFrame]
    forecasts: pd.DataFrame


@dataclass(frozen=True)
class Plan:
    """How a cohort is to be scored. It is read before any work, so that mistakes are refused early."""

    schedule: Schedule
    leaving: Leaving
    groups: pd.Series | None

    @classmethod
    def read(
        cls,
        model: Specification,
        tables: Tables,
        cohort: Cohort,
        times: tuple[Any, Any],
        censoring: Names,
        weights: Weights,
        by: BySubject | None,
    ) -> Plan:
        if cohort.follow_up.has_intervals:
            raise InputError(
                "Accuracy and calibration need to know who was event-free at each landmark and horizon, which events "
                'within intervals hide. Use check_survival(), or compare(by="outcome"); or evaluate on exact times.'
            )
        schedule = Schedule.read(model, tables, cohort, *times)
        groups = None if by is None else read_subgroups(by, tables, cohort.ids, model.id)
        return cls(schedule, Leaving.read(model, tables, cohort, schedule, censoring, weights), groups)


def evaluate_tables(
    fit: Result,
    sources: Sources,
    times: tuple[Any, Any],
    comparator: bool | Sources,
    effort: Effort,
    rules: Rules,
    censoring: Names = AUTO,
    weights: Weights = None,
    by: BySubject | None = None,
) -> Evaluation:
    is_pair = isinstance(comparator, tuple) and len(comparator) == 2
    if not is_pair and not isinstance(comparator, bool):
        raise InputError(f"{COMPARATOR_TAKES}, or its training tables as (visits, subjects).")
    known, tables = fit.frozen.training, open_with(fit.model, *sources, times[0], censoring, weights, by)
    cohort = read_cohort(fit.model, *tables, rules, known.layout)
    check_units(fit.frozen, cohort, rules)
    plan = Plan.read(fit.model, tables, cohort, times, censoring, weights, by)
    if rules.check_units:
        check_visit_times(fit.frozen, cohort, plan.schedule.times(cohort).max())
    training, notes = fit.cohort if comparator else None, []
    remedy = "so the scores are optimistic. Cross-validate, or use another cohort."
    if known.is_of(cohort):
        training = cohort if comparator else None
        notes.append(f"This is the training cohort, {remedy}")
    elif shared := max(known.overlap(cohort), _same_subjects(fit.cohort, cohort)):
        notes.append(f"{shared:,} of these {len(cohort):,} subjects were in the training cohort, {remedy}")
    if isinstance(comparator, tuple):
        training = read_cohort(fit.model, *comparator, rules)
    elif comparator and training is None:
        notes.append("There is no comparator, as the fit holds no training data.")
    if training is not None and training.follow_up.has_intervals:
        training = None
        notes.append("There is no comparator, as a Cox model needs the training cohort's exact event times.")
    if is_recalibrated(fit):
        notes.append("The fit was recalibrated. Its calibration is optimistic for any subjects who served for that.")
    return assemble(
        fit.model, cohort, [predict_cohort(fit, cohort, training, plan.schedule, effort, rules)], plan, notes
    )


def _same_subjects(training: Cohort | None, cohort: Cohort) -> int:
    """How many have a training subject's id and first measurement, as in a later export of one registry."""

    def firsts(each: Cohort) -> pd.MultiIndex:
        data = each.markers[0].measurements
        first = first_rows(data.subject)
        return pd.MultiIndex.from_arrays(
            [each.ids[data.subject[first]].map(label), data.response[first].astype(np.float32)]
        )

    if training is None:
        return 0
    ours, theirs = firsts(cohort), firsts(training)
    same = int(ours.isin(theirs).sum())
    # Centres that each count from 1 share ids, and by chance some values too.
    return same if same > 0.9 * ours.get_level_values(0).isin(theirs.get_level_values(0)).sum() else 0


def predict_cohort(
    fit: Result, cohort: Cohort, training: Cohort | None, schedule: Schedule, effort: Effort, rules: Rules
) -> Predicted:
    (subject, time, names), horizons = schedule.cases(cohort), schedule.horizons
    joint, risks = predict_risk(fit, Cases(cohort, subject, time, rules), horizons, effort, keep_draws=True)
    assert risks is not None
    others = [
        landmark_predictions(fit.frozen, training, cohort, schedule, *window).assign(model=COMPARATOR)[_COLUMNS]
        for window in itertools.product(schedule.names, horizons)
        if training is not None
    ]
    got = joint.risk.notna().to_numpy().reshape(len(subject), len(horizons) * len(fit.model.causes)).any(axis=1)
    answered = Cases(cohort, subject[got], time[got], rules)
    forecasts = forecast_coverage(fit, answered, names[got], horizons.max(), effort.seed).assign(model=JOINT)
    joint = joint.assign(model=JOINT, cause=joint.get("cause", "event"))[_COLUMNS]
    return Predicted(joint, risks.astype(np.float32), others, forecasts)


def assemble(
    model: Specification, cohort: Cohort, parts: Sequence[Predicted], plan: Plan, notes: list[str]
) -> Evaluation:
    causes, schedule = [cause.name for cause in model.causes], plan.schedule
    outcomes = pd.DataFrame(
        {"time": cohort.follow_up.exit, "cause": np.array(["", *causes])[cohort.follow_up.status]}, cohort.ids
    )
    outcomes = outcomes.iloc[np.argsort(cohort.position)]
    keys = tuple(itertools.product(schedule.names, schedule.horizons.tolist(), causes))
    joint = pd.concat([part.joint for part in parts], ignore_index=True)
    draws = draws_by_window(joint, np.concatenate([part.draws for part in parts]), keys)
    table = pd.concat([joint, *(other for part in parts for other in part.comparator if len(other))])
    order = np.lexsort((table.horizon, table.landmark, outcomes.index.get_indexer(table.id), table.model != JOINT))
    notes += [*schedule.notes, *(f"{why}: {count}." for why, count in cohort.counts.items() if "dropped" in why)]
    forecasts = pd.concat([part.forecasts for part in parts if len(part.forecasts)] or [parts[0].forecasts])
    table, forecasts = table.iloc[order].reset_index(drop=True), forecasts.reset_index(drop=True)
    return Evaluation(table, outcomes, keys, {JOINT: draws}, forecasts, plan.leaving, plan.groups, tuple(notes))
