"""Predict for a cohort with known outcomes, at each landmark for those still at risk."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jmstan.assess.validation.evaluation import COMPARATOR, JOINT, KEYS, Evaluation, score_draws
from jmstan.assess.validation.landmark_cox import at_risk, landmark_predictions
from jmstan.data.cohort import Cohort
from jmstan.data.reading import Rules, read_cohort
from jmstan.data.sources import Source, Visits
from jmstan.formula.frame import label
from jmstan.inference.result import Result
from jmstan.predict.cases import Cases, Effort, read_times
from jmstan.predict.risk import predict_risk
from jmstan.predict.units import check_column_units, check_visit_times
from jmstan.spec.model import Specification
from jmstan.support.arrays import Array, first_rows
from jmstan.support.errors import InputError

Sources = tuple[Visits, Source | None]
# The joint model's rows, their risks by draw, and the comparator's rows.
Predicted = tuple[pd.DataFrame, Array, list[pd.DataFrame]]
COMPARATOR_TAKES = (
    "The comparator has the event formula's covariates and each marker's last value. comparator= takes True or False"
)
_COLUMNS = ["model", "id", *KEYS, "risk", "flag"]


def evaluate_tables(
    fit: Result, tables: Sources, times: tuple[Any, Any], comparator: bool | Sources, effort: Effort, rules: Rules
) -> Evaluation:
    landmarks, horizons = read_times("landmark", times[0]), read_times("horizon", times[1], positive=True)
    is_pair = isinstance(comparator, tuple) and len(comparator) == 2
    if not is_pair and not isinstance(comparator, bool):
        raise InputError(f"{COMPARATOR_TAKES}, or its training tables as (visits, subjects).")
    known = fit.frozen.training
    cohort = read_cohort(fit.model, *tables, rules, known.layout)
    if rules.check_units and not 0.1 < cohort.follow_up.exit.max() / known.follow_up < 10:
        raise InputError(
            f"Follow-up runs to {cohort.follow_up.exit.max():.4g} here but to {known.follow_up:.4g} in "
            "the training data, so the units probably differ. Convert the times, or pass check_units=False."
        )
    if rules.check_units:
        check_visit_times(fit.frozen, cohort, landmarks.max())
    check_column_units(fit.frozen, cohort, rules.trust)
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
        notes.append("There is no comparator, as the saved fit holds no training data.")
    return assemble(
        fit.model,
        cohort,
        [predict_cohort(fit, cohort, training, landmarks, horizons, effort, rules)],
        landmarks,
        horizons,
        notes,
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
    fit: Result,
    cohort: Cohort,
    training: Cohort | None,
    landmarks: Array,
    horizons: Array,
    effort: Effort,
    rules: Rules,
) -> Predicted:
    chosen = [at_risk(cohort, landmark) for landmark in landmarks]
    cases = Cases(cohort, np.concatenate(chosen), np.repeat(landmarks, list(map(len, chosen))), rules)
    joint, risks = predict_risk(fit, cases, horizons, effort, keep_draws=True)
    assert risks is not None
    others = [
        landmark_predictions(fit.frozen, training, cohort, *window).assign(model=COMPARATOR)[_COLUMNS]
        for window in itertools.product(landmarks, horizons)
        if training is not None
    ]
    return joint.assign(model=JOINT, cause=joint.get("cause", "event"))[_COLUMNS], risks, others


def assemble(
    model: Specification,
    cohort: Cohort,
    parts: Sequence[Predicted],
    landmarks: Array,
    horizons: Array,
    notes: list[str],
) -> Evaluation:
    causes = [cause.name for cause in model.causes]
    outcomes = pd.DataFrame(
        {"time": cohort.follow_up.exit, "cause": np.array(["", *causes])[cohort.follow_up.status]}, cohort.ids
    )
    outcomes = outcomes.iloc[np.argsort(cohort.position)]
    joint = pd.concat([part[0] for part in parts], ignore_index=True)
    by_draw = score_draws(joint, np.concatenate([part[1] for part in parts]), outcomes)
    table = pd.concat([joint, *(other for part in parts for other in part[2] if len(other))])
    order = np.lexsort((table.horizon, table.landmark, outcomes.index.get_indexer(table.id), table.model != JOINT))
    keys = tuple(itertools.product(landmarks.tolist(), horizons.tolist(), causes))
    notes += [f"{reason}: {count}." for reason, count in cohort.counts.items() if "dropped" in reason]
    return Evaluation(table.iloc[order].reset_index(drop=True), outcomes, by_draw, keys, tuple(notes))
