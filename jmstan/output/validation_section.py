"""What the report shows of an evaluation, as plain parts that the page then formats."""

from functools import partial

import pandas as pd

from jmstan.assess.validation.evaluation import Evaluation
from jmstan.output.page import Heading, Part
from jmstan.plots import validation as plots


def validation_parts(evaluation: Evaluation) -> list[Part]:
    parts: list[Part] = [
        *evaluation.notes,
        evaluation.frequencies(),
        ("Accuracy by landmark, with 95% sampling intervals.", partial(plots.accuracy, evaluation)),
        (
            "Observed against predicted risk, as a smooth curve with its 95% band, and by decile.",
            partial(plots.calibration, evaluation),
        ),
        _brief(evaluation.summary().drop(columns=["draws_lower", "draws_upper"])),
    ]
    if len(evaluation.models) > 1:
        parts += [Heading("Paired differences"), evaluation.differences()]
    parts += [
        Heading("Risks by outcome"),
        ("The risks of those with each outcome, allowing for censoring.", partial(plots.risk_distribution, evaluation)),
        evaluation.risk_distribution(),
        Heading("Decisions"),
        (
            "Net benefit of treating those at or above each threshold, with 95% bands.",
            partial(plots.decision_curve, evaluation),
        ),
        evaluation.net_benefit().drop(columns=["treat_none", "se"]),
        evaluation.classification(),
    ]
    if evaluation.groups is not None:
        parts += [
            Heading("Subgroups"),
            ("Each subgroup's scores, with 95% intervals.", partial(plots.subgroups, evaluation)),
            _brief(evaluation.subgroups()),
        ]
    if len(coverage := evaluation.coverage()):
        parts += [Heading("Marker forecasts"), "The share of later values within their 95% bands.", coverage]
    return parts


def _brief(table: pd.DataFrame) -> pd.DataFrame:
    """A window's note stands once, on its first row."""
    table = table.drop(columns="se").assign(note=table.note.where(table.measure == table.measure.iloc[0], ""))
    return table if table.note.any() else table.drop(columns="note")
