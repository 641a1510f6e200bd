"""Plots. Each returns matplotlib axes, and draws into `ax` or `axes` if given."""

from jmstan.plots.association import association
from jmstan.plots.checks import baseline, cox_snell, marker_check, outliers, qq, survival_check, variogram
from jmstan.plots.patients import patient, trajectories
from jmstan.plots.posterior import densities, effects, forest, trace
from jmstan.plots.reporting import hazard_ratios, standardised
from jmstan.plots.validation import accuracy, calibration, decision_curve, risk_distribution, roc, subgroups

__all__ = [
    "accuracy",
    "association",
    "baseline",
    "calibration",
    "cox_snell",
    "decision_curve",
    "densities",
    "effects",
    "forest",
    "hazard_ratios",
    "marker_check",
    "outliers",
    "patient",
    "qq",
    "risk_distribution",
    "roc",
    "standardised",
    "subgroups",
    "survival_check",
    "trace",
    "trajectories",
    "variogram",
]
