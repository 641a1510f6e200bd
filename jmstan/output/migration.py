"""A fit of format 1 has no summary of its training data. This makes one from what it does hold."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from jmstan.data.schema import LABEL, NUMBER, ColumnDescription, Layout, Range, digest
from jmstan.data.training import Spans, Training, VisitPattern
from jmstan.formula.evaluate import Memory, Shape
from jmstan.formula.inverse import invert
from jmstan.formula.syntax import Name
from jmstan.model.description import RARE_LABELS, is_category
from jmstan.model.frozen import FrozenModel
from jmstan.model.hazard import Hazard
from jmstan.spec.model import Specification
from jmstan.support.arrays import Parameters, stack
from jmstan.support.errors import InputError
from jmstan.support.limits import FACTOR_LEVELS

# In a covariate's SDs as the posterior implies them, which is rough: how far it is taken to have reached, and could.
SEEN, POSSIBLE = 5, 10
# A stratum is taken to have been followed past its first and last events for this many of their gaps.
GAPS = 3


def from_format_1(
    model: Specification, state: Mapping[str, Any], posterior: Parameters, counts: Mapping[str, int]
) -> FrozenModel:
    """`posterior` is empty for a fit of the prior alone."""
    causes = [state["causes"][cause.name] for cause in model.causes]
    stored = [*(state["markers"][marker.name] for marker in model.marker_list), *(cause["design"] for cause in causes)]
    labels, memories = {key: x for each in stored for key, x in each.items()}, tuple(map(_memory, stored))
    baselines = (replace(kind, **cause["baseline"]) for kind, cause in zip(model.baselines, causes, strict=True))
    frozen = FrozenModel(model, memories[: -len(causes)], memories[-len(causes) :], tuple(baselines))
    columns = {}
    for name, use in model.uses.items():
        seen = [level for call in use.comparisons for level in labels.get(f"labels {call}", ())]
        if seen or any(memory.shapes.get(str(Name(name)), Shape()).levels for memory in memories):
            is_closed = 0 < len(set(seen)) <= min(FACTOR_LEVELS, counts["subjects"] / 4)
            columns[name] = ColumnDescription(LABEL, known=tuple(sorted(set(map(digest, seen)))) if is_closed else None)
    for hazard in frozen.hazards if posterior else ():
        events = counts["events" if hazard.cause.name == "event" else f"{hazard.cause.name} events"]
        columns |= {
            name: ColumnDescription(NUMBER, range=x) for name, x in _implied_ranges(hazard, posterior, events).items()
        }
    patterns = []
    for trajectory, ends in zip(frozen.trajectories, state["ranges"], strict=True):
        marker, is_continuous = trajectory.marker, trajectory.family.is_additive
        patterns.append(VisitPattern(tuple(ends if is_continuous else np.log(np.add(ends, 0.5)).tolist())))
        with suppress(InputError):  # a condition has no way back to its column
            recorded = np.sort(invert(marker.response, np.linspace(ends[0], ends[1], 11), {}))
            limits = Range.of(recorded, counts["subjects"], model.uses[marker.name].logged)
            # The tenths are not known, so the outer quarters of the range stand in. Nor are values past a limit.
            limits = replace(limits, usual=tuple(np.quantile(recorded, [0.25, 0.75]).tolist()))
            columns[marker.name] = ColumnDescription(NUMBER, range=None if marker.censored else limits)
    first_events = frozen.jumps[0] if len(frozen.jumps) else state["follow_up"] / 200
    training = Training(
        Layout(columns, tuple(state["changing"]), widened=False),
        tuple(patterns),
        tuple(_at_risk(hazard, state["follow_up"]) for hazard in frozen.hazards),
        ((),) * len(frozen.hazards),
        float(first_events),
        state["fingerprint"],
        None,
    )
    return replace(frozen, summary=training)


def _memory(stored: Mapping[str, Any]) -> Memory:
    shapes, bases = ({key[6:]: x for key, x in stored.items() if key.startswith(kind)} for kind in ("shape ", "basis "))
    return msgspec.convert({"shapes": shapes, "bases": bases}, Memory)


def without_notes(counts: Mapping[str, int]) -> dict[str, int]:
    """Format 1 counted every text of a status, and so may hold notes on patients. Those are pooled, as they are now."""
    pooled: Counter[str] = Counter()
    for name, count in counts.items():
        match = re.fullmatch(r"(censored with .+?) (['\"].*['\"])", name)
        pooled[f"{match[1]} {RARE_LABELS}" if match and not is_category(match[2][1:-1], count) else name] += count
    return dict(pooled)


def _implied_ranges(hazard: Hazard, posterior: Parameters, events: int) -> dict[str, Range]:
    """The baseline's level trades off against a coefficient at its covariate's mean, and as sharply as that varies."""
    levels = hazard.baseline_names[0]
    level, others = stack(posterior, levels[:1])[0], stack(posterior, [*hazard.coefficients, *levels[1:]])
    if len(level) < 20 * len(others):
        return {}
    coefficients = others[: len(hazard.coefficients)]
    means = -np.linalg.lstsq((coefficients - coefficients.mean(axis=1, keepdims=True)).T, level - level.mean())[0]
    ranges = {}
    for column, mean, draws in zip(hazard.design.columns[1:], means.tolist(), coefficients, strict=True):
        factor = column[0].factor
        is_plain = isinstance(factor, Name) and column[0].name == factor.text and factor in hazard.design.factors
        if is_plain and sum(factor in term for term in hazard.cause.terms) == len(column) == 1 and draws.std():
            spread = max(1 / float(draws.std() * np.sqrt(events)), 0.5 * (-1 < mean < 2))
            seen, possible, usual = ((mean - k * spread, mean + k * spread) for k in (SEEN, POSSIBLE, 1.3))
            ranges[column[0].name] = Range(seen, possible, usual, mean)
    return ranges


def _at_risk(hazard: Hazard, follow_up: float) -> tuple[Spans, ...]:
    if not hazard.baseline.has_jumps:
        return (((0.0, follow_up),),) * len(hazard.strata)
    spans: list[Spans] = []
    for stratum in range(len(hazard.strata)):
        times = hazard.baseline.jumps.imag[hazard.baseline.jumps.real == stratum]
        if not len(times):
            spans.append(())
            continue
        gaps = np.diff(times) if len(times) > 1 else times
        start = max(times[0] - GAPS * gaps[:5].mean(), 0) if hazard.cause.entry else 0
        stop = min(times[-1] + GAPS * gaps[-5:].mean(), follow_up) if hazard.cause.strata else follow_up
        spans.append(((float(start), float(stop)),))
    # Somebody was followed to the end, most likely in the stratum with the last event.
    last = max(range(len(spans)), key=lambda k: spans[k][0][1] if spans[k] else 0)
    spans[last] = ((spans[last][0][0], follow_up),)
    return tuple(spans)
