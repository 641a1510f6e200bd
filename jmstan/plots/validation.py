"""Plots of accuracy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jmstan.assess.validation.accuracy import Accuracy
from jmstan.assess.validation.decisions import Thresholds, outcomes, read_thresholds
from jmstan.assess.validation.evaluation import Evaluation, landmark_text
from jmstan.assess.validation.landmarks import Name
from jmstan.assess.validation.scored import BY_DRAW, Key
from jmstan.assess.validation.window import Z
from jmstan.data.groups import BySubject
from jmstan.plots.style import GREY, band, colour, grid, legend, one_axes, styled, wrapped
from jmstan.support.arrays import Array
from jmstan.support.errors import check_names

_LABELS = {
    "auc": "AUC",
    "r2": "R²",
    "brier": "Brier score",
    "observed_expected": "Observed / expected",
    "calibration_slope": "Calibration slope",
    "decile_slope": "Slope over deciles",
    "ici": "ICI",
    "e50": "E50",
    "e90": "E90",
}
_RATIOS = ("observed_expected", "calibration_slope", "decile_slope")


@styled
def accuracy(
    evaluation: Evaluation, measures: Sequence[str] = ("auc", "r2"), *, by_draw: bool = False, axes: Any = None
) -> Array:
    """Measures by landmark with 95% sampling intervals, or with `by_draw` their posterior intervals."""
    measures = [measures] if isinstance(measures, str) else list(measures)
    check_names("measure", measures, BY_DRAW if by_draw else _LABELS)
    table, own = evaluation.summary(), evaluation.keys[0][0]
    ticks = {"xticklabels": [own]} if isinstance(own, str) else {}
    table["landmark"] = 0.0 if ticks else table.landmark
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
                some = rows[(rows.model == model) & (rows.measure == measure)]
                if some[middle].notna().any():
                    x = some.landmark + (number - (len(models) - 1) / 2) * nudge
                    ax.vlines(x, some[lower], some[upper], color=colour(number), linewidth=1)
                    ax.plot(x, some[middle], "o-", color=colour(number), markersize=4, linewidth=1.2, label=model)
            ax.set(xlabel="Landmark", ylabel=_LABELS[measure], xticks=landmarks, title=_title(None, horizon, cause))
            ax.set(**ticks)
            ax.margins(x=0.05 if len(landmarks) > 1 else 1)
    panels[0, 0].margins(y=0.25)
    legend(panels[0, 0], loc="lower left", ncols=3, columnspacing=1, handlelength=1.2, fontsize="x-small")
    return panels


@styled
def calibration(scores: Evaluation | Accuracy, *, axes: Any = None) -> Array:
    """Observed against predicted risk, as a smooth curve and by decile, with 95% intervals, for each landmark."""
    groups = _groups(scores)
    panels = wrapped(axes, len(groups), 3, (3.2, 3.1))
    for ax, (title, models) in zip(panels, groups.items(), strict=True):
        if _is_blank(ax, title, models):
            continue
        ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
        for number, (name, result) in enumerate(models.items()):
            if not result.reason:
                table = result.calibration
                label = f"{name}O/E {result.observed_expected:.2f}, slope {result.calibration_slope:.2f}"
                if len(curve := result.calibration_curve):
                    band(ax, curve.predicted, curve.observed, curve.lower, curve.upper, colour(number), linewidth=1.2)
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


@styled
def decision_curve(scores: Evaluation | Accuracy, thresholds: Thresholds | None = None, *, axes: Any = None) -> Array:
    """Net benefit by threshold with its 95% band, beside treating all and none. By default up to the highest risks."""
    groups = _groups(scores)
    panels = wrapped(axes, len(groups), 3, (3.6, 3.1))
    for ax, (title, models) in zip(panels, groups.items(), strict=True):
        if _is_blank(ax, title, models):
            continue
        ax.set(xlabel="Threshold", ylabel="Net benefit", title=title)
        risks = [result.risk for result in models.values() if result.risk is not None]
        top = np.clip(np.quantile(np.concatenate(risks), 0.98), 0.01, 0.8)
        at = np.linspace(0, top, 41) if thresholds is None else np.sort(read_thresholds(thresholds))
        for number, (name, result) in enumerate(models.items()):
            if not result.reason:
                table, height = result.net_benefit(at), result.window.mean(result.window.case)[0]
                band(ax, at, table.net_benefit, table.lower, table.upper, colour(number), name[:-2] or "model")
        ax.plot(at, table.treat_all, "--", color=GREY, linewidth=1, label="treat all")
        ax.axhline(0, color="black", linewidth=0.8, label="treat none")
        ax.set_ylim(-0.2 * height, 1.3 * height)
        legend(ax, loc="upper right", fontsize="x-small")
    return panels


@styled
def risk_distribution(scores: Evaluation | Accuracy, model: str | None = None, *, axes: Any = None) -> Array:
    """The risks of those with each outcome, allowing for censoring. By default the first model's."""
    groups = _groups(scores)
    if isinstance(scores, Evaluation) and model is not None:
        check_names("model", [model], scores.models)
    panels = wrapped(axes, len(groups), 3, (3.6, 2.8))
    for ax, (title, models) in zip(panels, groups.items(), strict=True):
        result = models.get(f"{model}: ", next(iter(models.values())))
        if not _is_blank(ax, title, {"": result}) and (risk := result.risk) is not None:
            edges, weights = np.linspace(0, max(risk.max(), 0.01), 21), result.window.censoring.weights
            for name, mask in outcomes(result.window).items():
                shares = np.histogram(risk[mask], edges, weights=weights[mask])[0] / weights[mask].sum()
                shade = colour(["event-free", "event", "competing event"].index(name))
                ax.stairs(shares, edges, fill=True, color=shade, alpha=0.2)
                ax.stairs(shares, edges, color=shade, label=f"{name} ({mask.sum():,})")
        ax.set(xlabel="Predicted risk", ylabel="Share of those with the outcome", title=title)
        ax.margins(y=0.25)
        legend(ax, loc="upper right", fontsize="x-small")
    return panels


