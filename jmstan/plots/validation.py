"""Plots of accuracy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jmstan.assess.validation.accuracy import Accuracy, Z
from jmstan.assess.validation.evaluation import Evaluation, Key
from jmstan.plots.style import GREY, colour, grid, legend, one_axes, styled, wrapped
from jmstan.support.arrays import Array
from jmstan.support.errors import check_names

_LABELS = {"auc": "AUC", "r2": "R²", "brier": "Brier score", "calibration_slope": "Calibration slope"}


@styled
def accuracy(
    evaluation: Evaluation, measures: Sequence[str] = ("auc", "r2"), *, by_draw: bool = False, axes: Any = None
) -> Array:
    """Measures by landmark with 95% sampling intervals, or with `by_draw` their posterior intervals."""
    measures = [measures] if isinstance(measures, str) else list(measures)
    check_names("measure", measures, _LABELS)
    table = evaluation.summary()
    table["cause"] = table.get("cause", "event")
    middle, lower, upper = ("draws_mean", "draws_lower", "draws_upper") if by_draw else ("estimate", "lower", "upper")
    groups, landmarks, models = (
        list(table.groupby(["horizon", "cause"], sort=False)),
        np.unique(table.landmark),
        evaluation.models,
    )
    panels = grid(axes, len(groups), len(measures), (4.2, 3.2))
    nudge = 0.3 * np.diff(landmarks, append=landmarks[0] + (np.ptp(landmarks) or 0.5) * 2).min() / len(models)
    for row, ((horizon, cause), rows) in zip(panels, groups, strict=True):
        for ax, measure in zip(row, measures, strict=True):
            for number, model in enumerate(models):
                own = rows[(rows.model == model) & (rows.measure == measure)]
                if own[middle].notna().any():
                    x = own.landmark + (number - (len(models) - 1) / 2) * nudge
                    ax.vlines(x, own[lower], own[upper], color=colour(number), linewidth=1)
                    ax.plot(x, own[middle], "o-", color=colour(number), markersize=4, linewidth=1.2, label=model)
            ax.set(xlabel="Landmark", ylabel=_LABELS[measure], xticks=landmarks, title=_title(None, horizon, cause))
    panels[0, 0].margins(y=0.25)
    legend(panels[0, 0], loc="lower left", ncols=3, columnspacing=1, handlelength=1.2, fontsize="x-small")
    return panels


@styled
def calibration(scores: Evaluation | Accuracy, *, axes: Any = None) -> Array:
    """Observed against predicted risk by decile, with 95% intervals, in a panel for each landmark."""
    groups = _groups(scores)
    panels = wrapped(axes, len(groups), 3, (3.2, 3.1))
    for ax, (title, models) in zip(panels, groups.items(), strict=True):
        ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
        for number, (name, result) in enumerate(models.items()):
            if not result.reason:
                table, label = result.calibration, f"{name}slope {result.calibration_slope:.2f}"
                low, high = (np.clip(table.observed + side * Z * table.se, 0, 1) for side in (-1, 1))
                ax.vlines(table.predicted, low, high, color=colour(number), linewidth=0.8, alpha=0.6)
                ax.plot(table.predicted, table.observed, "o", color=colour(number), markersize=3.5, label=label)
        top = min(1.02, 1.05 * max(ax.dataLim.x1, ax.dataLim.y1, 0.01))
        ax.set(
            xlabel="Predicted risk",
            ylabel="Observed risk",
            title=title,
            xlim=(-0.02 * top, top),
            ylim=(-0.02 * top, top),
        )
        legend(ax, loc="upper left", fontsize="x-small", handletextpad=0)
    return panels


@styled
def roc(scores: Evaluation | Accuracy, *, ax: Axes | None = None) -> Axes:
    """The time-dependent ROC curves."""
    ax, groups = one_axes(ax, (4.4, 4.2)), _groups(scores)
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    for title, models in groups.items():
        for name, result in models.items():
            if not result.reason:
                label = f"{f'{title}, ' * (len(groups) > 1)}{name}AUC {result.auc:.3f}"
                ax.plot(result.roc.false_positive, result.roc.true_positive, label=label)
    ax.set(xlabel="1 - specificity", ylabel="Sensitivity", aspect="equal")
    legend(ax, loc="lower right", fontsize="x-small")
    return ax


def _groups(scores: Evaluation | Accuracy) -> dict[str, dict[str, Accuracy]]:
    if isinstance(scores, Accuracy):
        return {"": {"": scores}}

    def models(key: Key) -> dict[str, Accuracy]:
        return {f"{model}: ": scores.accuracy(*key, model) for model in scores.models}

    return {_title(*key): models(key) for key in scores.keys}


def _title(landmark: float | None, horizon: float, cause: str) -> str:
    parts = [
        *[cause] * (cause != "event"),
        *([] if landmark is None else [f"landmark {landmark:g}"]),
        f"horizon {horizon:g}",
    ]
    return (text := ", ".join(parts))[0].upper() + text[1:]
