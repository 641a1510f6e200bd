"""The posterior density of the population parameters alone, and its gradient."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np

from jmstan.inference.laplace.block import Integrand, StandIn
from jmstan.inference.laplace.coordinates import Coordinates
from jmstan.inference.laplace.jumps import Jumps
from jmstan.inference.laplace.layout import BLOCK_CELLS, Layout
from jmstan.inference.laplace.markers import enters_by_sums, signals_of
from jmstan.inference.laplace.rules import Rule, rule_for
from jmstan.inference.posterior import Posterior
from jmstan.model.signals import CurveSignal
from jmstan.support.arrays import Array, Parameters
from jmstan.support.errors import EngineError

MOST_CELLS = 3 * BLOCK_CELLS
KEPT_CELLS = 150_000_000  # while a Cox model's jumps are found
JUMP_STEPS, JUMP_TOLERANCE = 30, 0.03  # in SDs
SETTLING_STEPS, SETTLED = 12, 0.5  # in a subject's SDs


@dataclass(frozen=True)
class Evaluation:
    point: Array
    height: float
    slope: Array
    means: Array  # of the subjects' effects
    jumps: Mapping[int, Array]  # of each Cox baseline, by its cause's place
    stand_in: StandIn
    bonus: float = 0.0  # what integrating over the jumps adds to the height at their maximum; not in `slope`
    # Only after adapting:
    information: Array = field(default_factory=lambda: np.empty(0))  # the outer product of the subjects' scores
    covariances: Array = field(default_factory=lambda: np.empty(0))
    miss: float = 0.0

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.height) and np.isfinite(self.slope).all() and np.isfinite(self.information).all())

    def checked(self) -> Evaluation:
        if not self.is_finite:
            raise EngineError('The marginal density overflows. Check the data for wild values, or use method="nuts".')
        return self


@dataclass(frozen=True)
class Marginal:
    layout: Layout
    coordinates: Coordinates
    count_pass: Callable[[], object]
    level: int = 0  # of the rule for the effects

    @classmethod
    def of(
        cls, posterior: Posterior, nodes: int, rng: np.random.Generator, count_pass: Callable[[], object] = int
    ) -> Marginal:
        layout = Layout.of(posterior, nodes, posterior.rough_parameters, rng)
        # The coarsest rule cannot follow a curve's bend.
        has_curves = any(isinstance(term.signal, CurveSignal) for term in posterior.markers.markers)
        return cls(layout, Coordinates(posterior.table), count_pass).at_level(int(has_curves))

    def at_level(self, level: int) -> Marginal:
        finer, layout = replace(self, level=level), self.layout
        fits = layout.rows * len(finer.rule) <= MOST_CELLS * len(layout.blocks)
        return finer if fits else replace(finer, layout=layout.cut(len(finer.rule)))

    def with_nodes(self, count: int, guide: Parameters) -> Marginal:
        return replace(self, layout=self.layout.with_nodes(count, guide)).at_level(self.level)

    @property
    def posterior(self) -> Posterior:
        return self.layout.posterior

    @cached_property
    def rule(self) -> Rule:
        frozen, is_summed = self.posterior.frozen, all(map(enters_by_sums, self.posterior.markers.markers))
        return rule_for(frozen.width, self.level, not is_summed or frozen.effects.distribution.name != "normal")

    @property
    def cox(self) -> dict[int, Jumps]:
        return {place: jumps for place, jumps in enumerate(self.layout.cox) if jumps}

    def start(self, point: Array) -> Evaluation:
        """From the pilot's approximations."""
        terms, pilot, axes = self.posterior.markers.markers, self.posterior.pilot, self.layout.rotation
        (size, width, _), own = axes.shape, slice(len(pilot.effects))
        curvature = np.zeros((size, width, width + len(self.layout.blocks[0].coefficients)))
        score, weight = np.zeros((size, width)), np.r_[pilot.prior_weight, np.ones(len(self.layout.late))]
        for number, (signal, rough) in enumerate(zip(signals_of(terms), pilot.approximations, strict=True)):
            if number >= len(terms) or not enters_by_sums(terms[number]):
                curvature[own, signal.effects, signal.effects], score[own, signal.effects] = rough.ZZ, rough.Ze
        jumps = {place: cox.maximum(np.ones(len(cox.nodes))) for place, cox in self.cox.items()}
        stand_in = StandIn(curvature, score, weight, axes, np.zeros(size))
        return self.settle(point, Evaluation(point.copy(), -np.inf, point, score[own], jumps, stand_in))

    def settle(self, point: Array, near: Evaluation, floor: float = -np.inf) -> Evaluation:
        """Adapt until the nodes lie where the effects do, or it is plain that the height stays under `floor`."""
        for step in range(SETTLING_STEPS):
            before, near = near, self.evaluate(point, near, adapts=True)
            is_hopeless = step and near.height + 3 * abs(near.height - before.height) < floor
            if not near.is_finite or near.miss < SETTLED or is_hopeless:
                break
        return near

    def evaluate(self, point: Array, near: Evaluation, adapts: bool = False) -> Evaluation:
        """With the stand-in of an evaluation `near` the point. Where the density has no value, the height is -inf."""
        self.count_pass()
        try:
            with np.errstate(all="ignore"):
                found = self._evaluate(point, near, adapts)
        except np.linalg.LinAlgError:
            return replace(near, point=point, height=-np.inf)
        return found if found.is_finite else replace(near, point=point, height=-np.inf)

    def time_weights(self, jumps: Mapping[int, Array]) -> dict[int, Array]:
        return {place: cox.weights(jumps[place]) for place, cox in self.cox.items()}

    def _evaluate(self, point: Array, near: Evaluation, adapts: bool) -> Evaluation:
        position, blocks, size = self.coordinates.at(point), self.layout.blocks, len(self.posterior.cohort)

        def integrand(number: int) -> Integrand:
            return Integrand(blocks[number], position.parameters, near.stand_in.take(blocks[number].rows), self.rule)

        if self.cox and (self.layout.rows + 3 * size) * len(self.rule) <= KEPT_CELLS:
            integrand = cache(integrand)
        jumps, bonus = self._profile(integrand, near.jumps)
        weights, names = self.time_weights(jumps), self.posterior.table.names
        height = position.log_prior + sum(cox.log_density(jumps[place]) for place, cox in self.cox.items())
        own, entry, outer, kept = np.zeros(len(names)), np.zeros(len(names)), np.zeros((len(names), len(names))), []
        for number, block in enumerate(blocks):
            part = integrand(number).integrate(weights, adapts)
            if block.rows.start < size:
                height, own = height + part.log_likelihood.sum(), own + part.scores.sum(axis=0)
                outer += part.scores.T @ part.scores if adapts else 0
            else:  # the likelihood is divided by the chances of entry
                height, entry = height - part.log_likelihood.sum(), entry + part.scores.sum(axis=0)
            kept.append(
                (part.mean, part.covariance, part.miss, *vars(part.stand_in).values()) if adapts else (part.mean,)
            )
        means, *rest = map(np.concatenate, zip(*kept, strict=True))
        jacobian = position.jacobian[np.argsort([blocks[0].places[name] for name in names])]
        slope = position.prior_slope + (own - entry) @ jacobian
        found = Evaluation(point, height, slope, means[:size], jumps, near.stand_in, bonus)
        if not adapts:
            return found
        covariances, miss, *stand_in = rest
        adapted = replace(found, stand_in=StandIn(*stand_in), miss=float(np.quantile(miss, 0.99)))
        information = jacobian.T @ (outer - np.outer(own, own) / size) @ jacobian
        return replace(adapted, information=information, covariances=covariances[:size])

    def _profile(
        self, integrand: Callable[[int], Integrand], jumps: Mapping[int, Array]
    ) -> tuple[Mapping[int, Array], float]:
        """The Cox baselines' most probable jumps, by EM, and their bonus."""
        moments: dict[int, Array] = {}
        for _ in range(JUMP_STEPS if jumps else 0):
            weights = self.time_weights(jumps)
            parts = [integrand(number).hazard_moments(weights) for number in range(len(self.layout.blocks))]
            moments = {k: np.concatenate([part[k] for part in parts], axis=1) for k in jumps}
            before, jumps = jumps, {k: cox.maximum(moments[k][0]) for k, cox in self.cox.items()}
            moved = sum(cox.shape @ np.log(jumps[k] / before[k]) ** 2 for k, cox in self.cox.items())
            if not moved > JUMP_TOLERANCE**2:
                break
        return jumps, sum(cox.bonus(jumps[k], moments[k][1]) for k, cox in self.cox.items())
