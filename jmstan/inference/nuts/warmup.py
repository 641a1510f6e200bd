"""Warm-up: learn the whitening, the number of nodes, the trajectory length and the step size."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from tqdm import tqdm

from jmstan.inference.nuts.integration import Integrals, enough_nodes, for_checks
from jmstan.inference.nuts.posterior import StanPosterior
from jmstan.inference.nuts.tuning import FULL_DEPTH, Tuning, depth_for, ideal_step
from jmstan.inference.nuts.whitening import at_the_mode, refine
from jmstan.inference.options import FitOptions
from jmstan.model.entry import check_chances
from jmstan.stan.engines.base import Engine, Nuts, Run, Target
from jmstan.support.arrays import Array, Parameters, average_draws
from jmstan.support.errors import EngineError
from jmstan.support.running import available_cores

DISPERSION = 2.0
MOST_ROUNDS = 8
ROUGH = 3.0  # a quadrature error, in SDs, past which the chains are exploring another posterior
SETTLED = 3.0
# A curve past this dependence mixes so slowly that its rounds are twice as long, and go on until it moves less.
DEPENDENT_CURVE, CURVE_SETTLED = 2.0, 1.0
WARM_DEPTH = 4
# At how many draws a round takes the Hessian: to learn the effects' means, also their SDs, and both for a curve, whose
# curvature differs far more between draws.
MEAN_HESSIANS, SD_HESSIANS, CURVE_HESSIANS = 12, 40, 120
# In posterior SDs. A curve's effects swing at so many different rates that NUTS often misses their U-turn, and a
# trajectory longer than this gains less than it costs.
CURVE_TRAVEL = 6.0
CURVE_WARM_DEPTH = 6


@dataclass(frozen=True)
class Sampler:
    posterior: StanPosterior
    engine: Engine
    options: FitOptions
    rng: np.random.Generator
    bar: tqdm

    @property
    def draws(self) -> int:
        return self.options.draws_for(len(self.posterior.cohort))

    def full_depth(self, tuning: Tuning) -> int:
        """The tree depth of trajectories that are not cut short for speed."""
        return depth_for(CURVE_TRAVEL, tuning.step_size) if self.posterior.has_curves else FULL_DEPTH

    def data_size(self, tuning: Tuning) -> int:
        return sum(map(np.size, self.posterior.stan_data(tuning.whitening, tuning.nodes, tuning.guide).values()))

    @contextmanager
    def bound(self, tuning: Tuning) -> Iterator[Target]:
        with self.engine(self.posterior.stan_data(tuning.whitening, tuning.nodes, tuning.guide)) as target:
            yield target

    def run(self, target: Target, tuning: Tuning, draws: int, **adaptation: Any) -> tuple[Run, Tuning]:
        cores = min(self.options.cores or available_cores(), self.options.chains)
        seed = int(self.rng.integers(2**31))
        settings = Nuts(draws, tuning.step_size, seed, max_depth=tuning.max_depth, cores=cores, **adaptation)
        run = target.sample(_defined(target, tuning.positions) if settings.warmup else tuning.positions, settings)
        self.bar.update(draws + settings.warmup)
        step_size = float(np.median(run.statistics["step_size"])) if settings.warmup else tuning.step_size
        return run, replace(tuning, positions=run.position[:, -1].copy(), step_size=step_size)

    def start(self, known: Parameters, nodes: int) -> Tuning:
        """Chains spread around the pilot's mode, more widely than the posterior. `known` is an earlier fit's."""
        posterior, table = self.posterior, self.posterior.sampled
        whitening = posterior.rough_whitening()
        positions = self.rng.standard_normal((self.options.chains, whitening.dimension))
        positions[:, : len(table.free)] *= DISPERSION
        step_size = ideal_step(whitening.dimension)
        tuning = Tuning(whitening, positions, step_size, WARM_DEPTH, nodes, {**posterior.rough_parameters, **known})
        with self.bound(tuning) as target:
            held = np.array([row.role in ("df", "smoothing", "centre sd") for row in table.free])
            starts = [whitening.location]
            with suppress(np.linalg.LinAlgError):  # new effects can make the old correlations impossible
                starts += [table.unconstrain({**posterior.pilot.parameters, **known})] if known else []
            return replace(tuning, whitening=at_the_mode(target, whitening, np.array(starts), held))

    def tune(self, tuning: Tuning, target_accept: float, careful: bool = False, check_nodes: bool = False) -> Tuning:
        """A third of the warm-up each for two rounds of whitening and for the step size.

        Rounds go on while the chains drift. `careful` gives up the shortcuts that assume a near-Gaussian posterior.
        """
        options, posterior = self.options, self.posterior
        third = options.warmup // 3 * (2 if careful else 1)
        adapt = third * 3 // 10
        draws = max(third - adapt, -(-max(2 * third, 3 * len(posterior.table.free)) // options.chains))
        deepest = depth_for(12, ideal_step(tuning.whitening.dimension)) if careful else WARM_DEPTH
        tuning = replace(tuning.sped_up(1.0), max_depth=deepest)
        usual = draws
        for number in range(MOST_ROUNDS):
            self.bar.total += adapt + draws if number > 1 or careful else draws - usual
            with self.bound(tuning) as target:
                run, tuning = self.run(target, tuning, draws, warmup=adapt, target_accept=target_accept)
                parameters, effects = posterior.draws_of(run)
                guide, (parameters, effects) = average_draws(parameters), for_checks(parameters, effects)
                positions = run.position.copy()
                del run  # the rest of it is as large again
                check_chances(posterior.frozen, posterior.cohort, guide)
                if check_nodes and Integrals(posterior, tuning.nodes, tuning.guide).error(parameters, effects) > ROUGH:
                    raise EngineError(f"The hazard is too steep to integrate with {tuning.nodes} nodes.")
                varies_sd = number > 0 and posterior.spreads_vary and (posterior.has_curves or not careful)
                hessians = (CURVE_HESSIANS if posterior.has_curves else SD_HESSIANS) if varies_sd else MEAN_HESSIANS
                refined = refine(target, tuning.whitening, positions, varies_sd, tuning.speed_up, hessians)
            dependence = np.inf if careful else refined.dependence
            tuning = replace(
                tuning, whitening=refined.whitening, positions=refined.positions, guide=guide, speed_up=1.0
            )
            del positions
            is_hard = posterior.has_curves and refined.dependence > DEPENDENT_CURVE
            if number > 0 and refined.moved < (CURVE_SETTLED if is_hard else SETTLED):
                break
            if is_hard:
                draws = usual if careful else 2 * usual
                tuning = replace(tuning, max_depth=min(self.full_depth(tuning), CURVE_WARM_DEPTH))
            else:
                tuning = tuning.shortened(dependence, posterior.all_gaussian, deepest)
        if options.nodes is None:
            least = tuning.nodes if careful else 1
            tuning = replace(tuning, nodes=enough_nodes(posterior, tuning.guide, parameters, effects, least))
        tuning = tuning.shortened(dependence, posterior.all_gaussian, self.full_depth(tuning))
        is_full = tuning.max_depth == self.full_depth(tuning)
        with self.bound(tuning) as target:
            run, tuning = self.run(target, tuning, third // 3, warmup=third - third // 3, target_accept=target_accept)
        # A short adaptation ends below its aim. Rejections grow with the square of the step.
        rejected = max(1 - run.statistics["acceptance_rate"].mean(), 1e-6)
        correction = np.clip(
            np.sqrt((1 - target_accept) / rejected), 0.7, 1.0 if careful and not posterior.has_curves else 1.2
        )
        tuning = replace(tuning, step_size=tuning.step_size * float(correction))
        return replace(tuning, max_depth=self.full_depth(tuning)) if is_full else tuning


def _defined(target: Target, positions: Array) -> Array:
    """The starts, drawn in to the centre where the density is undefined, as a curve's can be."""
    for _ in range(20):
        heights, gradients = target.gradients(positions)
        if (defined := np.isfinite(heights) & np.isfinite(gradients).all(axis=1)).all():
            break
        positions = np.where(defined[:, None], positions, positions / 2)
    return positions
