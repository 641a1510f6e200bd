"""A cohort in counts: what a fit keeps of its data, and says about it."""

from collections import Counter

import numpy as np
import pandas as pd

from jmstan.data.cohort import Cohort
from jmstan.formula.frame import label
from jmstan.model.frozen import FrozenModel

# A status that fewer subjects share, or that is longer, may be a note on a patient, which a fit must not keep.
FEWEST_SHARING = 5
LONGEST_LABEL = 30
MOST_LABELS = 20
RARE_LABELS = "in rarer labels"


def count_cohort(frozen: FrozenModel, cohort: Cohort, is_kept: bool = True) -> dict[str, int]:
    """`is_kept` is whether the counts go into files."""
    counts = {"subjects": len(cohort)}
    for hazard in frozen.hazards:
        counts[_events_label(hazard.cause.name)] = int((cohort.follow_up.cause == hazard.number).sum())
    counts |= _count_statuses(frozen, cohort, is_kept)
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
    facts: dict[str, float] = dict(count_cohort(frozen, cohort, is_kept=False))
    if not frozen.model.is_binary:
        rows = cohort.follow_up
        at_risk = np.bincount(rows.subject, rows.stop - rows.start)
        facts |= {"median follow-up": float(np.median(at_risk)), "longest follow-up": at_risk.max()}
    for marker, visits in zip(frozen.model.marker_list, cohort.markers, strict=True):
        data = visits.measurements
        facts[f"{marker.name}: median visits"] = float(np.median(np.bincount(data.subject, minlength=len(cohort))))
        levels = dict(zip(("smallest", "median", "largest"), np.quantile(data.response, [0, 0.5, 1]), strict=True))
        facts |= {f"{marker.response}: {name}": round(value, 6) for name, value in levels.items()}
    return pd.Series(facts, dtype=object, name="value")


def levels_without_events(frozen: FrozenModel) -> list[str]:
    return [
        f"{factor} = {level} has no {_events_label(cause.name)}, so its hazard rests on the prior"
        for cause, levels in zip(frozen.model.causes, frozen.training.eventless, strict=True)
        for factor, level in levels
    ]


def is_category(text: str, subjects: int) -> bool:
    return subjects >= FEWEST_SHARING and len(text) <= LONGEST_LABEL


def _count_statuses(frozen: FrozenModel, cohort: Cohort, is_kept: bool) -> dict[str, int]:
    outcomes = ["censored", *(_events_label(cause.name) for cause in frozen.model.causes)]
    counts: Counter[str] = Counter()
    for rank, each in enumerate(sorted(cohort.statuses, key=lambda each: -each.subjects)):
        is_named = each.value in map(label, frozen.model.uses[each.column].constants)
        is_shown = is_named or (rank < MOST_LABELS and (is_category(each.value, each.subjects) or not is_kept))
        shown = repr(each.value) if is_shown else RARE_LABELS
        counts[f"{outcomes[each.cause]} with {each.column} {shown}"] += each.subjects
    return dict(counts)


def _events_label(cause: str) -> str:
    return "events" if cause == "event" else f"{cause} events"
