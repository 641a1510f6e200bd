"""Breslow's likelihood shrinks the coefficients when event times are rounded coarsely."""

from collections.abc import Iterable

import numpy as np

from jmstan.data.cohort import Cohort
from jmstan.formula.syntax import names_in
from jmstan.model.frozen import FrozenModel
from jmstan.support.arrays import pairs
from jmstan.support.errors import InputError
from jmstan.support.risk_sets import RiskSets

# Of those at risk at an event, the share that has it at the same time. The bias is a few times that share.
LARGEST_SHARE = 0.01
# That share times the root of the number of events, which makes the bias comparable with a posterior SD.
LARGEST_SHIFT = 0.2


def check_ties(frozen: FrozenModel, cohort: Cohort, trust: Iterable[str]) -> None:
    rows = cohort.follow_up
    for hazard in frozen.hazards:
        columns = names_in(hazard.cause.exit)
        if not hazard.baseline.has_jumps or set(columns) & set(trust):
            continue
        stratum = hazard.stratum(cohort, rows.subject, rows.start)
        start, stop = rows.start.astype(np.float32), rows.stop.astype(np.float32)
        times, tied = np.unique(pairs(stratum, stop)[rows.cause == hazard.number], return_counts=True)
        at_risk = RiskSets.of(times, stratum, start, stop).sums(np.ones(len(stop)))
        share = np.average((tied - 1) / np.maximum(at_risk, tied), weights=tied)
        if share > LARGEST_SHARE and share * np.sqrt(tied.sum()) > LARGEST_SHIFT:
            raise InputError(
                f"The {tied.sum():,} events of {hazard.cause.name} are tied at {len(times):,} values of "
                f"{hazard.cause.exit}, and such heavy ties pull a Cox baseline's coefficients towards zero. Give exact "
                f'times, or use baseline="piecewise" with method="nuts". To accept that, pass trust="{columns[-1]}".'
            )
