"""Plots of estimates."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from jmstan.assess.checks.subjects import effects_table
from jmstan.components.associations import ASSOCIATIONS
from jmstan.inference.result import Result
from jmstan.plots.style import GREY, Fits, colour, grid, legend, named, styled, wrapped
from jmstan.support.arrays import Array
from jmstan.support.errors import InputError, check_names


def _chosen(parameters: Sequence[str] | str | None, known: Sequence[str]) -> list[str]:
    chosen = list(known) if parameters is None else [parameters] if isinstance(parameters, str) else list(parameters)
    check_names("parameter", chosen, known)
    return chosen


@styled
def trace(fit: Result, parameters: Sequence[str] | str | None = None, *, axes: Any = None) -> Array:
    """Each chain's draws in order."""
    names = _chosen(parameters, fit.names)
    panels = wrapped(axes, len(names), 4, (2.7, 1.6))
    for ax, name in zip(panels, names, strict=True):
        ax.plot(fit.draws.parameters[name].T, linewidth=0.3, alpha=0.7, rasterized=True)
        ax.set_title(name, fontsize="small")
        ax.tick_params(labelsize="small")
    return panels


@styled
def densities(fits: Fits, parameters: Sequence[str] | str | None = None, *, axes: Any = None) -> Array:
    """Posterior densities, with several fits overlaid."""
    models = named(fits)
    names = _chosen(parameters, list(dict.fromkeys(name for fit in models.values() for name in fit.names)))
    panels = wrapped(axes, len(names), 4, (2.7, 1.9))
    for ax, name in zip(panels, names, strict=True):
        for number, (label, fit) in enumerate(models.items()):
            if name in fit.names:
                draws = fit.draws.parameters[name].ravel()
                at = np.linspace(np.quantile(draws, 0.0005), np.quantile(draws, 0.9995), 120)
                ax.plot(at, stats.gaussian_kde(draws)(at), color=colour(number), label=label)
        ax.set(yticks=[], ylim=(0, None))
        ax.set_title(name, fontsize="small")
        ax.spines["left"].set_visible(False)
        ax.locator_params(axis="x", nbins=4)
    lines = {line.get_label(): line for ax in panels for line in ax.lines}
    legend(panels[-1], handles=[lines[label] for label in models if label in lines], loc=(1.02, 0))
    return panels


@styled
def effects(fits: Mapping[str, Result], *, axes: Any = None) -> Array:
    """Each subject's mean effects under the later fits, against those under the first."""
    means = {name: effects_table(fit).set_index(["effect", "id"])["mean"] for name, fit in named(fits).items()}
    if len(means) < 2:
        raise InputError("effects compares two or more fits, given by name.")
    table = pd.concat(means, axis=1, join="inner")
    names = table.index.unique("effect")
    panels = wrapped(axes, len(names), 3, (3.6, 3.3))
    for ax, effect in zip(panels, names, strict=True):
        rows = table.loc[effect]
        ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
        for number, name in enumerate(rows.columns[1:], start=1):
            first, shade = rows.iloc[:, 0], colour(number)
            ax.plot(first, rows[name], ".", markersize=3, alpha=0.6, color=shade, label=name, rasterized=True)
        ax.set(xlabel=f"Under {rows.columns[0]}", ylabel="Under the other model", title=effect)
    legend(panels[0], markerscale=3)
    return panels


@styled
def forest(
    table: pd.DataFrame | Mapping[str, Result], parameters: Sequence[str] | str | None = None, *, axes: Any = None
) -> Array:
    """Means and 95% intervals across the cohorts of a batch's table, or fits by name; by default the associations'.

    A hollow point is a fit that did not converge.
    """
    if isinstance(table, Mapping):
        estimates = {name: fit.estimates.assign(model="", converged=fit.converged) for name, fit in table.items()}
        table = pd.concat(estimates, names=["cohort", "parameter"]).reset_index()
    table = table.dropna(subset="parameter")
    known = list(table.parameter.unique())
    links = [name for name in known if any(f".{kind}(" in name for kind in ASSOCIATIONS)]
    names = _chosen(parameters or links or [name for name in known if name.startswith("event.")] or None, known)
    if not names:
        raise InputError("The batch has no estimates to plot.")
    cohorts, models = list(table.cohort.unique()), list(table.model.unique())
    panels = grid(axes, 1, len(names), (3.6, min(1 + 0.16 * len(cohorts) * (len(models) + 0.6), 40)), sharey=True)[0]
    for ax, name in zip(panels, names, strict=True):
        for number, model in enumerate(models):
            rows = table[(table.parameter == name) & (table.model == model)]
            place = pd.Index(cohorts).get_indexer(rows.cohort) + (number - (len(models) - 1) / 2) * 0.7 / len(models)
            fill = np.where(rows.converged.astype(bool), colour(number), "white")
            label = model if len(models) > 1 else None
            ax.hlines(place, rows["q2.5"], rows["q97.5"], color=colour(number), linewidth=1.2, label=label)
            ax.scatter(rows["mean"], place, s=18, facecolors=fill, edgecolors=colour(number), zorder=3)
        if ax.get_xlim()[0] < 0 < ax.get_xlim()[1]:
            ax.axvline(0, color=GREY, linewidth=0.8)
        ax.set(xlabel=name, ylim=(len(cohorts) - 0.4, -0.6))
    panels[0].set_yticks(range(len(cohorts)), map(str, cohorts))
    legend(panels[0], loc="lower left", bbox_to_anchor=(0, 1), ncols=3)
    return panels
