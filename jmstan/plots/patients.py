"""Plots of subjects: one patient's prediction, and a cohort's trajectories."""

import textwrap
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from jmstan.data.reading import Names, Rules, read_cohort
from jmstan.data.sources import Source, Visits
from jmstan.formula.inverse import invert
from jmstan.formula.uses import is_condition
from jmstan.inference.result import Result
from jmstan.plots.style import GREY, Fits, band, colour, grid, legend, named, plain_log_ticks, styled
from jmstan.predict.cases import Cases, Effort, Landmarks, read_cases
from jmstan.predict.forecast import forecast_marker
from jmstan.predict.population import expected_value
from jmstan.predict.risk import predict_risk
from jmstan.predict.support import NO_EVENT
from jmstan.spec.model import Specification
from jmstan.support.arrays import Array, average_draws, first_rows, spread
from jmstan.support.errors import InputError, check_names

STEPS = 24
MOST_LINES = 400
_STYLES = ("-", "--", ":", "-.")


@styled
def patient(
    fits: Fits,
    visits: Visits | None = None,
    subjects: Source | None = None,
    *,
    landmark: Landmarks,
    horizon: float,
    id: Any = None,
    check_units: bool = True,
    trust: Names = (),
    axes: Any = None,
) -> Array:
    """One patient's history and forecast above the survival curve, with a column for each landmark.

    fits: a fit, or several by name to overlay. id: which subject, if the tables hold several.
    Markers are in their own units. Bands are 95% credible; with one fit, the paler one holds 95% of new measurements.
    """
    models = named(fits)
    first = next(iter(models.values()))
    if not isinstance(horizon, Real) or not 0 < horizon < np.inf:
        raise InputError("horizon must be one positive time.")
    rules = {name: Rules.of(fit.model, (), check_units, trust) for name, fit in models.items()}
    cases = {n: _one_subject(read_cases(f.frozen, visits, subjects, landmark, rules[n]), id) for n, f in models.items()}
    landmarks, markers = next(iter(cases.values())).landmark, first.model.marker_list
    panels = grid(
        axes, len(markers) + 1, len(landmarks), (3.0, 2.3) if len(landmarks) > 1 else (5.2, 2.5), sharey="row"
    )
    end, stated = landmarks.max() + horizon, [list[str]() for _ in landmarks]
    for order, (name, fit) in enumerate(models.items()):
        names = [marker.name for marker in fit.model.marker_list]
        for column, time in enumerate(landmarks):
            case = replace(cases[name], subject=cases[name].subject[:1], landmark=np.array([time]))
            for row, marker in enumerate(markers):
                if marker.name in names:
                    ax, number = panels[row, column], names.index(marker.name)
                    _marker_panel(ax, fit, case, number, horizon, colour(order), alone=len(models) == 1)
            stated[column] += _risk_panel(panels[-1, column], fit, case, horizon, colour(order), name)
    case, timed = next(iter(cases.values())), [not marker.before_followup for marker in markers]
    start = min([case.cohort.follow_up.entry[case.subject[0]], *(ax.dataLim.x0 for ax in panels[:-1][timed].ravel())])
    for column, time, lines in zip(panels.T, landmarks, stated, strict=True):
        column[0].set_title("\n".join([f"Landmark {time:.4g}", *lines]), fontsize="small" if lines[1:] else "medium")
        clock = first.model.clock if markers[0].before_followup else first.model.time
        column[-1].set(xlabel=clock, ylim=(-0.02, 1.02))
        for ax, own_clock in zip(column, [*(marker.before_followup for marker in markers), False], strict=True):
            if not own_clock:
                ax.axvline(time, color=GREY, linewidth=0.8, linestyle=":")
                ax.set_xlim(start - 0.02 * (end - start), end + 0.02 * (end - start))
    for ax in panels[:-1, 1:].ravel():
        ax.set_ylabel("")
    for ax in (ax for ax in panels[:-1].ravel() if ax.get_yscale() == "log"):
        plain_log_ticks(ax.yaxis)
    panels[-1, 0].set_ylabel("Survival" if len(first.model.causes) == 1 else "Cumulative incidence")
    legend(panels[-1, 0], loc="lower left" if len(first.model.causes) == 1 else "upper left")
    return panels


def _one_subject(cases: Cases, chosen: Any) -> Cases:
    if chosen is None and len(cases.cohort) > 1:
        raise InputError(f"The tables hold {len(cases.cohort)} subjects. Choose one with id=.")
    check_names("id", [] if chosen is None else [chosen], cases.cohort.ids)
    own = np.ones(len(cases), bool) if chosen is None else np.asarray(cases.ids == chosen)
    return replace(cases, subject=cases.subject[own], landmark=cases.landmark[own])


