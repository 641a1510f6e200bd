"""Sample in blocks, check the draws, and mend what can be mended within a budget."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from jmstan.inference.diagnostics import E_BFMI, ESS, QUADRATURE, Diagnostics, check_draws, mixing_table
from jmstan.inference.draws import Draws
from jmstan.inference.nuts.advice import advise, unfounded_associations
from jmstan.inference.nuts.integration import Integrals, enough_nodes, for_checks
from jmstan.inference.nuts.tuning import FULL_DEPTH, Tuning
from jmstan.inference.nuts.warmup import Sampler
from jmstan.inference.options import MOST_NODES
from jmstan.stan.engines.base import Target
from jmstan.support.arrays import Parameters
from jmstan.support.errors import EngineError

# The budget: acceptance rates to fall back on, and how many times the asked draws.
CAREFUL_ACCEPTS = (0.95, 0.99)
DRAWS_FACTORS = (1.5, 2, 3, 4, 5, 6, 8)
# Under t errors a sound curve can give as little as one effective draw in seventy.
CURVE_FACTORS = (*DRAWS_FACTORS, 10, 12, 16)
# Rejections grow with the square of the step, so this much of the usual step gives this acceptance rate.
SHORTER_STEP, SHORTER_ACCEPT = 0.7, 0.9
FEW_DIVERGENCES = 0.01  # of the draws
# Effective draws for each draw.
GOOD_MIXING, SLOW_MIXING, FUNNEL_MIXING = 0.25, 0.1, 0.025
# By how much a small ESS, and E-BFMI, are often underestimated.
ESS_DOUBT, E_BFMI_DOUBT = 8, 0.05
BLOCK_CELLS = 15_000_000
BLOCK_DRAWS = 250
# A gradient takes about 2 ns for each number in Stan's data, so at this many for a draw 4,000 take some 12 CPU s.
COSTLY = 1_500_000
# After its first block a costly fit is looked at every so many draws, and stops when it is this far inside the limits.
LOOK = 125
AMPLE_R_HAT, AMPLE_ESS = 1.008, 1.5 * ESS
NODES_BETWEEN_KNOTS = 2  # to start with, as a drift cuts follow-up into short pieces


@dataclass(frozen=True)
class Progress:
    """Where a run stands between two blocks."""

    tuning: Tuning
    target_accept: float
    factor: float = 1  # of the asked draws
    draws: Draws = field(default_factory=Draws)
    mends: tuple[str, ...] = ()  # the restarts so far, in words for the user


# Called after every block, with whether it may be the last.
Record = Callable[[Progress, bool], None]


def warm_up(sampler: Sampler, known: Parameters) -> Progress:
    accept = sampler.options.target_accept
    sampler.bar.set_description("warm-up")
    nodes = sampler.options.nodes or max(hazard.baseline.usual_nodes for hazard in sampler.posterior.frozen.hazards)
    if sampler.posterior.drifts and not sampler.options.nodes:
        nodes = min(nodes, NODES_BETWEEN_KNOTS)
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


def sample(sampler: Sampler, progress: Progress, record: Record) -> tuple[Draws, Diagnostics]:
    while True:
        integrals = Integrals(sampler.posterior, progress.tuning.nodes, progress.tuning.guide)
        wanted = int(sampler.draws * progress.factor)
        sampler.bar.total = sampler.bar.n + wanted - len(progress.draws)
        sampler.bar.set_description("mending" if progress.mends else "sampling")
        progress = _extend(sampler, progress, wanted, integrals, record)
        draws = progress.draws
        error = integrals.error(*draws.with_effects())
        mixing = _mixing(sampler, draws)
        found = check_draws(mixing, draws.statistics, error, integrals.nodes)
        try:
            mended = _mend(sampler, progress, found) if found.problems and sampler.options.mend else None
        except EngineError:
            mended = None
        if mended is None:
            more = [f"{wanted} draws per chain"] if progress.factor > 1 else []
            advice = advise(sampler.posterior, draws, mixing, found) if found.problems else []
            if drifts := sampler.posterior.drifts:
                found = drifts.checked(found, draws.flat, *for_checks(*draws.with_effects()))
            return draws, replace(found, problems=(*found.problems, *advice), mends=(*progress.mends, *more))
        progress = mended


def _extend(sampler: Sampler, progress: Progress, wanted: int, integrals: Integrals, record: Record) -> Progress:
    """Up to the wanted draws, a block at a time."""
    # Ragged paths come back padded.
    padding = sampler.options.chains * len(sampler.posterior.cohort) * sum(map(len, sampler.posterior.frozen.drifts))
    block = int(np.clip(BLOCK_CELLS // (progress.tuning.positions.size + padding), 5, BLOCK_DRAWS))
    target, size = None, 0
    with ExitStack() as binding:
        while (done := len(progress.draws)) < wanted and not _is_lost(sampler, progress):
            size = size or sampler.data_size(progress.tuning)
            is_costly = _is_costly(progress.draws, size)
            may_stop = is_costly and done % LOOK == 0 and sampler.options.draws is None and progress.factor == 1
            if may_stop and _is_ample(sampler, progress.draws):
                record(progress, True)
                break
            if done == BLOCK_DRAWS and _is_slow(sampler, progress):
                progress, target = replace(progress, tuning=progress.tuning.lengthened()), None
            if target is None:
                binding.close()
                target = binding.enter_context(sampler.bound(progress.tuning))
            # Also if `draws` is given, so that a fit which stopped has the draws of one that asked for as many.
            pause = BLOCK_DRAWS if done < BLOCK_DRAWS else (done // LOOK + 1) * LOOK if is_costly else wanted
            progress = _with_block(sampler, target, progress, min(block, pause - done, wanted - done), integrals)
            record(progress, len(progress.draws) >= wanted)
    return progress


def _with_block(sampler: Sampler, target: Target, progress: Progress, count: int, integrals: Integrals) -> Progress:
    run, tuning = sampler.run(target, progress.tuning, count)
    parameters, effects = sampler.posterior.draws_of(run, sampler.rng)
    parameters |= integrals.jumps(parameters, effects, sampler.rng)
    shape = run.theta.shape[:2]
    by_chain = {name: values.reshape(*shape, *values.shape[1:]) for name, values in parameters.items()}
    new = Draws(by_chain, run.statistics, effects[:, :, 0].transpose(2, 0, 1).reshape(*shape, *effects.shape[:2]))
    return replace(progress, tuning=tuning, draws=progress.draws.extended(new))


def _is_costly(draws: Draws, data_size: int) -> bool:
    """By the first block's work, and not by the clock, so that a seed gives the same draws on any machine."""
    return len(draws) >= BLOCK_DRAWS and data_size * draws.statistics["n_steps"][:, :BLOCK_DRAWS].mean() > COSTLY


