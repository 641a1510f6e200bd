"""Sample in blocks, check the draws, and mend what can be mended within a budget."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from jmstan.arrays import Parameters
from jmstan.errors import EngineError
from jmstan.inference.diagnostics import E_BFMI, QUADRATURE, Diagnostics, check_draws, mixing_table
from jmstan.inference.draws import Draws
from jmstan.inference.integration import Integrals, enough_nodes
from jmstan.inference.options import MOST_NODES
from jmstan.inference.tuning import FULL_DEPTH, Tuning
from jmstan.inference.warmup import Sampler

# The budget: acceptance rates to fall back on, and how many times the asked draws.
CAREFUL_ACCEPTS = (0.95, 0.99)
DRAWS_FACTORS = (1.5, 2, 3, 4, 6, 8)
SHORTER, MORE = "a smaller step", "draws per chain"
# Effective draws for each draw.
GOOD_MIXING, SLOW_MIXING = 0.25, 0.1
BLOCK_CELLS = 15_000_000
BLOCK_DRAWS = 250


@dataclass(frozen=True)
class Progress:
    """Where a run stands between two blocks."""

    tuning: Tuning
    target_accept: float
    factor: float = 1  # of the asked draws
    draws: Draws = field(default_factory=Draws)
    mends: tuple[str, ...] = ()


def warm_up(sampler: Sampler, known: Parameters) -> Progress:
    accept = sampler.options.target_accept
    sampler.bar.set_description("warm-up")
    nodes = sampler.options.nodes or max(hazard.baseline.usual_nodes for hazard in sampler.posterior.frozen.hazards)
    while True:
        can_mend = sampler.options.mend and nodes < MOST_NODES
        try:
            tuning = sampler.tune(
                sampler.start(known, nodes),
                accept,
                accept >= CAREFUL_ACCEPTS[0],
                can_mend and not sampler.options.nodes,
            )
            return Progress(tuning, accept)
        except EngineError:
            # Too few nodes for a steep hazard leave holes in the density, which the chains find. Start afresh.
            if not can_mend:
                raise
            nodes = min(3 * nodes, MOST_NODES)


def sample(sampler: Sampler, progress: Progress, record: Callable[[Progress], None]) -> tuple[Draws, Diagnostics]:
    """`record` is called after every block."""
    while True:
        integrals = Integrals(sampler.posterior, progress.tuning.nodes, progress.tuning.guide)
        wanted = int(sampler.draws * progress.factor)
        sampler.bar.total = sampler.bar.n + wanted - len(progress.draws)
        sampler.bar.set_description("mending" if progress.mends else "sampling")
        if len(progress.draws) <= BLOCK_DRAWS < wanted:
            progress = _lengthen_if_slow(sampler, _extend(sampler, progress, BLOCK_DRAWS, integrals, record))
        progress = _extend(sampler, progress, wanted, integrals, record)
        draws = progress.draws
        error = integrals.error(*draws.with_effects())
        found = check_draws(_mixing(sampler, draws), draws.statistics, error, integrals.nodes)
        try:
            mended = _mend(sampler, progress, found) if found.problems and sampler.options.mend else None
        except EngineError:
            mended = None
        if mended is None:
            return draws, replace(found, mends=progress.mends)
        progress = mended


def _extend(
    sampler: Sampler, progress: Progress, wanted: int, integrals: Integrals, record: Callable[[Progress], None]
) -> Progress:
    block = int(np.clip(BLOCK_CELLS // progress.tuning.positions.size, 5, BLOCK_DRAWS))
    with sampler.bound(progress.tuning) as target:
        while len(progress.draws) < wanted and not _will_restart(sampler, progress):
            run, tuning = sampler.run(target, progress.tuning, min(block, wanted - len(progress.draws)))
            parameters, effects = sampler.posterior.draws_of(run)
            parameters |= integrals.jumps(parameters, effects, sampler.rng)
            shape = run.theta.shape[:2]
            by_chain = {name: values.reshape(*shape, *values.shape[1:]) for name, values in parameters.items()}
            new = Draws(by_chain, run.statistics, run.effects.reshape(*shape, *effects.shape[:2]))
            progress = replace(progress, tuning=tuning, draws=progress.draws.extended(new))
            del run, effects, new
            record(progress)
    return progress


def _lengthen_if_slow(sampler: Sampler, progress: Progress) -> Progress:
    """Warm-up errs towards short trajectories, as only real draws show how fast the slowest parameter mixes."""
    tuning, draws = progress.tuning, progress.draws
    if tuning.max_depth == FULL_DEPTH or _will_restart(sampler, progress):
        return progress
    is_slow = _mixing(sampler, draws).ess_bulk.min() < GOOD_MIXING * draws.size
    return replace(progress, tuning=tuning.lengthened()) if is_slow else progress


def _mixing(sampler: Sampler, draws: Draws) -> pd.DataFrame:
    return mixing_table({name: draws.parameters[name] for name in sampler.posterior.reported})


def _will_restart(sampler: Sampler, progress: Progress) -> bool:
    can_mend = sampler.options.mend and progress.target_accept < CAREFUL_ACCEPTS[-1]
    return can_mend and bool(np.any(progress.draws.statistics.get("diverging", 0)))


def _mend(sampler: Sampler, progress: Progress, found: Diagnostics) -> Progress | None:
    tuning, draws = progress.tuning, progress.draws
    assert found.e_bfmi is not None and found.quadrature_error is not None and found.ess_bulk is not None

    def restart(mend: str, tuning: Tuning, accept: float) -> Progress:
        return Progress(tuning, accept, progress.factor, Draws(), (*progress.mends, mend))

    if found.quadrature_error > QUADRATURE and tuning.nodes < MOST_NODES:
        nodes = enough_nodes(sampler.posterior, tuning.guide, *draws.with_effects(), least=tuning.nodes + 1)
        return restart(f"{nodes} nodes", replace(tuning, nodes=nodes), progress.target_accept)
    if found.divergences and tuning.max_depth < FULL_DEPTH and SHORTER not in progress.mends:
        # Haste is the usual cause, and giving some of it up needs no new warm-up.
        return restart(SHORTER, tuning.lengthened(step=0.7), progress.target_accept)
    accept = next((rate for rate in CAREFUL_ACCEPTS if rate > progress.target_accept), None)
    if accept and (found.divergences or found.e_bfmi < E_BFMI):
        return restart(f"a smaller step (acceptance {accept})", sampler.tune(tuning, accept, careful=True), accept)
    if found.divergences or found.quadrature_error > QUADRATURE or progress.factor >= DRAWS_FACTORS[-1]:
        return None
    if tuning.max_depth < FULL_DEPTH and found.ess_bulk < SLOW_MIXING * draws.size:
        tuned = sampler.tune(tuning, progress.target_accept, careful=True)
        return restart("full-length trajectories", tuned, progress.target_accept)
    factor = next(factor for factor in DRAWS_FACTORS if factor > progress.factor)
    earlier = tuple(mend for mend in progress.mends if not mend.endswith(MORE))
    return replace(progress, factor=factor, mends=(*earlier, f"{int(factor * sampler.draws)} {MORE}"))
