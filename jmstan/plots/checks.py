"""Plots that check a fit against its training data."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter, StrMethodFormatter
from scipy import stats

from jmstan.assess.checks.baseline import baseline_table
from jmstan.assess.checks.errors import variogram_table
from jmstan.assess.checks.predictive import check_markers, check_survival, grouped, survival_curve
from jmstan.assess.checks.residuals import residuals
from jmstan.assess.checks.subjects import subject_outliers, visit_outliers
from jmstan.assess.validation.product_limit import incidence
from jmstan.data.groups import BySubject
from jmstan.formula.frame import label as as_text
from jmstan.inference.result import Result
from jmstan.plots.style import GREY, Fits, band, colour, grid, legend, named, one_axes, styled, wrapped
from jmstan.support.arrays import Array, average_draws
from jmstan.support.errors import check_names

PERCENTILES = {"q95": "95th percentile", "q50": "Median", "q5": "5th percentile"}


@styled
def qq(fit: Result, kind: str = "marginal", *, axes: Any = None) -> Array:
    """Standardised "marginal" residuals against normal quantiles, or "subject" residuals against the errors' own."""
    check_names("kind of residual", [kind], ("marginal", "subject"))
    table, guide = residuals(fit, kind), average_draws(fit.draws.flat)
    panels = wrapped(axes, len(fit.frozen.trajectories), 3, (3.8, 3.4))
    for ax, trajectory in zip(panels, fit.frozen.trajectories, strict=True):
        values = np.sort(table.standardised[table.marker == trajectory.marker.name].dropna())
        df = trajectory.family.df(guide) if kind == "subject" else None
        distribution, name = (stats.norm, "Normal") if df is None else (stats.t(df[0]), f"t({df[0]:.1f})")
        ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
        expected = distribution.ppf((np.arange(len(values)) + 0.5) / len(values))
        ax.plot(expected, values, ".", markersize=3, rasterized=True)
        ax.set(xlabel=f"{name} quantile", ylabel=f"Standardised {kind} residual", title=str(trajectory.marker.response))
    return panels


@styled
def cox_snell(fit: Result, *, ax: Axes | None = None) -> Axes:
    """The Kaplan-Meier curve of the Cox-Snell residuals, which a good fit puts on the unit exponential."""
    ax, table = one_axes(ax), residuals(fit, "cox-snell")
    at = np.linspace(0, table.residual.quantile(0.995), 300)
    for cause, rows in _by(table, "cause"):
        curve = 1 - incidence(rows.residual.to_numpy(), rows.event.to_numpy(), 1, at, np.full(len(rows), -1))
        ax.step(at, np.where(at <= rows.residual.max(), curve, np.nan), where="post", label=cause or "Kaplan-Meier")
    ax.plot(at, np.exp(-at), color="black", linestyle="--", linewidth=1, label="Unit exponential")
    ax.set(xlabel="Cox-Snell residual", ylabel="Share above", ylim=(-0.02, 1.02))
    legend(ax)
    return ax


@styled
def marker_check(fit: Result, *, axes: Any = None) -> Array:
    """Observed quantiles by period (points) against 95% bands of replicated ones; without additive errors, the mean."""
    table, panels = check_markers(fit), wrapped(axes, len(fit.frozen.trajectories), 3, (4.4, 3.4))
    for ax, trajectory in zip(panels, fit.frozen.trajectories, strict=True):
        own = table[table.marker == trajectory.marker.name]
        shown = PERCENTILES if trajectory.family.is_additive else {"mean": "Mean"}
        for number, (statistic, label) in enumerate(shown.items()):
            rows = own[own.statistic == statistic]
            band(ax, rows.time, rows.replicated, rows.lower, rows.upper, colour(number), label)
            points = "Observed" if number == len(shown) - 1 else None
            ax.plot(rows.time, rows.observed, "o", color="black", markersize=3.5, label=points)
        ax.set(xlabel=fit.model.time, ylabel=str(trajectory.marker.response))
        ax.margins(y=0.2)
        legend(ax, ncols=2, loc="upper right", fontsize="x-small")
    return panels


@styled
def variogram(fit: Result, *, axes: Any = None) -> Array:
    """How far a subject's residuals differ, by the time between them. Points below the band show serial correlation."""
    table, panels = variogram_table(fit), wrapped(axes, len(fit.frozen.trajectories), 3, (4.4, 3.4))
    for ax, marker in zip(panels, fit.model.marker_list, strict=True):
        rows = table[table.marker == marker.name]
        band(ax, rows.lag, rows.replicated, rows.lower, rows.upper, colour(0), "Replicated")
        ax.plot(rows.lag, rows.observed, "o-", color="black", linewidth=1, markersize=3.5, label="Observed")
        ax.set(xlabel=f"Gap in {fit.model.time}", ylabel="Semivariance / variance", title=str(marker.response))
        ax.set_ylim(0, 1.05 * ax.get_ylim()[1])
        if rows.lag.max() > 30 * rows.lag.min() > 0:
            ax.set_xscale("log")
            ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        legend(ax, loc="lower right")
    return panels


