"""The Cox model as a counting process: a jump at each event time, under a gamma-process prior.

Summing over every subject at every event time would take subjects x times. Instead, on each span of a subject's
follow-up the relative hazard is the polynomial through a few nodes inside that span. A risk set's sum is then
a polynomial whose coefficients are cumulative sums over the spans.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from jmstan.components.baselines.base import Baseline, Grid, Outcomes
from jmstan.components.parameter import Parameter
from jmstan.support.arrays import Array, Parameters, pairs, ranges
from jmstan.support.errors import InputError, lists_arguments
from jmstan.support.quadrature import Intervals, Nodes, Points, unit_rule

MOST_SPAN_NODES = 5  # more nodes than this cut follow-up into more spans
MOST_CANCELLATION = 1e5  # a short span's degree is lowered, or its coefficients would swamp the sums


@dataclass(frozen=True)
class SpanNodes(Nodes):
    """A run of nodes for each span, which holds the jumps `first` to `last` (exclusive)."""

    first: Array
    last: Array
    polynomial: Array  # (nodes, powers): the node's share of the interpolation, in powers of scaled time


@dataclass(frozen=True)
class RiskSets:
    """Entries that add a span where it ends and take it away where it begins, from the last jump to the first."""

    nodes: Array  # (entries, nodes of a span)
    polynomials: Array  # (entries, nodes of a span, powers), with the entry's sign
    upto: Array  # by jump: how many entries lie after it
    powers: Array  # (jumps, powers)

    def sums(self, hazard: Array) -> Array:
        """(jumps, draws) from the (nodes, draws) relative hazards."""
        running = np.cumsum(self.polynomials.mT @ hazard[self.nodes], axis=0)
        return np.einsum("kp,kpd->kd", self.powers, running[self.upto - 1])


@lists_arguments
@dataclass(frozen=True)
class Cox(Baseline):
    """An unspecified baseline. A fit puts its jumps at the event times; give `times` only to simulate."""

    times: Sequence[float] | None = None
    strata: Sequence[int] | None = None

    kind = "cox"
    usual_nodes, has_jumps = 4, True

    def __post_init__(self) -> None:
        if self.times is not None:
            object.__setattr__(self, "times", tuple(map(float, self.times)))
            object.__setattr__(self, "strata", tuple(map(int, self.strata or [0] * len(self.times))))
            if not len(self.jumps) or (self.jumps.imag <= 0).any() or (self.jumps[1:] <= self.jumps[:-1]).any():
                raise InputError("times must be positive and increasing within each stratum.")

    def placed(self, outcomes: Outcomes) -> Self:
        jumps = np.unique(pairs(outcomes.events.stratum, outcomes.events.time))
        return replace(self, times=jumps.imag.tolist(), strata=jumps.real.tolist())

    @property
    def is_placed(self) -> bool:
        return self.times is not None

    @cached_property
    def jumps(self) -> Array:
        return pairs(np.array(self.strata), np.array(self.times))

    def describe(self) -> str:
        return "h0 is unspecified (Cox): a gamma-process jump at each event time"

    def rows(self) -> list[tuple[str, ...]]:
        return [("log_offset",)]

    def basis(self, time: Array) -> Array:
        return np.ones((len(time), 1))

    def parameters(
        self, prefix: str, names: Sequence[Sequence[str]], outcomes: Outcomes, centre: Mapping[str, float]
    ) -> list[Parameter]:
        # The jumps are those of a typical subject; this offset converts them to covariates of zero.
        return [Parameter(name, "offset", 0.0, centring={name: 1.0, **centre}, fixed=True) for (name,) in names]

    def nodes(self, intervals: Intervals, stratum: Array, grid: Grid) -> SpanNodes:
        times, count = self.jumps.imag, grid.count if grid.varies else 1
        width = min(count, MOST_SPAN_NODES)
        first = np.searchsorted(self.jumps, pairs(stratum, intervals.start), side="right")
        last = np.searchsorted(self.jumps, pairs(stratum, intervals.stop), side="right")
        cuts = np.linspace(0, times.max(), count - width + 2)[1:-1]
        edges = np.flatnonzero(np.r_[True, np.diff(pairs(self.jumps.real, np.searchsorted(cuts, times))) != 0, True])
        low = np.searchsorted(edges, first, side="right") - 1
        piece, row = ranges(low, np.where(last > first, np.searchsorted(edges, last), low))
        first, last = np.maximum(first[row], edges[piece]), np.minimum(last[row], edges[piece + 1])
        start, length = times[first], times[last - 1] - times[first]
        fraction, row = unit_rule(width)[0], np.repeat(row, width)
        time = (start[:, None] + length[:, None] * fraction).ravel()
        polynomials = _interpolation(start / times.max(), length / times.max(), fraction)
        as_of, jumps = (intervals.start + intervals.stop)[row] / 2, (np.repeat(first, width), np.repeat(last, width))
        places = intervals.subject[row], time, as_of, stratum[row], intervals.slot[row]
        return SpanNodes(*places, np.ones(len(row)), *jumps, polynomials.reshape(-1, width))

    def weights(self, nodes: Nodes, parameters: Parameters, prefix: str) -> Array:
        assert isinstance(nodes, SpanNodes)
        increments, total = parameters[f"{prefix}.increments"].T, np.zeros(1)
        for power, coefficients in zip(self._powers(nodes).T, nodes.polynomial.T, strict=True):
            running = np.pad(np.cumsum(power[:, None] * increments, axis=0), ((1, 0), (0, 0)))
            total = total + coefficients[:, None] * (running[nodes.last] - running[nodes.first])
        return total

    def risk_sets(self, nodes: Nodes) -> RiskSets:
        assert isinstance(nodes, SpanNodes)
        width = nodes.polynomial.shape[1]
        ends = np.arange(0, len(nodes), width)
        begins = ends[nodes.first[ends] > 0]
        place = np.r_[nodes.last[ends], nodes.first[begins]]
        order = np.argsort(-place, kind="stable")
        rows = np.r_[ends, begins][order, None] + np.arange(width)
        sign = np.where(order < len(ends), 1.0, -1.0)[:, None, None]
        upto = np.searchsorted(-place[order], -np.arange(len(self.jumps)))
        return RiskSets(rows, sign * nodes.polynomial[rows], upto, self._powers(nodes))

    def event_terms(self, events: Points, parameters: Parameters, prefix: str) -> Array:
        return np.log(parameters[f"{prefix}.increments"].T[self.jump_of(events)])[:, None, :]

    def jump_of(self, events: Points) -> Array:
        return np.searchsorted(self.jumps, pairs(events.stratum, events.time))

    def _powers(self, nodes: SpanNodes) -> Array:
        return np.vander(self.jumps.imag / self.jumps.imag.max(), nodes.polynomial.shape[1], increasing=True)


def _interpolation(start: Array, length: Array, fraction: Array) -> Array:
    """(spans, nodes, powers): how the values at a span's nodes make a polynomial in x = start + length * fraction."""
    width, power = len(fraction), np.arange(len(fraction))
    degree = (length[:, None] ** power[1:] >= 1 / MOST_CANCELLATION).sum(axis=1)
    fits = np.zeros((width, width, width))
    for top in range(width):
        fits[top, :, : top + 1] = np.linalg.pinv(np.vander(fraction, top + 1, increasing=True)).T
    # ((x - start) / length)^k by the binomial theorem
    rest = np.maximum(power[:, None] - power, 0)
    scale = np.where(power <= degree[:, None], length[:, None], 1.0) ** -power.astype(float)
    return fits[degree] @ (special.comb(power[:, None], power) * (-start[:, None, None]) ** rest * scale[:, :, None])
