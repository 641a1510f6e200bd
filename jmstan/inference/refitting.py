"""Fit again on new data, from an earlier fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jmstan.arrays import average_draws
from jmstan.cohort.sources import Source, Visits
from jmstan.fit import Fit
from jmstan.inference.fitting import fit_model
from jmstan.inference.options import FitOptions

MOVED = 2.0


def refit(earlier: Fit, visits: Visits, subjects: Source | None, options: Mapping[str, Any]) -> Fit:
    same_method = options.get("method", earlier.settings["method"]) == earlier.settings["method"]
    inherited = {
        name: value
        for name, value in earlier.settings.items()
        if same_method or name in ("seed", "drop", "check_units", "trust")
    }
    usable = earlier.converged and not earlier.settings["prior_only"]
    known = average_draws({name: earlier.draws.flat[name] for name in earlier.names}) if usable else None
    fit = fit_model(earlier.model, visits, subjects, FitOptions(**{**inherited, "prior_only": False, **options}), known)

    before, after = earlier.summary(), fit.summary()
    changes = pd.concat({"after": after["mean"], "before": before["mean"]}, axis=1, sort=False)[["before", "after"]]
    # In SDs of the difference of two independent estimates, which is cautious when the cohorts overlap.
    changes["shift"] = (changes.after - changes.before) / np.hypot(before.sd, after.sd)
    changes["moved"] = changes["shift"].abs() > MOVED
    notes = ["knots, cuts or levels differ from the earlier fit's, so their coefficients do not compare"]
    return replace(fit, changes=changes, notes=(*fit.notes, *notes * (_layout(earlier) != _layout(fit))))


def _layout(fit: Fit) -> list[Any]:
    designs = [*fit.frozen.state["markers"].values(), *(hazard.design.memory for hazard in fit.frozen.hazards)]
    bases = [{key: value for key, value in memory.items() if key.startswith("basis")} for memory in designs]
    levels = [{key: value.get("levels") for key, value in memory.items()} for memory in designs]
    return [bases, levels, [hazard.baseline.breaks.tolist() for hazard in fit.frozen.hazards]]
