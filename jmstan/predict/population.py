"""A population's incidence and mean markers, for each posterior draw, with the subjects' effects integrated out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from jmstan.components.families.base import Measurements
from jmstan.data.cohort import Cohort
from jmstan.model.frozen import FrozenModel
from jmstan.model.trajectory import Trajectory
from jmstan.predict.paths.sampler import covering
from jmstan.predict.risk import incidences
from jmstan.support.arrays import Array, Parameters, average_draws, batches, count_draws, select_draws, snapped
from jmstan.support.quadrature import Intervals

# The least number of points for the effects, over all subjects together.
POINTS = 2048
POINTS_AT_ONCE, DRAWS_AT_ONCE = 256, 32
NODES = 2
# The normal scores at which the mixing weight of t effects is tabulated.
_SCORES = np.linspace(-6, 6, 241)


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
        lived = np.zeros_like(risks[:, :, 0])
        for rows, scores in self._scores():
            intervals, widths = Intervals.between(self.edges[rows]), np.diff(self.edges[rows])[:, :, None]
            exposures = [[each.over(arm.take(rows), intervals, NODES, guide) for each in hazards] for arm in self.arms]
            for span, some, effects in self._effects(scores, parameters):
                for number, parts in enumerate(exposures):
                    steps = [part.cumulative(some, effects, slots) for part in parts]
                    total = np.sum(steps, axis=0)
                    failed = incidences(steps)
                    risks[number, :, :, span] += np.stack([x.mean(axis=2).sum(axis=0) for x in failed], axis=1)
                    # Exact for a hazard that is constant within the slot.
                    alive = special.exprel(-total)
                    alive[:, 1:] *= 1 - sum(x[:, :-1] for x in failed)
                    lived[number, :, span] += (alive.mean(axis=2) * widths).sum(axis=0)
        return risks / len(self.edges), lived.cumsum(axis=1) / len(self.edges)

    def mean_marker(self, number: int, parameters: Parameters) -> Array:
        """(arms, edges, draws): the mean of a measurement, had everyone stayed event-free."""
        trajectory, count = self.frozen.trajectories[number], self.edges.shape[1]
        means = np.zeros((len(self.arms), count, count_draws(parameters)))
        is_linear = trajectory.family.is_additive and not trajectory.marker.curve_labels
        # The effects of a linear marker average to zero.
        for rows, scores in self._scores(at_zero=is_linear):
            subject, time = np.arange(len(rows)).repeat(count), self.edges[rows].ravel()
            signals = [trajectory.value(arm.take(rows).marker_covariates, subject, time, time) for arm in self.arms]
            for span, some, effects in self._effects(scores, parameters):
                for arm, signal in enumerate(signals):
                    values = expected_value(trajectory, signal.evaluate(some, effects), some).mean(axis=1)
                    means[arm, :, span] += values.reshape(len(rows), count, -1).sum(axis=0)
        return means / len(self.edges)

    def _scores(self, at_zero: bool = False) -> Iterator[tuple[Array, Array]]:
        """Some subjects at a time, with their (subjects, 1 + effects, points) scores. The first is for the t weight."""
        each = 1 if at_zero else 2 ** int(np.ceil(np.log2(max(POINTS / len(self.edges), 1))))
        sobol, step = stats.qmc.Sobol(1 + self.frozen.width, seed=self.seed), max(POINTS_AT_ONCE // each, 1)
        for first in range(0, len(self.order), step):
            rows = self.order[first : first + step]
            # Half a step of Sobol's grid keeps a point off zero.
            points = special.ndtri(sobol.random(step * each) + 2.0**-31)[: len(rows) * each] * (not at_zero)
            yield rows, points.reshape(len(rows), each, -1).transpose(0, 2, 1)

    def _effects(self, scores: Array, parameters: Parameters) -> Iterator[tuple[slice, Parameters, Array]]:
        """Some draws at a time, with the (subjects, effects, points, draws) effects that have these scores."""
        distribution = self.frozen.effects
        for draws in batches(count_draws(parameters), DRAWS_AT_ONCE):
            span, some = slice(draws[0], draws[-1] + 1), select_draws(parameters, draws)
            effects = np.empty((len(scores), self.frozen.width, scores.shape[2], len(draws)))
            factor, own = np.linalg.cholesky(distribution.covariance(some)), scores[:, 1:]
            effects[:, : len(distribution)] = np.einsum("dij,njp->nipd", factor, own[:, : len(distribution)])
            if (df := distribution.df(some)) is not None:
                logs = np.log(df[:, None] / stats.chi2.isf(special.ndtr(_SCORES), df[:, None])) / 2
                effects[:, : len(distribution)] *= np.exp(
                    np.stack([np.interp(scores[:, :1], _SCORES, x) for x in logs], -1)
                )
            for drift in self.frozen.drifts:
                (decay, sd), path = drift.steps(some), np.zeros(1)
                for k, place in enumerate(range(drift.effects.start, drift.effects.stop)):
                    effects[:, place] = path = decay[k] * path + sd[k] * own[:, place, :, None]
            yield span, some, effects


def expected_value(trajectory: Trajectory, linked: Array, parameters: Parameters) -> Array:
    """Of a measurement, from the trajectory on the link scale; with trials, of the share."""
    zeros = np.zeros(len(linked), int)
    return trajectory.family.moments(Measurements(zeros, zeros, zeros + 1.0, zeros), linked, parameters)[0]
