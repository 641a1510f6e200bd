"""Plots of subjects: one patient's prediction, and a cohort's trajectories."""

from __future__ import annotations

import textwrap
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from jmstan.data.reading import Names, Rules, read_cohort
from jmstan.data.sources import Source, Visits
from jmstan.inference.result import Result
from jmstan.plots.style import GREY, Fits, band, colour, grid, legend, named, styled
from jmstan.predict.cases import Cases, Effort, Times, read_cases
from jmstan.predict.forecast import forecast_marker
from jmstan.predict.risk import predict_risk
from jmstan.predict.support import NO_EVENT
from jmstan.spec.model import Specification
from jmstan.support.arrays import Array, first_rows, spread
from jmstan.support.errors import InputError, check_names

STEPS = 24
MOST_LINES = 400
_STYLES = ("-", "--", ":", "-.")


@styled
def patient(
    fits: Fits,
    visits: Visits,
    subjects: Source | None = None,
    *,
    landmark: Times,
    horizon: float,
    id: Any = None,
    check_units: bool = True,
    trust: Names = (),
    axes: Any = None,
) -> Array:
    """One patient's history and forecast above the survival curve, with a column for each landmark.

    fits: a fit, or several by name to overlay. id: which subject, if the tables hold several.
    Bands are 95% credible; with one fit, the paler band holds 95% of new measurements.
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
    end = landmarks.max() + horizon
    for order, (name, fit) in enumerate(models.items()):
        names = [marker.name for marker in fit.model.marker_list]
        for column, time in enumerate(landmarks):
            case = replace(cases[name], subject=cases[name].subject[:1], landmark=np.array([time]))
            for row, marker in enumerate(markers):
                if marker.name in names:
                    ax, number = panels[row, column], names.index(marker.name)
                    _marker_panel(ax, fit, case, number, horizon, colour(order), alone=len(models) == 1)
            _risk_panel(panels[-1, column], fit, case, horizon, colour(order), name)
    for column, time in zip(panels.T, landmarks, strict=True):
        column[0].set_title(f"Landmark {time:g}")
        clock = str(first.model.causes[0].exit) if markers[0].before_followup else first.model.time
        column[-1].set(xlabel=clock, ylim=(-0.02, 1.02))
        for ax, own_clock in zip(column, [*(marker.before_followup for marker in markers), False], strict=True):
            if not own_clock:
                ax.axvline(time, color=GREY, linewidth=0.8, linestyle=":")
                ax.set_xlim(min(ax.dataLim.x0, 0) - 0.02 * end, end * 1.02)
    for ax, marker in zip(panels[:, 0], markers, strict=False):
        ax.set_ylabel(str(marker.response))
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
    table = forecast_marker(fit, case, number, np.linspace(0, end, 2 * STEPS), Effort.of(fit))
    data = known.measurements
    ones = data.take(np.zeros(len(table), int), np.zeros(len(table), int)) if len(data.subject) else None
    curves = table[["median", "lower", "upper"]].to_numpy().T
    if not trajectory.family.is_additive and ones is not None:
        guide = {name: x.mean(keepdims=True) for name, x in fit.draws.flat.items()}
        curves = [trajectory.family.moments(ones, curve, guide)[0] / ones.trials for curve in curves]
    elif alone:
        ax.fill_between(table.time, table.predicted_lower, table.predicted_upper, color=shade, alpha=0.08, linewidth=0)
    band(ax, table.time, curves[0], curves[1], curves[2], shade)
    ax.plot(known.time, data.response / data.trials, "o", color="black", markersize=3.5, zorder=5)


def _risk_panel(ax: Axes, fit: Result, case: Cases, horizon: float, shade: str, name: str | None) -> None:
    table = predict_risk(fit, case, horizon * np.arange(1, STEPS + 1) / STEPS, Effort.of(fit))[0]
    causes = len(fit.model.causes)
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
    if flag := table.flag.iloc[-1]:
        ax.set_title(textwrap.fill(flag, 55), fontsize="x-small", color=colour(1))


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
            ax.set(xlabel=model.time, ylabel=str(marker.response) if code == 0 else None)
    return panels
