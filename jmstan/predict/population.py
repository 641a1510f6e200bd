"""A population's incidence and mean markers, for each posterior draw, with the subjects' effects integrated out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from jmstan.components.families.base import Measurements
from jmstan.data.cohort import Cohort
from jmstan.model.entry import Entrants, before_entry, total_hazard
from jmstan.model.frozen import FrozenModel
from jmstan.model.scores import effects_at
from jmstan.model.trajectory import Trajectory
from jmstan.predict.paths.sampler import covering
from jmstan.predict.risk import incidences
from jmstan.support.arrays import Array, Parameters, average_draws, batches, count_draws, select_draws, snapped
from jmstan.support.quadrature import Intervals

# The least number of points for the effects, over all subjects together.
POINTS = 2048
POINTS_AT_ONCE, DRAWS_AT_ONCE = 256, 32
NODES, ENTRY_NODES = 2, 5


@dataclass(frozen=True)
class Population:
    """The same subjects under each of several arms, and quasi-random normal scores for their effects.

    All draws and arms share the scores, so their differences hold no noise from the effects. Subjects take
    consecutive Sobol points in order of risk, which spreads the points evenly among subjects of like risk.
    """

    frozen: FrozenModel
    arms: Sequence[Cohort]
    edges: Array  # (subjects, edges): each subject's slots, on the model's clock
    order: Array
    seed: int

    @classmethod
    def of(cls, frozen: FrozenModel, arms: Sequence[Cohort], edges: Array, guide: Parameters, seed: int) -> Population:
        frozen, edges = covering(frozen, edges.max()), snapped(edges, frozen.jumps)
        zero, ends = np.zeros((len(edges), len(frozen.effects), 1, 1)), Intervals.between(edges[:, [0, -1]])
        totals = np.zeros(len(edges))
        for arm in arms:
            for hazard in frozen.smooth.hazards:
                totals += hazard.over(arm, ends, 4, guide).cumulative(guide, zero)[:, 0, 0, 0]
        return cls(frozen, arms, edges, np.argsort(totals, kind="stable"), seed)

    def outcomes(self, parameters: Parameters) -> tuple[Array, Array]:
        """By each slot's end: the (arms, slots, causes, draws) incidences and (arms, slots, draws) event-free time."""
        guide, slots, hazards = average_draws(parameters), self.edges.shape[1] - 1, self.frozen.hazards
        risks = np.zeros((len(self.arms), slots, len(hazards), count_draws(parameters)))
        lived, mass = np.zeros_like(risks[:, :, 0]), np.zeros_like(risks[:, :1, 0])
        for rows, scores in self._scores():
            intervals, widths = Intervals.between(self.edges[rows]), np.diff(self.edges[rows])[:, :, None]
            exposures = [[each.over(arm.take(rows), intervals, NODES, guide) for each in hazards] for arm in self.arms]
            weighers = [self._weigher(arm.take(rows), guide) for arm in self.arms]
            for span, some, effects in self._effects(scores, parameters):
                for number, parts in enumerate(exposures):
                    weights = weighers[number](some, effects)
                    mass[number, :, span] += weights.sum(axis=(0, 2))
                    steps = [part.cumulative(some, effects, slots) for part in parts]
                    total = np.sum(steps, axis=0)
                    failed = incidences(steps)
                    risks[number, :, :, span] += np.stack([(x * weights).sum(axis=(0, 2)) for x in failed], axis=1)
                    # Exact for a hazard that is constant within the slot.
                    alive = special.exprel(-total)
                    alive[:, 1:] *= 1 - sum(x[:, :-1] for x in failed)
                    lived[number, :, span] += ((alive * weights).sum(axis=2) * widths).sum(axis=0)
        return risks / mass[:, :, None], lived.cumsum(axis=1) / mass

    def mean_marker(self, number: int, parameters: Parameters) -> Array:
        """(arms, edges, draws): the mean of a measurement, had everyone stayed event-free."""
        trajectory, count = self.frozen.trajectories[number], self.edges.shape[1]
        means = np.zeros((len(self.arms), count, count_draws(parameters)))
        mass, guide = np.zeros_like(means[:, :1]), average_draws(parameters)
        is_linear = trajectory.family.is_additive and not trajectory.marker.curve_labels
        # The effects of a linear marker average to zero, until survival selects them.
        for rows, scores in self._scores(at_zero=is_linear and not self._is_selected):
            subject, time = np.arange(len(rows)).repeat(count), self.edges[rows].ravel()
            signals = [trajectory.value(arm.take(rows).marker_covariates, subject, time, time) for arm in self.arms]
            weighers = [self._weigher(arm.take(rows), guide) for arm in self.arms]
            for span, some, effects in self._effects(scores, parameters):
                for arm, signal in enumerate(signals):
                    values, weights = (
                        expected_value(trajectory, signal.evaluate(some, effects), some),
                        weighers[arm](some, effects),
                    )
                    means[arm, :, span] += (values.reshape(len(rows), count, *values.shape[1:]) * weights).sum(
                        axis=(0, 2)
                    )
                    mass[arm, :, span] += weights.sum(axis=(0, 2))
        return means / mass

    @property
    def _is_selected(self) -> bool:
        return bool(len(self.frozen.late_entrants(self.arms[0])))

    def _scores(self, at_zero: bool = False) -> Iterator[tuple[Array, Array]]:
        """Some subjects at a time, with their (subjects, effects, points) scores."""
        each = (
            1 if at_zero else 2 ** int(np.ceil(np.log2(max(POINTS * (1 + 3 * self._is_selected) / len(self.edges), 1))))
        )
        sobol, step = stats.qmc.Sobol(self.frozen.width, seed=self.seed), max(POINTS_AT_ONCE // each, 1)
        for first in range(0, len(self.order), step):
            rows = self.order[first : first + step]
            # Half a step of Sobol's grid keeps a point off zero.
            points = special.ndtri(sobol.random(step * each) + 2.0**-31)[: len(rows) * each] * (not at_zero)
            yield rows, points.reshape(len(rows), each, -1).transpose(0, 2, 1)

    def _effects(self, scores: Array, parameters: Parameters) -> Iterator[tuple[slice, Parameters, Array]]:
        """Some draws at a time, with the (subjects, effects, points, draws) effects that have these scores."""
        for draws in batches(count_draws(parameters), DRAWS_AT_ONCE):
            some = select_draws(parameters, draws)
            yield slice(draws[0], draws[-1] + 1), some, effects_at(self.frozen, scores, some)

    def _weigher(self, arm: Cohort, guide: Parameters) -> Callable[[Parameters, Array], Array]:
        """It gives (subjects, 1, points, draws) weights. After the origin, survival has selected the effects."""
        entrants = Entrants.of(self.frozen, arm, ENTRY_NODES, guide)
        exposures = before_entry(self.frozen, arm, ENTRY_NODES, guide) if entrants else ()

        def weigh(parameters: Parameters, effects: Array) -> Array:
            if not entrants:
                return np.ones((len(effects), 1, *effects.shape[2:]))
            return np.exp(-total_hazard(exposures, parameters, effects) - entrants.log_chance(parameters)[:, None])[
                :, None
            ]

        return weigh


def expected_value(trajectory: Trajectory, linked: Array, parameters: Parameters) -> Array:
    """Of a measurement, from the trajectory on the link scale; with trials, of the share."""
    if trajectory.family.is_additive:
        return linked
    zeros = np.zeros(len(linked), int)
    return trajectory.family.moments(Measurements(zeros, zeros, zeros + 1.0, zeros), linked, parameters)[0]
