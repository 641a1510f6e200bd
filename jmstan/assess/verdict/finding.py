"""One comparison of the data with what the model expects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats

from jmstan.support.arrays import Array


class Departure(NamedTuple):
    """How far a statistic lies from the model's, and the chance of that under the model."""

    size: float
    p_value: float
    matters: bool  # is it large enough, whatever the cohort's size?

    @classmethod
    def of(
        cls, subject: Array, excess: Array, negligible: float, either_side: bool = False, least_sd: float = 0
    ) -> Departure:
        """From each row's posterior mean of a statistic, less its mean in replicates.

        Under the model a subject's total has a mean of zero, also when dropout depends on the effects, and the totals
        are independent. That the parameters were fitted to them only makes the test cautious.
        """
        totals, size = np.bincount(subject, excess), float(excess.mean())
        z = totals.sum() / max(np.linalg.norm(totals), least_sd, np.finfo(float).tiny)
        if either_side:
            return cls(size, 2 * stats.norm.sf(abs(z)), abs(size) > negligible)
        return cls(size, stats.norm.sf(z), size > negligible)


@dataclass(frozen=True)
class Finding:
    """About one marker or cause. `fine` is what to say if it passes, and `fault` if not."""

    p_value: float
    fine: str
    fault: str
    remedy: str


def strongest(departures: Sequence[Departure]) -> tuple[int, float]:
    """The place of the least likely of those that matter, and its p-value with Bonferroni's allowance."""
    place = min(range(len(departures)), key=lambda k: (not departures[k].matters, departures[k].p_value))
    return place, min(departures[place].p_value * len(departures), 1) if departures[place].matters else 1.0


def rounded(number: float, digits: int = 3) -> str:
    """Without an exponent, as times may be in days."""
    return np.format_float_positional(number, digits, fractional=False, trim="-")
