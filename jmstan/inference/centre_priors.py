"""The centres' effects as the sampler moves them, and the prior of their SD."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jmstan.components.parameter import Parameter, half_t, positive
from jmstan.formula.design import Design
from jmstan.model.centres import Centres
from jmstan.support.arrays import Array

USUAL = 0.25  # the SD between centres at the start, in units of the formula's left side


def with_centres(
    label: str, design: Design, rows: Sequence[Parameter], information: Array, unit: float
) -> list[Parameter]:
    """`rows` are the design's coefficients, and `information` is roughly the likelihood's precision for each.

    Centred, the effects are their principal contrasts, which have the same prior. Each is scaled by what the data say
    of it, so that neither small centres nor large ones make a funnel. Of their mean the data say nothing.
    """
    result = list(rows)
    for centres, places in zip(Centres.of(label, design), design.centres.values(), strict=True):
        known = information[places[:-1]]
        absorbed = np.outer(known, known) / known.sum() if () in design.terms else 0
        sizes, axes = np.linalg.eigh(np.diag(known) - absorbed)
        contrasts = [dict(zip(centres.names, axis.tolist(), strict=False)) for axis in axes.T]
        for place, centring, size in zip(places, [*contrasts, {}], [*np.maximum(sizes, 0).tolist(), 0.0], strict=True):
            changes = {"centring": centring, "shrunk_by": centres.sd_name, "information": size, "unit": USUAL * unit}
            result[place] = replace(rows[place], role="centre", start=0.0, **changes)
    scales = [positive(each.sd_name, "centre sd", USUAL * unit, half_t(unit)) for each in Centres.of(label, design)]
    ordinary = int(design.is_ordinary.sum())
    return [*result[:ordinary], *scales, *result[ordinary:]]