def _marker_panel(ax: Axes, fit: Result, case: Cases, number: int, horizon: float, shade: str, alone: bool) -> None:
    trajectory, known = fit.frozen.trajectories[number], case.cohort.take(case.subject, case.landmark).markers[number]
    end = known.time.max(initial=1e-9) if known.before_followup else case.landmark[0] + horizon
    entry = 0.0 if known.before_followup else case.cohort.follow_up.entry[case.subject[0]]
    times = np.linspace(max(known.time.min(initial=entry), 0), end, 2 * STEPS)
    table = forecast_marker(fit, case, number, times, Effort.of(fit))
    curves = table[["median", "lower", "upper", "predicted_lower", "predicted_upper"]].to_numpy()
    marker, values = trajectory.marker, known.measurements.response / known.measurements.trials
    name = marker.title
    if not trajectory.family.is_additive:
        curves = expected_value(trajectory, curves.ravel(), average_draws(fit.draws.flat)).reshape(curves.shape)
    if not marker.trials and not marker.offset and (recorded := as_recorded(fit, number, curves)) is not None:
        curves, values, name = recorded, known.recorded, marker.name
        if fit.model.uses[name].logged and (curves > 0).all() and (values > 0).all():
            ax.set_yscale("log")
    if alone and trajectory.family.is_additive:
        ax.fill_between(table.time, curves[:, 3], curves[:, 4], color=shade, alpha=0.08, linewidth=0)
    band(ax, table.time, curves[:, 0], curves[:, 1], curves[:, 2], shade)
    ax.plot(known.time, values, "o", color="black", markersize=3.5, zorder=5)
    unit = name == marker.name and name in (columns := fit.frozen.training.layout.columns) and columns[name].unit
    ax.set_ylabel(f"{name} ({unit})" if unit else name)


def as_recorded(fit: Result, number: int, values: Array) -> Array | None:
    """In the column's own units, unless the formula's left side has no way back to them."""
    response, (low, _) = fit.model.marker_list[number].response, fit.frozen.training.markers[number].values
    if is_condition(response, ()):
        return None
    # A band may reach past zero, where a root or a reciprocal has no counterpart.
    for each in (values, np.maximum(values, abs(low) / 2)):
        with suppress(InputError):
            steps = np.diff(invert(response, np.unique(each[np.isfinite(each)]), {}))
            if (steps >= 0).all() or (steps <= 0).all():
                return invert(response, each, {})
    return None


def _risk_panel(ax: Axes, fit: Result, case: Cases, horizon: float, shade: str, name: str | None) -> list[str]:
    """Gives each cause's risk in words."""
    table = predict_risk(fit, case, horizon * np.arange(1, STEPS + 1) / STEPS, Effort.of(fit))[0]
    causes, lines = len(fit.model.causes), []
    for number, cause in enumerate(fit.model.causes):
        rows = table[number::causes]
        # A Cox baseline's curve is flat until its first jump.
        rows = rows.mask(rows.flag.str.contains(NO_EVENT) & rows.risk.notna().any(), rows.fillna(0), axis=0)
        curves = np.pad(rows[["risk", "lower", "upper"]].to_numpy().T, ((0, 0), (1, 0)))
        middle, lower, upper = 1 - curves if causes == 1 else curves
        label = name if causes == 1 else f"{name}: {cause.name}" if name else cause.name
        own = colour(number) if causes > 1 and not name else shade
        times = case.landmark[0] + np.r_[0, rows.horizon]
        band(ax, times, middle, lower, upper, own, label, linestyle=_STYLES[number % len(_STYLES)])
        risk, low, high = rows[["risk", "lower", "upper"]].iloc[-1]
        words = "no number" if np.isnan(risk) else f"{_percent(risk)} ({_percent(low)} to {_percent(high)})"
        lines.append(f"Risk by {times[-1]:.4g}{f', {label}' * bool(label)}: {words}")
    if flag := table.flag.iloc[-1]:
        ax.set_title(textwrap.fill(flag, 55), fontsize="x-small", color=colour(1))
    return lines


def _percent(risk: float) -> str:
    return "<0.1%" if risk < 0.001 else ">99%" if risk > 0.99 else f"{100 * risk:.2g}%"


@styled
def trajectories(
    model: Specification | Result, visits: Visits, subjects: Source | None = None, *, axes: Any = None
) -> Array:
    """Each marker's measurements by outcome: up to 400 subjects' lines, and the running median of all values."""
    model = model.model if isinstance(model, Result) else model
    cohort = read_cohort(model, visits, subjects, Rules(check_units=False, trust=model.columns))  # to be looked at
    outcomes = ["Censored", *(cause.name.capitalize() for cause in model.causes)]
    panels = grid(axes, len(cohort.markers), len(outcomes), (3.6, 2.9), sharey="row", sharex="row")
    for code, outcome in enumerate(outcomes):
        group = cohort.take(np.flatnonzero(cohort.follow_up.status == code))
        panels[0, code].set_title(f"{outcome} ({len(group):,} subjects)")
        for ax, marker, seen in zip(panels[:, code], model.marker_list, group.markers, strict=True):
            points = np.column_stack([seen.time, seen.measurements.response / seen.measurements.trials])
            lines = np.split(points, np.flatnonzero(first_rows(seen.measurements.subject))[1:])
            shown = [lines[k] for k in spread(len(lines), MOST_LINES)]
            ax.add_collection(LineCollection(shown, color=colour(code), alpha=0.2, linewidth=0.6))
            edges = np.quantile(seen.time, np.arange(1, 12) / 12) if len(points) else np.empty(0)
            periods = pd.DataFrame(points).groupby(np.searchsorted(edges, seen.time))
            trend = periods.mean() if np.isin(points[:, 1], (0, 1)).all() else periods.median()
            ax.plot(trend[0], trend[1], color="black", linewidth=1.8)
            ax.set(xlabel=model.time, ylabel=marker.title if code == 0 else None)
    return panels
