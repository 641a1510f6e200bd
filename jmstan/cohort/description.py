"""A cohort in counts: what a fit keeps of its data, and says about it."""

from __future__ import annotations

import numpy as np

from jmstan.cohort.cohort import Cohort
from jmstan.formula.design import level_codes
from jmstan.formula.evaluate import evaluate_numbers
from jmstan.maths.frozen import FrozenModel


def count_cohort(frozen: FrozenModel, cohort: Cohort) -> dict[str, int]:
    counts = {"subjects": len(cohort)}
    for hazard in frozen.hazards:
        name = "events" if hazard.cause.name == "event" else f"{hazard.cause.name} events"
        counts[name] = int((cohort.follow_up.cause == hazard.number).sum())
    for marker, visits in zip(frozen.model.marker_list, cohort.markers, strict=True):
        data = visits.measurements
        counts[f"{marker.name} values"] = len(data.subject)
        rare = {
            f"{marker.name}: values censored at a limit": np.count_nonzero(data.censoring),
            f"{marker.name}: subjects without a value": len(cohort) - len(np.unique(data.subject)),
        }
        counts |= {name: int(count) for name, count in rare.items() if count}
    return counts | dict(cohort.counts)


def levels_without_events(frozen: FrozenModel, cohort: Cohort) -> list[str]:
    """A note for each level of a factor or 0/1 covariate in which no event happened."""
    notes, rows = [], cohort.follow_up
    for hazard in frozen.hazards:
        frame, memory = hazard.frame(cohort, rows.subject, rows.stop, rows.start), hazard.design.memory
        for factor in hazard.cause.covariates:
            if levels := memory[f"shape {factor}"].get("levels"):
                codes = level_codes(factor, frame, memory)
            else:
                levels, codes = ["0", "1"], evaluate_numbers(factor, frame, memory)
                if codes.ndim > 1 or not np.isin(codes, (0, 1)).all():
                    continue
            notes += [
                f"{factor} = {level} has no {hazard.cause.name.replace('event', 'events')}, so its hazard rests on the prior"
                for code, level in enumerate(levels)
                if code not in codes[rows.cause == hazard.number]
            ]
    return notes