def _is_ample(sampler: Sampler, draws: Draws) -> bool:
    """Whether the draws pass with a margin. Without one, looking often would let a lucky estimate pass."""
    mixing = _mixing(sampler, draws)
    has_margin = (mixing.r_hat <= AMPLE_R_HAT) & (mixing.ess_bulk >= AMPLE_ESS) & (mixing.ess_tail >= AMPLE_ESS)
    # More draws would not lessen the quadrature's error, so it is checked afterwards.
    return bool(has_margin.all()) and not check_draws(mixing, draws.statistics, 0.0, 0).problems


def _is_slow(sampler: Sampler, progress: Progress) -> bool:
    """Warm-up errs towards short trajectories, as only real draws show how fast the slowest parameter mixes."""
    is_short = progress.tuning.max_depth < sampler.full_depth(progress.tuning)
    return is_short and _mixing(sampler, progress.draws).ess_bulk.min() < GOOD_MIXING * progress.draws.size


def _mixing(sampler: Sampler, draws: Draws) -> pd.DataFrame:
    return mixing_table({name: draws.parameters[name] for name in sampler.posterior.reported})


def _is_lost(sampler: Sampler, progress: Progress) -> bool:
    """Whether further draws would be lost, as this run will be replaced or refused."""
    options, draws = sampler.options, progress.draws
    if not options.mend or not len(draws):
        return False
    has_diverged, is_stuck = bool(draws.statistics["diverging"].any()), _is_stuck(sampler, progress)
    if options.require_convergence or len(draws) >= sampler.draws:
        return has_diverged or is_stuck
    return not progress.mends if is_stuck else has_diverged and bool(_next_accept(progress))


