"""The cohort cut into blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jmstan.data.cohort import Cohort
from jmstan.inference.laplace.block import Block
from jmstan.inference.laplace.hazards import CauseTerm
from jmstan.inference.laplace.jumps import Jumps
from jmstan.inference.laplace.markers import SummedMarker, enters_by_sums, signals_of
from jmstan.inference.posterior import Posterior
from jmstan.model.entry import before_entry
from jmstan.support.arrays import Array, Parameters, batches

BLOCK_CELLS = 500_000  # rows times nodes of the effects


@dataclass(frozen=True)
class Layout:
    """After the cohort's subjects come its late entrants again, without data, for their chances of entry."""

    posterior: Posterior
    late: Array
    rotation: Array  # of each one's nodes: at random, so that a rule's errors cancel over the cohort
    nodes: int  # for each smooth piece of follow-up
    guide: Parameters  # a rough estimate, which places them
    blocks: Sequence[Block] = ()
    cox: Sequence[Jumps | None] = ()  # by cause

    @classmethod
    def of(cls, posterior: Posterior, nodes: int, guide: Parameters, rng: np.random.Generator) -> Layout:
        """Not yet cut."""
        late, width = posterior.frozen.late_entrants(posterior.cohort), posterior.frozen.width
        rotation = np.linalg.qr(rng.standard_normal((len(posterior.cohort) + len(late), width, width)))[0]
        return cls(posterior, late, rotation, nodes, guide)

    @property
    def rows(self) -> int:
        """Of an evaluation, for each node of the effects; before it is cut, roughly."""
        posterior, size = self.posterior, len(self.rotation)
        visits = sum(len(term.time) for term in posterior.markers.markers if not enters_by_sums(term))
        points = sum(len(cause.subject) for block in self.blocks for cause in block.causes)
        return visits + (points or size * self.nodes * len(posterior.frozen.hazards)) + size * posterior.frozen.width

    def cut(self, count: int) -> Layout:
        """For a rule with `count` nodes."""
        posterior, size = self.posterior, len(self.posterior.cohort)
        terms, most = posterior.markers.markers, max(BLOCK_CELLS * len(self.rotation) // (self.rows * count), 1)
        coefficients = [name for signal in signals_of(terms) for name in signal.coefficients]
        places = {name: k for k, name in enumerate(dict.fromkeys([*coefficients, *posterior.table.names]))}
        entrants, blocks = batches(len(self.late), most) if len(self.late) else [], []
        for chosen in [*batches(size, most), *(size + some for some in entrants)]:
            own = [term.subset(chosen) for term in terms if chosen[0] < size]
            summed = [SummedMarker.of(term, len(chosen), self.guide) for term in own if enters_by_sums(term)]
            visited, rows = [term for term in own if not enters_by_sums(term)], slice(chosen[0], chosen[-1] + 1)
            blocks.append(Block(posterior.frozen, places, coefficients, rows, self.rotation[rows], summed, visited))
        return replace(self, blocks=blocks).with_nodes(self.nodes, self.guide)

    def with_nodes(self, count: int, guide: Parameters) -> Layout:
        frozen, cohort = self.posterior.frozen, self.posterior.cohort
        followed, processes = frozen.from_origin(cohort), self.posterior.table.processes
        cox = [
            Jumps.of(hazard, followed, count, guide, processes[hazard.prefix]) if hazard.baseline.has_jumps else None
            for hazard in frozen.hazards
        ]

        def causes(rows: slice) -> list[CauseTerm]:
            if rows.start >= len(cohort):
                some: Cohort = cohort.take(self.late[np.r_[rows] - len(cohort)])
                return [CauseTerm.of_survival(part) for part in before_entry(frozen, some, count, guide)]
            some, terms = followed.take(np.r_[rows]), []
            for hazard, jumps in zip(frozen.hazards, cox, strict=True):
                terms.append(CauseTerm.of(hazard, some, count, guide, jumps.nodes_of(rows) if jumps else None))
            return terms

        blocks = [replace(block, causes=causes(block.rows)) for block in self.blocks]
        return replace(self, nodes=count, guide=guide, blocks=blocks, cox=cox)
