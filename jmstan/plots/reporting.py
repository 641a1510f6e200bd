"""Plots of the effects that people report."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jmstan.assess.estimates import Changes, side_by_side
from jmstan.assess.standardised import Standardised
from jmstan.plots.style import GREY, Fits, band, colour, legend, named, one_axes, plain_log_ticks, styled, wrapped
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError


@styled
def standardised(result: Standardised, *, axes: Any = None) -> Array:
    """Each cause's risk and each marker's mean over time, by arm, with 95% bands."""
    risks = list(result.curves.groupby("cause", sort=False)) if "cause" in result.curves else [("", result.curves)]
    markers = list(result.marker_curves.groupby("marker", sort=False)) if len(result.marker_curves) else []
    panels = wrapped(axes, len(risks) + len(markers), 3, (4.0, 3.2))
    for ax, (cause, table) in zip(panels, risks, strict=False):
        for number, (name, rows) in enumerate(_arms(result, table)):
            # A Cox baseline's curve has no number before its first jump, and is flat there.
            curves = rows[["risk", "lower", "upper"]]
            curves = np.pad(
                curves.mask(~curves.notna().cummax() & curves.notna().any(), 0).to_numpy().T, ((0, 0), (1, 0))
            )
            band(ax, np.r_[result.start, rows.time], curves[0], curves[1], curves[2], colour(number), name)
        ax.set(ylabel=f"Cumulative incidence of {cause}" if cause else "Risk", ylim=(0, None))
    for ax, (marker, table) in zip(panels[len(risks) :], markers, strict=True):
        for number, (name, rows) in enumerate(_arms(result, table)):
            band(ax, rows.time, rows["mean"], rows.lower, rows.upper, colour(number), name)
        ax.set_ylabel(f"Mean {marker}")
    for ax in panels:
        ax.set_xlabel(result.clock)
    legend(panels[0], loc="upper left")
    return panels


def _arms(result: Standardised, table: pd.DataFrame) -> Iterator[tuple[str | None, pd.DataFrame]]:
    if not result.by:
        yield None, table
        return
    for values, rows in table.groupby(list(result.by), sort=False):
        yield ", ".join(f"{name} = {value}" for name, value in zip(result.by, values, strict=True)), rows


@styled
def hazard_ratios(fits: Fits, per: Changes | None = None, *, ax: Axes | None = None) -> Axes:
    """A forest plot of one fit's hazard ratios, or of several fits' by name. `per` is as in `Fit.hazard_ratios`."""
    models = {name or "": fit for name, fit in named(fits).items()}
    table, first = side_by_side(models, ratios=True, per=per), next(iter(models.values())).model
    if table.empty:
        raise InputError("The event formula has no terms, so there are no ratios to plot.")
    ax = one_axes(ax, (6.5, min(1.2 + 0.2 * len(table) * (len(models) + 0.6), 40)))
    for number, name in enumerate(table.columns.unique(0)):
        rows, place = table[name], np.arange(len(table)) + (number - (len(models) - 1) / 2) * 0.7 / len(models)
        ax.hlines(place, rows.lower, rows.upper, color=colour(number), linewidth=1.2, label=name.strip())
        ax.plot(rows.ratio, place, "o", markersize=4, color=colour(number))
    ax.axvline(1, color=GREY, linewidth=0.8)
    ax.set(
        xscale="log", xlabel=f"{first.baselines[0].ratio} ratio, with its 95% interval", ylim=(len(table) - 0.4, -0.6)
    )
    plain_log_ticks(ax.xaxis)
    names = [f"{term.removeprefix('event.')}{f', per {unit}' * (unit != '1')}" for term, unit in table.index]
    ax.set_yticks(range(len(table)), names)
    legend(ax, loc="lower left", bbox_to_anchor=(0, 1), ncols=3)
    return ax
