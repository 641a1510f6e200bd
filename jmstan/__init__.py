"""Bayesian joint models of repeated measurements and event times.

Names are imported when first used, so that `jmstan --help` does not wait for NumPy.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jmstan import datasets, plots
    from jmstan.checks.loo import Loo, compare
    from jmstan.validation.accuracy import Accuracy, accuracy
    from jmstan.validation.cross_validation import cross_validate
    from jmstan.validation.evaluation import Evaluation
    from jmstan.baselines import Cox, Piecewise, Spline, Weibull
    from jmstan.errors import ConvergenceError, EngineError, InputError
    from jmstan.fit import Fit
    from jmstan.inference.options import FitOptions
    from jmstan.model import JointModel
    from jmstan.saving import load
    from jmstan.simulation import simulate
    from jmstan.spec.markers import Curve, Marker

__all__ = [
    "ConvergenceError",
    "Cox",
    "Curve",
    "EngineError",
    "Fit",
    "FitOptions",
    "InputError",
    "JointModel",
    "Marker",
    "Piecewise",
    "Spline",
    "Weibull",
    "datasets", "plots", "Loo", "compare", "Accuracy", "accuracy", "cross_validate", "Evaluation",
    "load",
    "simulate",
]

_MODULES = ("datasets", "plots")
_HOMES = {
    "baselines": ("Cox", "Piecewise", "Spline", "Weibull"),
    "checks.loo": ("Loo", "compare"),
    "validation.accuracy": ("Accuracy", "accuracy"),
    "validation.cross_validation": ("cross_validate",),
    "validation.evaluation": ("Evaluation",),
    "errors": ("ConvergenceError", "EngineError", "InputError"),
    "fit": ("Fit",),
    "inference.options": ("FitOptions",),
    "model": ("JointModel",),
    "saving": ("load",),
    "simulation": ("simulate",),
    "spec.markers": ("Curve", "Marker"),
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"jmstan.{name}")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("jmstan")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"jmstan.{home}"), name)
    raise AttributeError(f"jmstan has no {name!r}. It has: {', '.join(__all__)}.")


def __dir__() -> list[str]:
    return __all__
