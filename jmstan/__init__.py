"""Bayesian joint models of repeated measurements and event times.

Names are imported when first used, so that `jmstan --help` does not wait for NumPy.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jmstan import datasets, plots
    from jmstan.baselines import Cox, Piecewise, Spline, Weibull
    from jmstan.batches.folder import read_batch
    from jmstan.batches.running import batch
    from jmstan.checks.loo import Loo, compare
    from jmstan.errors import ConvergenceError, EngineError, InputError
    from jmstan.files.reading import read_table
    from jmstan.fit import Fit
    from jmstan.inference.options import FitOptions
    from jmstan.model import JointModel
    from jmstan.saving import load
    from jmstan.simulation import simulate
    from jmstan.spec.markers import Curve, Marker
    from jmstan.validation.accuracy import Accuracy, accuracy
    from jmstan.validation.cross_validation import cross_validate
    from jmstan.validation.evaluation import Evaluation

__all__ = [
    "Accuracy",
    "ConvergenceError",
    "Cox",
    "Curve",
    "EngineError",
    "Evaluation",
    "Fit",
    "FitOptions",
    "InputError",
    "JointModel",
    "Loo",
    "Marker",
    "Piecewise",
    "Spline",
    "Weibull",
    "accuracy",
    "batch",
    "compare",
    "cross_validate",
    "datasets",
    "load",
    "plots",
    "read_batch",
    "read_table",
    "simulate",
]

_MODULES = ("datasets", "plots")
_HOMES = {
    "baselines": ("Cox", "Piecewise", "Spline", "Weibull"),
    "checks.loo": ("Loo", "compare"),
    "validation.accuracy": ("Accuracy", "accuracy"),
    "validation.cross_validation": ("cross_validate",),
    "validation.evaluation": ("Evaluation",),
    "batches.folder": ("read_batch",),
    "batches.running": ("batch",),
    "files.reading": ("read_table",),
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
