"""The cumulative hazards over the training cohort: their quadrature error, and the Cox model's jumps."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jmstan.components.baselines.cox import Cox
from jmstan.inference.diagnostics import QUADRATURE
from jmstan.inference.entry_sample import EntrySample
from jmstan.inference.options import MOST_NODES
from jmstan.inference.posterior import Posterior
from jmstan.model.hazard import HazardAt
from jmstan.support.arrays import Array, Parameters, by_draws, select_draws, spread
from jmstan.support.quadrature import Nodes

LADDER = (1, 2, 3, 4, 5, 6, 8, 11, 16, 23, 32, 45, MOST_NODES)
CHECK_DRAWS = 32
_CELLS = 500_000


@dataclass(frozen=True)
class Integrals:
    """Each cause's hazard at the nodes that Stan uses."""

    posterior: Posterior
    nodes: int
    guide: Parameters

    @cached_property
    def exposures(self) -> list[HazardAt]:
        cohort, hazards = self.posterior.frozen.from_origin(self.posterior.cohort), self.posterior.frozen.hazards
        return [hazard.over(cohort, hazard.outcomes(cohort).periods, self.nodes, self.guide) for hazard in hazards]

    def jumps(self, parameters: Parameters, effects: Array, rng: np.random.Generator | None) -> dict[str, Array]:
        """Each Cox baseline's jumps given the rest: drawn, or without `rng` their means."""
        result = {}
        for prefix, process in self.posterior.table.processes.items():
            exposure = next(part for part in self.exposures if part.hazard.prefix == prefix)
            hazard, nodes = exposure.hazard, exposure.points
            assert isinstance(hazard.baseline, Cox) and isinstance(nodes, Nodes)
            shape = process.shape + np.bincount(hazard.baseline.jump_of(hazard.outcomes(self.posterior.cohort).events))
            sets, chunks = hazard.baseline.risk_sets(nodes), _chunks(exposure, parameters, effects)
            rate = (
                process.rate + np.hstack([sets.sums(np.exp(exposure.log_hazard(*chunk)[:, 0])) for chunk in chunks]).T
            )
            result[f"{prefix}.increments"] = (shape if rng is None else rng.gamma(shape, size=rate.shape)) / rate
        return result

    def total(self, parameters: Parameters, effects: Array) -> Array:
        """By draw, the log likelihood's terms that use nodes: cumulative hazards, events and chances of entry."""
        total = np.zeros(effects.shape[3])
        for exposure in self.exposures:
            chunks = _chunks(exposure, parameters, effects)
            total -= np.concatenate([exposure.increments(*chunk).sum(axis=(0, 1)) for chunk in chunks])
            at_events, *hidden = exposure.hazard.at_events(self.posterior.cohort, self.nodes, self.guide)
            total += at_events.log_hazard(parameters, effects).sum(axis=(0, 1))
            for part in hidden:
                chunks = _chunks(part, parameters, effects)
                total += np.concatenate([part.event_terms(*chunk).sum(axis=(0, 1)) for chunk in chunks])
        if sample := EntrySample.of(self.posterior.frozen, self.posterior.cohort, self.nodes, self.guide):
            total -= sample.total(parameters)
        return total

    def error(self, parameters: Parameters, effects: Array) -> float:
        """The SD over draws of the log likelihood's error, against twice the nodes.

        By Cauchy-Schwarz no posterior mean is off by more than that many posterior SDs.
        """
        parameters, effects = for_checks(parameters, effects)
        finer = Integrals(self.posterior, 2 * self.nodes + 1, self.guide)
        with np.errstate(all="ignore"):
            parameters |= finer.jumps(parameters, effects, None)
            error = np.std(self.total(parameters, effects) - finer.total(parameters, effects))
        return float(error) if np.isfinite(error) else np.inf


def for_checks(parameters: Parameters, effects: Array) -> tuple[dict[str, Array], Array]:
    """A copy of the few draws that the quadrature check needs."""
    some = spread(effects.shape[3], CHECK_DRAWS)
    return select_draws(parameters, some), effects[..., some].astype(float, copy=False)


def enough_nodes(posterior: Posterior, guide: Parameters, parameters: Parameters, effects: Array, least: int) -> int:
    """The fewest that meet the limit with room to spare."""
    for nodes in (count for count in LADDER[:-1] if count >= least):
        if Integrals(posterior, nodes, guide).error(parameters, effects) <= QUADRATURE / 2:
            return nodes
    return LADDER[-1]


def _chunks(exposure: HazardAt, parameters: Parameters, effects: Array) -> Iterator[tuple[Parameters, Array]]:
    return by_draws(parameters, effects, _CELLS // max(len(exposure.points), 1))
