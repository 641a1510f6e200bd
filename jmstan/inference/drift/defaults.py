"""A drift's parameters with their default priors. Times are in units of the mean follow-up."""

import numpy as np

from jmstan.components.parameter import Parameter, half_t, positive
from jmstan.components.priors import Prior
from jmstan.data.cohort import Cohort
from jmstan.model.frozen import FrozenModel

# Errors last less than this share of the mean follow-up, and a drift's memory lasts longer.
DIVIDE = 1 / 30
SHORTEST, USUAL_TRANSIENT = DIVIDE / 300, DIVIDE / 10
MOST_SHARE = 0.99  # some independent noise keeps two visits at one time from being the same measurement


def with_drift_parameters(frozen: FrozenModel, cohort: Cohort, rows: list[Parameter]) -> list[Parameter]:
    """Each drift's rows follow its marker's."""
    span = cohort.follow_up.mean_length

    def reach(name: str, usual: float, lower: float, upper: float) -> Parameter:
        prior = Prior("lognormal", (float(np.log(usual * span)), 1.0))
        return Parameter(name, "range", usual * span, 4.0, prior, lower * span, upper * span)

    for trajectory, visits in zip(frozen.trajectories, cohort.markers, strict=True):
        if not (drift := trajectory.drift):
            continue
        unit = float(trajectory.family.linked(visits.measurements).std() / np.sqrt(span))
        result = [positive(drift.name, "drift", unit / 2, half_t(2.5 * unit))]
        if drift.fixed_range is None:
            result.append(reach(drift.range_name, 1.0, DIVIDE, np.inf))
        if transient := drift.transient:
            share = Prior("uniform", (0.0, MOST_SHARE))
            result.append(Parameter(transient.share_name, "share", 0.5, 4.0, share, 0.0, MOST_SHARE))
            result.append(reach(transient.range_name, USUAL_TRANSIENT, SHORTEST, DIVIDE))
        own = {*trajectory.coefficients, *trajectory.family.stan_parameters}
        place = max((k + 1 for k, row in enumerate(rows) if row.name in own), default=0)
        rows = rows[:place] + result + rows[place:]
    return rows
