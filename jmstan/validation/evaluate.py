"""Predict for a cohort with known outcomes, at each landmark for those still at risk."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jmstan.arrays import Array
from jmstan.cohort.cohort import Cohort
from jmstan.cohort.reading import read_cohort
from jmstan.cohort.sources import Source, Visits
from jmstan.errors import InputError
from jmstan.formula.frame import sort_ids
from jmstan.model import JointModel
from jmstan.prediction.cases import Cases, Effort, read_times
from jmstan.prediction.risk import predict_risk
from jmstan.validation.evaluation import COMPARATOR, JOINT, KEYS, Evaluation, score_draws
from jmstan.validation.landmark_cox import at_risk, landmark_risks

if TYPE_CHECKING:
    from jmstan.fit import Fit

Sources = tuple[Visits, Source | None]
# The joint model's rows, their risks by draw, and the comparator's rows.
Predicted = tuple[pd.DataFrame, Array, list[pd.DataFrame]]
_COLUMNS = ["model", "id", *KEYS, "risk", "flag"]


def evaluate_tables(
    fit: Fit,
    tables: Sources,
    times: tuple[Any, Any],
    comparator: bool | Sources,
    effort: Effort,
    drop: str | Iterable[str],
    check_units: bool,
) -> Evaluation:
    landmarks, horizons = read_times("landmark", times[0]), read_times("horizon", times[1], positive=True)
    cohort = read_cohort(fit.model, *tables, drop, check_units, fit.frozen.changing)
    if check_units and not 0.1 < cohort.follow_up.exit.max() / fit.frozen.state["follow_up"] < 10:
        raise InputError(
            f"Follow-up runs to {cohort.follow_up.exit.max():.4g} here but to {fit.frozen.state['follow_up']:.4g} in "
            "the training data, so the units probably differ. Convert the times, or pass check_units=False."
        )
    training, notes = fit.cohort if comparator else None, []
    if cohort.fingerprint == fit.frozen.state["fingerprint"]:
        training = cohort if comparator else None
        notes.append(
            "This is the training cohort, so the scores are optimistic. Cross-validate, or use another cohort."
        )
    if isinstance(comparator, tuple):
        training = read_cohort(fit.model, *comparator, drop, check_units, fit.frozen.changing)
    elif comparator and training is None:
        notes.append("There is no comparator, as the saved fit holds no training data.")
    return assemble(
        fit.model,
        cohort,
        [predict_cohort(fit, cohort, training, landmarks, horizons, effort)],
        landmarks,
        horizons,
        notes,
    )


def predict_cohort(
    fit: Fit, cohort: Cohort, training: Cohort | None, landmarks: Array, horizons: Array, effort: Effort
) -> Predicted:
    chosen = [at_risk(cohort, landmark) for landmark in landmarks]
    cases = Cases(cohort, np.concatenate(chosen), np.repeat(landmarks, list(map(len, chosen))))
    joint, risks = predict_risk(fit, cases, horizons, effort, keep_draws=True)
    assert risks is not None
    others = []
    for (landmark, rows), horizon in (
        itertools.product(zip(landmarks, chosen, strict=True), horizons) if training else ()
    ):
        assert training is not None
        for cause, risk in zip(
            fit.model.causes, landmark_risks(fit.frozen, training, cohort, landmark, horizon), strict=True
        ):
            values = (COMPARATOR, cohort.ids[rows], landmark, horizon, cause.name, risk, "")
            others.append(pd.DataFrame(dict(zip(_COLUMNS, values, strict=True))))
    return joint.assign(model=JOINT, cause=joint.get("cause", "event"))[_COLUMNS], risks, others


def assemble(
    model: JointModel, cohort: Cohort, parts: Sequence[Predicted], landmarks: Array, horizons: Array, notes: list[str]
) -> Evaluation:
    causes = [cause.name for cause in model.causes]
    outcomes = pd.DataFrame(
        {"time": cohort.follow_up.exit, "cause": np.array(["", *causes])[cohort.follow_up.status]}, cohort.ids
    )
    outcomes = outcomes.loc[sort_ids(cohort.ids)]
    joint = pd.concat([part[0] for part in parts], ignore_index=True)
    by_draw = score_draws(joint, np.concatenate([part[1] for part in parts]), outcomes)
    table = pd.concat([joint, *(other for part in parts for other in part[2] if len(other))])
    order = np.lexsort((table.horizon, table.landmark, outcomes.index.get_indexer(table.id), table.model != JOINT))
    keys = tuple(itertools.product(landmarks.tolist(), horizons.tolist(), causes))
    notes += [f"{reason}: {count}." for reason, count in cohort.counts.items() if "dropped" in reason]
    return Evaluation(table.iloc[order].reset_index(drop=True), outcomes, by_draw, keys, tuple(notes))
