"""What a fit learns of its associations from the rough fit of the markers: their usual values, and any knots."""

from dataclasses import replace

import numpy as np

from jmstan.data.cohort import Cohort
from jmstan.inference.pilot import Pilot
from jmstan.model.frozen import FrozenModel
from jmstan.support.errors import InputError

USUAL = (0.025, 0.5, 0.975)


def with_association_ranges(frozen: FrozenModel, cohort: Cohort, pilot: Pilot) -> FrozenModel:
    """From their values in the middle and at the end of each period at risk. What it knows already is kept."""
    rows, ranges, memories = cohort.follow_up, {}, []
    times = np.column_stack([(rows.start + rows.stop) / 2, rows.stop]).ravel()
    for hazard in frozen.smooth.hazards:
        points, memory, bases = hazard.points(cohort, rows.subject.repeat(2), times), hazard.design.memory, {}
        for atom in hazard.association_atoms:
            values = hazard.signal(atom, cohort, points, 4).linearise(pilot.parameters, pilot.effects)[0]
            low, median, high = np.quantile(values, USUAL).tolist()
            ranges[hazard.association_name(atom)] = low, median, high
            if (function := hazard.cause.functions.get(atom.factor)) and function.state(memory) is None:
                try:
                    bases[str(function.term)] = function.learn(values)
                except InputError as error:
                    seen = f"{function.argument} runs from about {values.min():.3g} to {values.max():.3g}"
                    raise InputError(f"In {function.term}, where {seen}: {error}") from None
        memories.append(replace(memory, bases=memory.bases | bases))
    summary = replace(frozen.training, associations=ranges | dict(frozen.training.associations))
    return replace(frozen, event_designs=tuple(memories), summary=summary)
