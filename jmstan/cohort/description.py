"""A cohort in counts: what a fit keeps of its data, and says about it."""

from __future__ import annotations

import numpy as np
import pandas as pd

from jmstan.cohort.cohort import Cohort
from jmstan.formula.design import level_codes
from jmstan.formula.evaluate import evaluate_numbers
from jmstan.maths.frozen import FrozenModel


def count_cohort(frozen: FrozenModel, cohort: Cohort) -> dict[str, int]:
    counts = {"subjects": len(cohort)}
    for hazard in frozen.hazards:
        counts[_events_label(hazard.cause.name)] = int((cohort.follow_up.cause == hazard.number).sum())
    for marker, visits in zip(frozen.model.marker_list, cohort.markers, strict=True):
        data = visits.measurements
        counts[f"{marker.name} values"] = len(data.subject)
        rare = {
            f"{marker.name}: values censored at a limit": int(np.count_nonzero(data.censoring)),
            f"{marker.name}: subjects without a value": len(cohort) - len(np.unique(data.subject)),
        }
        counts |= {name: int(count) for name, count in rare.items() if count}
    return counts | dict(cohort.counts)


def describe_cohort(frozen: FrozenModel, cohort: Cohort) -> pd.Series:
    facts: dict[str, float] = dict(count_cohort(frozen, cohort))
    if not frozen.model.is_binary:
        facts |= {
            "median follow-up": np.median(cohort.follow_up.exit),
            "longest follow-up": cohort.follow_up.exit.max(),
        }
    for marker, visits in zip(frozen.model.marker_list, cohort.markers, strict=True):
        data = visits.measurements
        facts[f"{marker.name}: median visits"] = float(np.median(np.bincount(data.subject, minlength=len(cohort))))
        levels = dict(zip(("smallest", "median", "largest"), np.quantile(data.response, [0, 0.5, 1]), strict=True))
        facts |= {f"{marker.response}: {name}": round(value, 6) for name, value in levels.items()}
    return pd.Series(facts, dtype=object, name="value")


def levels_without_events(frozen: FrozenModel, cohort: Cohort) -> list[str]:
    """A note for each level of a factor or 0/1 covariate in which no event happened."""
    notes, rows = [], cohort.follow_up
    for hazard in frozen.hazards:
        frame, memory = hazard.frame(cohort, rows.subject, rows.stop, rows.start), hazard.design.memory
        events = _events_label(hazard.cause.name)
        for factor in hazard.cause.covariates:
            if levels := memory[f"shape {factor}"].get("levels"):
                codes = level_codes(factor, frame, memory)
            else:
                levels, codes = ["0", "1"], evaluate_numbers(factor, frame, memory)
                if codes.ndim > 1 or not np.isin(codes, (0, 1)).all():
                    continue
            notes += [
                f"{factor} = {level} has no {events}, so its hazard rests on the prior"
                for code, level in enumerate(levels)
                if code not in codes[rows.cause == hazard.number]
            ]
    return notes


def _events_label(cause: str) -> str:
    return "events" if cause == "event" else f"{cause} events"
