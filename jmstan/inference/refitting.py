"""Fit again on new data, from an earlier fit."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jmstan.data.sources import Visits
from jmstan.inference.fitting import fit_model
from jmstan.inference.options import FitOptions
from jmstan.inference.result import Result
from jmstan.support.arrays import average_draws

MOVED = 2.0


def refit(
    earlier: Result,
    visits: Visits,
    subjects: Any,
    options: Mapping[str, Any],
    fitter: Callable[..., Result] = fit_model,
) -> Result:
    same_method = options.get("method", earlier.options.method) == earlier.options.method
    inherited = {
        name: value
        for name, value in earlier.options.recorded().items()
        if same_method or name in ("seed", "drop", "check_units", "trust")
    }
    usable = earlier.converged and not earlier.options.prior_only
    known = average_draws({name: earlier.draws.flat[name] for name in earlier.names}) if usable else None
    fit = fitter(earlier.model, visits, subjects, FitOptions(**{**inherited, "prior_only": False, **options}), known)

    before, after = earlier.estimates, fit.estimates
    changes = pd.concat({"after": after["mean"], "before": before["mean"]}, axis=1, sort=False)[["before", "after"]]
    # In SDs of the difference of two independent estimates, which is cautious when the cohorts overlap.
    changes["shift"] = (changes.after - changes.before) / np.hypot(before.sd, after.sd)
    changes["moved"] = changes["shift"].abs() > MOVED
    notes = ["knots, cuts or levels differ from the earlier fit's, so their coefficients do not compare"]
    return replace(fit, changes=changes, notes=(*fit.notes, *notes * (_layout(earlier) != _layout(fit))))


def _layout(fit: Result) -> list[Any]:
    memories = (*fit.frozen.marker_designs, *fit.frozen.event_designs)
    levels = [{name: shape.levels for name, shape in memory.shapes.items()} for memory in memories]
    return [levels, [memory.bases for memory in memories], [each.breaks.tolist() for each in fit.frozen.baselines]]