@styled
def subgroups(
    evaluation: Evaluation,
    measures: Sequence[str] = ("auc", "observed_expected", "calibration_slope"),
    *,
    by: BySubject | None = None,
    axes: Any = None,
) -> Array:
    """Each subgroup's scores with 95% intervals, in a row for each window. Dotted lines are the whole cohort's."""
    measures = [measures] if isinstance(measures, str) else list(measures)
    check_names("measure", measures, _LABELS)
    table, models = evaluation.subgroups(by), evaluation.models
    name = getattr(evaluation.groups if by is None else by, "name", None)
    table["cause"], count = table.get("cause", "event"), table.group.nunique()
    windows = table.groupby(["landmark", "horizon", "cause"], sort=False)
    panels = grid(axes, len(evaluation.keys), len(measures), (3.2, 1.6 + 0.18 * count * len(models)), sharey="row")
    for row, key in zip(panels, evaluation.keys, strict=True):
        for ax, measure in zip(row, measures, strict=True):
            rows = windows.get_group(key).query("measure == @measure")
            for number, model in enumerate(models):
                own, y = rows[rows.model == model], np.arange(count) + 0.5 * (number + 0.5) / len(models) - 0.25
                ax.hlines(y, own.lower, own.upper, color=colour(number), linewidth=1)
                ax.plot(own.estimate, y, "o", color=colour(number), markersize=4, label=model)
                whole = getattr(evaluation.accuracy(*key, model), measure)
                ax.axvline(whole, color=colour(number), linestyle=":", linewidth=0.9)
            if measure in _RATIOS:
                ax.axvline(1, color=GREY, linewidth=0.8)
            ax.set(xlabel=_LABELS[measure], ylim=(count - 0.5, -0.5))
        row[0].set_yticks(range(count), [f"{x.group} ({x.events:,}/{x.at_risk:,})" for x in own.itertuples()])
        row[0].set(title=_title(*key), ylabel=f"{name or 'Group'} (events / at risk)")
    panels[0, -1].legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, fontsize="x-small", borderaxespad=0)
    return panels


def _is_blank(ax: Axes, title: str, models: dict[str, Accuracy]) -> bool:
    """If no model can be scored, the panel says so."""
    if blank := all(result.reason for result in models.values()):
        ax.text(0.5, 0.5, "Not estimable", ha="center", color=GREY, transform=ax.transAxes)
        ax.set(title=title, xticks=[], yticks=[])
    return blank


def _groups(scores: Evaluation | Accuracy) -> dict[str, dict[str, Accuracy]]:
    if isinstance(scores, Accuracy):
        return {"": {"": scores}}

    def models(key: Key) -> dict[str, Accuracy]:
        return {f"{model}: ": scores.accuracy(*key, model) for model in scores.models}

    return {_title(*key): models(key) for key in scores.keys}


def _title(landmark: Name | None, horizon: float, cause: str) -> str:
    parts = [
        *[cause] * (cause != "event"),
        *([] if landmark is None else [f"landmark {landmark_text(landmark)}"]),
        f"horizon {horizon:g}",
    ]
    return (text := ", ".join(parts))[0].upper() + text[1:]
