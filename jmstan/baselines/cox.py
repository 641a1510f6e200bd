"""The Cox model as a counting process: a jump at each event time, under a gamma-process prior.

Summing over every subject at every event time would take subjects x times. Instead the event times are
grouped into panels, and within a panel each subject's relative hazard is the polynomial through a few nodes.
Risk-set sums are then cumulative sums over subjects. A panel with no more times than nodes is exact.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from jmstan.arrays import Array, Parameters, pairs, ranges
from jmstan.baselines.base import Baseline, Grid, Outcomes
from jmstan.errors import InputError, lists_arguments
from jmstan.maths.parameter import Parameter
from jmstan.maths.quadrature import Intervals, Nodes, Points, unit_rule

MOST_PANEL_NODES = 4


@dataclass(frozen=True)
class Panels:
    edges: Array  # panel p holds the jumps edges[p] to edges[p + 1]
    nodes: Array  # (panels, nodes)
    shares: Array  # (jumps, nodes): each node's share in the interpolation at each jump


@dataclass(frozen=True)
class PanelNodes(Nodes):
    """Nodes in runs of one per panel node; each run stands for the jumps `first` to `last` (exclusive)."""

    first: Array
    last: Array
    position: Array
    panels: Panels

    def take(self, rows: Array, **changes: Array) -> Self:
        return super().take(rows, **changes, panels=self.panels)  # type: ignore[arg-type]


@dataclass(frozen=True)
class RiskSets:
    """Runs sorted so that each jump's risk set is a difference of two cumulative sums."""

    run: Array
    sign: Array  # +1 where a run ends, and -1 where it begins if that is inside a panel
    upto: Array  # by jump: how many entries lie after it
    skip: Array  # by jump: how many of those belong to later panels
    shares: Array

    @classmethod
    def of(cls, nodes: PanelNodes) -> RiskSets:
        edges, shares = nodes.panels.edges, nodes.panels.shares
        first, last = nodes.first[nodes.position == 0], nodes.last[nodes.position == 0]
        late = np.flatnonzero(~np.isin(first, edges))
        place = np.r_[last, first[late]]
        order = np.argsort(-place, kind="stable")
        jumps = np.arange(len(shares))
        panel_end = edges[np.searchsorted(edges, jumps, side="right")]
        upto, skip = (np.searchsorted(-place[order], -bound) for bound in (jumps, panel_end))
        sign = np.r_[np.ones(len(last)), -np.ones(len(late))]
        return cls(np.r_[np.arange(len(last)), late][order], sign[order], upto, skip, shares)

    def sums(self, hazard: Array) -> Array:
        """(jumps, draws) from the (nodes, draws) relative hazards."""
        signed = hazard.reshape(-1, self.shares.shape[1], hazard.shape[1])[self.run] * self.sign[:, None, None]
        running = np.concatenate([np.zeros_like(signed[:1]), signed.cumsum(axis=0)])
        return np.einsum("kj,kjd->kd", self.shares, running[self.upto] - running[self.skip])


@lists_arguments
@dataclass(frozen=True)
class Cox(Baseline):
    """An unspecified baseline. A fit puts its jumps at the event times; give `times` only to simulate."""

    times: Sequence[float] | None = None
    strata: Sequence[int] | None = None

    kind = "cox"
    stan_code = 2
    usual_nodes = 3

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

    def nodes(self, intervals: Intervals, stratum: Array, grid: Grid) -> PanelNodes:
        panels = self._panels(grid)
        first, last = (
            np.searchsorted(self.jumps, pairs(stratum, time), side="right") for time in (intervals.start, intervals.stop)
        )
        low = np.searchsorted(panels.edges, first, side="right") - 1
        panel, row = ranges(low, np.where(last > first, np.searchsorted(panels.edges, last), low))
        position = np.tile(np.arange(panels.nodes.shape[1]), len(row))
        panel, row = np.repeat(panel, panels.nodes.shape[1]), np.repeat(row, panels.nodes.shape[1])
        return PanelNodes(
            intervals.subject[row],
            panels.nodes[panel, position],
            (intervals.start + intervals.stop)[row] / 2,
            stratum[row],
            intervals.slot[row],
            np.ones(len(row)),
            np.maximum(first[row], panels.edges[panel]),
            np.minimum(last[row], panels.edges[panel + 1]),
            position,
            panels,
        )

    def weights(self, nodes: Nodes, parameters: Parameters, prefix: str) -> Array:
        assert isinstance(nodes, PanelNodes)
        shared = nodes.panels.shares[:, :, None] * parameters[f"{prefix}.increments"].T[:, None, :]
        running = np.concatenate([np.zeros_like(shared[:1]), shared.cumsum(axis=0)])
        return running[nodes.last, nodes.position] - running[nodes.first, nodes.position]

    def event_terms(self, events: Points, parameters: Parameters, prefix: str) -> Array:
        return np.log(parameters[f"{prefix}.increments"].T[self.jump_of(events)])[:, None, :]

    def jump_of(self, events: Points) -> Array:
        return np.searchsorted(self.jumps, pairs(events.stratum, events.time))

    def _panels(self, grid: Grid) -> Panels:
        times, strata = self.jumps.imag, self.jumps.real
        width = min(grid.count, MOST_PANEL_NODES) if grid.varies else 1
        cuts = np.r_[times.max() * np.arange(1, grid.count) / grid.count, grid.kinks] if grid.varies else []
        group = np.searchsorted(np.sort(cuts), times)
        edges = np.flatnonzero(np.r_[True, (np.diff(group) != 0) | (np.diff(strata) != 0), True])
        nodes, shares = np.empty((len(edges) - 1, width)), np.zeros((len(times), width))
        for panel, (first, last) in enumerate(zip(edges[:-1], edges[1:], strict=True)):
            inside = times[first:last]
            if len(inside) <= width:
                nodes[panel] = np.resize(inside, width)
                shares[first:last] = np.eye(len(inside), width)
                continue
            fraction, at = unit_rule(width)[0], (inside - inside[0]) / np.ptp(inside)
            nodes[panel] = inside[0] + np.ptp(inside) * fraction
            shares[first:last] = np.vander(at, width) @ np.linalg.inv(np.vander(fraction, width))
        return Panels(edges, nodes, shares)