@styled
def survival_check(fit: Result, *, by: BySubject | None = None, ax: Any = None) -> Any:
    """The Kaplan-Meier curve against the 95% band of replicated cohorts, or each cause's cumulative incidence.

    by: a column of the model, or a Series by id. Each group has a panel, and `ax` is then an array of axes.
    """
    groups, table = grouped(fit, by), check_survival(fit, by)
    panels = [one_axes(ax)] if by is None else wrapped(ax, len(groups), 3, (3.8, 3.2), sharex=True, sharey=True)
    competing = len(fit.model.causes) > 1
    seen = "Observed" + ", with times drawn within the intervals" * fit.training().follow_up.has_intervals

    def shown(survival: Any) -> Any:
        return 1 - survival if competing else survival

    for panel, (group, cohort) in zip(panels, groups.items(), strict=True):
        for number, (cause, rows) in enumerate(_by(table if by is None else table[table.group == group], "cause")):
            shade, of = colour(number), f": {cause}" * competing
            middle, lower, upper = (shown(rows[column]) for column in ("replicated", "lower", "upper"))
            band(panel, rows.time, middle, lower, upper, shade, f"Replicated{of}", linestyle="--", linewidth=1)
            at = np.linspace(rows.time.min(), rows.time.max(), 400)
            observed = shown(survival_curve(cohort.follow_up, number + 1, at))
            panel.step(at, observed, where="post", color=shade if competing else "black", label=f"{seen}{of}")
        panel.set(xlabel=fit.model.clock, ylabel="Cumulative incidence" if competing else "Survival")
        panel.set_ylim(0, max(1.1 * (1 - table[["lower", "observed"]].min().min()), 0.01) if competing else 1.02)
        panel.set_title("" if by is None else f"{as_text(group)} ({len(cohort):,} subjects)")
    legend(panels[0], loc="upper left" if competing else "lower left")
    return panels[0] if by is None else panels


@styled
def baseline(fits: Fits, *, cumulative: bool = True, typical: bool = True, ax: Axes | None = None) -> Axes:
    """The baseline hazard's integral, or the hazard itself, with 95% bands, where anybody was at risk.

    typical: of a typical subject, as in `Fit.baseline_hazard`; or else with every term at zero.
    """
    ax, column, number = one_axes(ax), "cumulative" if cumulative else "hazard", 0
    for name, fit in named(fits).items():
        table = baseline_table(fit, typical=typical)
        table.loc[table.flag != "", table.filter(like=column).columns] = np.nan
        for cause, of_cause in _by(table, "cause"):
            for stratum, rows in _by(of_cause, "stratum"):
                label = ", ".join(filter(None, [name, cause, stratum])) or None
                lower, upper = rows[f"{column}_lower"], rows[f"{column}_upper"]
                band(ax, rows.time, rows[column], lower, upper, colour(number), label)
                number += 1
    ax.set_xlabel(fit.model.clock)
    whose = "of a typical subject" if typical else "with every term at zero"
    ax.set_ylabel(f"{'Cumulative hazard' if cumulative else 'Hazard'} {whose}")
    legend(ax)
    return ax


@styled
def outliers(fit: Result, *, labelled: int = 4, axes: Any = None) -> Array:
    """The outlier scores of subjects and of visits, with the largest labelled by id. Under Gaussians all are 1."""
    panels = grid(axes, 1, 2, (4.2, 3.3))[0]
    subjects, visits = subject_outliers(fit), visit_outliers(fit)
    for ax, table, x, label in [
        (panels[0], subjects, "distance", "Length of standardised effects"),
        (panels[1], visits, "time", fit.model.time),
    ]:
        for name, rows in _by(table, "marker"):
            marker = name if len(fit.model.marker_list) > 1 else None
            ax.plot(rows[x], rows.score, ".", markersize=4, alpha=0.6, label=marker, rasterized=True)
        for row in table[table.score > 1].nlargest(labelled, "score").itertuples():
            place = (getattr(row, x), row.score)
            ax.annotate(str(row.id), place, (3, 2), textcoords="offset points", fontsize="x-small")
        ax.axhline(1, color=GREY, linewidth=0.8)
        ax.set(xlabel=label, ylabel="Expected mixing weight", title="Subjects" if table is subjects else "Visits")
        if table.score.max() > 10:
            ax.set_yscale("log")
            ax.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
            ax.yaxis.set_minor_formatter(NullFormatter())
        legend(ax)
    return panels


def _by(table: pd.DataFrame, column: str) -> list[tuple[str, pd.DataFrame]]:
    return list(table.groupby(column, sort=False)) if column in table else [("", table)]