def _is_stuck(sampler: Sampler, progress: Progress) -> bool:
    """Whether even at full length the chains mix so slowly that the budget would not give the ESS needed."""
    tuning, draws = progress.tuning, progress.draws
    if len(draws) < BLOCK_DRAWS or tuning.max_depth < sampler.full_depth(tuning):
        return False
    ess = _mixing(sampler, draws).ess_bulk.fillna(0).min()
    if progress.mends and ess < FUNNEL_MIXING * draws.size and unfounded_associations(sampler.posterior, draws):
        return True  # the cause is known, and a mend has not removed it
    if len(draws) < 2 * BLOCK_DRAWS:
        return False
    most = _factors(sampler)[-1] * max(sampler.draws, 4 * BLOCK_DRAWS)
    if not sampler.posterior.has_curves:
        # Each smaller step doubles a draw's cost. A sound curve may need one and mix slowly too; a line doesn't.
        most /= 2 ** sum(sampler.options.target_accept < rate <= progress.target_accept for rate in CAREFUL_ACCEPTS)
    return (ess + ESS_DOUBT) * most / len(draws) < ESS


def _factors(sampler: Sampler) -> tuple[float, ...]:
    return CURVE_FACTORS if sampler.posterior.has_curves else DRAWS_FACTORS


def _next_accept(progress: Progress) -> float | None:
    return next((rate for rate in CAREFUL_ACCEPTS if rate > progress.target_accept), None)


def _mend(sampler: Sampler, progress: Progress, found: Diagnostics) -> Progress | None:
    """The next thing to try, or None if nothing is left that could help."""
    tuning, draws = progress.tuning, progress.draws
    assert found.e_bfmi is not None and found.quadrature_error is not None and found.ess_bulk is not None
    is_short, is_stuck = tuning.max_depth < sampler.full_depth(tuning), _is_stuck(sampler, progress)

    def restart(mend: str, tuning: Tuning, accept: float) -> Progress:
        return Progress(tuning, accept, progress.factor, Draws(), (*progress.mends, mend))

    if is_stuck and progress.mends:
        return None  # a second try has not helped, and neither nodes nor a smaller step make chains mix
    if found.quadrature_error > QUADRATURE and tuning.nodes < MOST_NODES:
        nodes = enough_nodes(sampler.posterior, tuning.guide, *draws.with_effects(), least=tuning.nodes + 1)
        return restart(f"{nodes} nodes", replace(tuning, nodes=nodes), progress.target_accept)
    are_few = 0 < (found.divergences or 0) < FEW_DIVERGENCES * draws.size
    if are_few and tuning.max_depth < FULL_DEPTH and progress.target_accept < SHORTER_ACCEPT and not is_stuck:
        # The speed-up is the usual cause, and giving some of it up needs no new warm-up.
        return restart("a smaller step", tuning.lengthened(step=SHORTER_STEP), SHORTER_ACCEPT)
    if (accept := _next_accept(progress)) and found.divergences:
        return restart(f"a smaller step (acceptance {accept})", sampler.tune(tuning, accept, careful=True), accept)
    if (is_stuck or found.e_bfmi < E_BFMI) and not progress.mends:
        tuned = sampler.tune(tuning, progress.target_accept, careful=True)
        return restart("a longer warm-up", tuned, progress.target_accept)
    factors = _factors(sampler)
    if found.divergences or found.quadrature_error > QUADRATURE or progress.factor >= factors[-1]:
        return None
    if is_short and (found.ess_bulk < SLOW_MIXING * draws.size or found.e_bfmi < E_BFMI):
        tuned = sampler.tune(tuning, progress.target_accept, careful=True)
        return restart("full-length trajectories", tuned, progress.target_accept)
    if found.e_bfmi < E_BFMI - E_BFMI_DOUBT:
        return None  # more draws would only measure it better
    return replace(progress, factor=next(factor for factor in factors if factor > progress.factor))
