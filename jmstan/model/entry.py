"""Under delayed entry: each subject's chance of surviving from the origin to its entry, whatever its effects.

That is an integral over all effects, but survival changes mostly along one direction of them. So a few points lie
evenly along it, where it matters, and take quasi-random values across it. Each subject has its own, so their errors
cancel over the cohort.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from jmstan.data.cohort import Cohort
from jmstan.model.frozen import FrozenModel
from jmstan.model.hazard import HazardAt
from jmstan.model.scores import effects_at
from jmstan.support.arrays import Array, Parameters, average_draws, batches, count_draws, select_draws, spread
from jmstan.support.errors import InputError
from jmstan.support.quadrature import Intervals

MOST_POINTS = 128
HEAVY_TAILS = 4  # times the points, as t effects also act across the direction
LINE = np.linspace(-7, 7, 71)  # in SDs along the direction
STEP = 0.1
LOWER, POINTS_AT_A_DISTANCE = 4, 12
LEAST_CHANCE = 0.01  # of entry, as a geometric mean
CELLS, SUBJECTS_AT_ONCE = 2_000_000, 200
FORGETTING, MOST_STEPS = 6, 200


@dataclass(frozen=True)
class Entrants:
    """The subjects who enter after the origin. Each one's chance is `rest` plus its points' weighted survival."""

    frozen: FrozenModel
    late: Array  # their places in the cohort
    size: int  # of the cohort
    exposures: tuple[HazardAt, ...]
    scores: Array  # (subjects, effects, points)
    weights: Array  # (subjects, points)
    rest: Array  # what lies beyond the points, and hardly depends on the parameters

    @classmethod
    def of(cls, frozen: FrozenModel, cohort: Cohort, nodes: int, guide: Parameters) -> Entrants | None:
        """More nodes bring more points, so the quadrature check covers both. `guide` only places them."""
        late = frozen.late_entrants(cohort)
        if not len(late):
            return None
        late = late[np.argsort(cohort.follow_up.entry[late], kind="stable")]
        entry, count = cohort.follow_up.entry[late], min(2 * max(nodes // 2 + 2, 2 * nodes - 10), MOST_POINTS)
        count *= 1 if frozen.effects.df(guide) is None else HEAVY_TAILS
        # A wait for entry is shorter than follow-up from the origin, so it needs fewer nodes.
        exposures = before_entry(frozen, cohort.take(late, entry), min(nodes - nodes // 3, 4 + nodes // 4), guide)
        return cls(frozen, late, len(cohort), exposures, *_points(frozen, exposures, len(late), count, guide))

    def subset(self, chosen: Array) -> Entrants:
        exposures = tuple(part.subset(chosen) for part in self.exposures)
        arrays = self.scores[chosen], self.weights[chosen], self.rest[chosen]
        return Entrants(self.frozen, self.late[chosen], self.size, exposures, *arrays)

    def log_chance(self, parameters: Parameters) -> Array:
        """(subjects of the cohort, draws)."""
        result = np.zeros((self.size, count_draws(parameters)))
        rows = sum(len(part.points) for part in self.exposures) + self.scores[..., 0].size
        for draws in batches(result.shape[1], max(CELLS // (rows * self.weights.shape[1]), 1)):
            some = select_draws(parameters, draws)
            survival = np.exp(-total_hazard(self.exposures, some, effects_at(self.frozen, self.scores, some)))
            result[self.late[:, None], draws] = np.log(
                np.einsum("np,npd->nd", self.weights, survival) + self.rest[:, None]
            )
        return result


def before_entry(frozen: FrozenModel, cohort: Cohort, nodes: int, guide: Parameters) -> tuple[HazardAt, ...]:
    """Each cause's hazard from the origin to each subject's entry."""
    followed = frozen.from_origin(cohort)
    waits = Intervals.between(np.column_stack([followed.follow_up.entry, cohort.follow_up.entry]))
    return tuple(hazard.over(followed, waits, nodes, guide) for hazard in frozen.hazards)


def total_hazard(exposures: tuple[HazardAt, ...], parameters: Parameters, effects: Array) -> Array:
    """(subjects, particles, draws). Where a curve is undefined nobody survives."""
    with np.errstate(all="ignore"):
        return np.fmin(np.sum([part.cumulative(parameters, effects)[:, 0] for part in exposures], axis=0), 500)


def _points(
    frozen: FrozenModel, exposures: tuple[HazardAt, ...], size: int, count: int, guide: Parameters
) -> tuple[Array, Array, Array]:
    def hazard(scores: Array) -> Array:
        step = max(CELLS // (sum(len(part.points) for part in exposures) + size * frozen.width), 1)
        effects = (effects_at(frozen, scores[..., some], guide) for some in batches(scores.shape[2], step))
        return np.hstack([total_hazard(exposures, guide, part)[..., 0] for part in effects])

    # The direction is that of the log hazard's gradient, where the chance responds most to a change of the hazard.
    moves, mass = STEP * np.eye(frozen.width), special.softmax(-(LINE**2) / 2)
    centre = np.zeros((size, frozen.width, 1))
    for _ in range(2):
        slopes = np.log(hazard(centre + moves) + 1e-300) - np.log(hazard(centre - moves) + 1e-300) + 1e-9
        direction = (slopes / np.linalg.norm(slopes, axis=1, keepdims=True))[:, :, None]
        along = hazard(direction * LINE)
        response = (along * np.exp(-along) + 1e-200) * mass
        response /= (whole := response.sum(axis=1, keepdims=True))
        centre = direction * (response @ LINE)[:, None, None]

    # The points cover all but the tails of that response. The last stands for everyone at higher risk, so it lies
    # where nobody survives even if the hazard is much lower. Errors then overstate the chance, and attract no chain.
    tail, lumped = 1e-3 * np.exp(-np.sqrt(count)), (along * np.exp(-along / LOWER) + 1e-200) * special.ndtr(-LINE)
    low = LINE[(response[:, :-1].cumsum(axis=1) < tail).sum(axis=1), None]
    high = LINE[::-1][(lumped[:, :0:-1].cumsum(axis=1) < 100 * tail * whole).sum(axis=1), None]
    uniform = stats.qmc.Sobol(1 + frozen.width, seed=0).random_base2(int(np.ceil(np.log2(size))))[:size]
    spacing = np.maximum(high - low, 1) / (count - 0.5)
    places = low + spacing * (np.arange(count) + uniform[:, :1])
    weights = spacing * stats.norm.pdf(places)
    weights[:, -1] += special.ndtr(-places[:, -1] - spacing[:, 0] / 2)
    chance = np.exp(-along) @ mass
    rest = np.maximum(chance - (weights * np.exp(-hazard(direction * places[:, None]))).sum(axis=1), 1e-6 * chance)

    # Neighbouring points lie on opposite sides of the line. A few distances, each taken all along it, cancel best.
    distances = max(count // POINTS_AT_A_DISTANCE, 1) if frozen.effects.df(guide) is None else count // 2
    steps = stats.qmc.Halton(frozen.width, seed=0).random(distances)[np.arange(count // 2) % distances]
    lattice = uniform[:, 1:, None] + steps.T
    across = special.ndtri(np.clip(abs(2 * (lattice % 1) - 1), 1e-9, 1 - 1e-9))
    across = np.kron(across - direction * (direction * across).sum(axis=1, keepdims=True), [1, -1])
    return direction * places[:, None] + across, weights, rest


def draw_entrants(frozen: FrozenModel, cohort: Cohort, parameters: Parameters, rng: np.random.Generator) -> Array:
    """(subjects, effects and paths, 1, draws): new effects for subjects like these, given that they entered."""

    def draw(size: int) -> Array:
        paths = [drift.draw(rng, parameters, size) for drift in frozen.drifts]
        return np.concatenate([frozen.effects.draw(rng, parameters, size), *paths], axis=1)

    effects, late = draw(len(cohort)), frozen.late_entrants(cohort)
    for rows in (late[some] for some in batches(len(late), SUBJECTS_AT_ONCE)) if len(late) else ():
        exposures = before_entry(frozen, cohort.take(rows), 2 if frozen.drifts else 4, average_draws(parameters))
        hazard = total_hazard(exposures, parameters, effects[rows])
        # Metropolis steps. Each forgets the start with at least the chance of entry.
        for _ in range(int(min(FORGETTING / np.exp(-hazard).mean(axis=(1, 2)).min(), MOST_STEPS))):
            other = draw(len(rows))
            reached = total_hazard(exposures, parameters, other)
            moves = reached - hazard < rng.exponential(size=hazard.shape)
            effects[rows], hazard = np.where(moves[:, None], other, effects[rows]), np.where(moves, reached, hazard)
    return effects


def check_entry(frozen: FrozenModel, cohort: Cohort) -> None:
    """A Cox baseline's jumps are integrated out, which the chances of entry would not allow."""
    if len(frozen.late_entrants(cohort)) and any(baseline.has_jumps for baseline in frozen.baselines):
        raise InputError(
            "Subjects enter at different times, and a Cox baseline cannot correct for those who were lost before "
            'entry. Use baseline="spline" with method="nuts". Or give the model entry="conditional", whose marker '
            "parameters describe only those who entered."
        )


def check_chances(frozen: FrozenModel, cohort: Cohort, estimate: Parameters) -> None:
    """Entrants can pass for the far tail of ever sicker populations, and a fit that goes that way has no end."""
    entrants = Entrants.of(frozen, cohort.take(spread(len(cohort), SUBJECTS_AT_ONCE)), 4, estimate)
    if entrants and not entrants.log_chance(estimate).mean() > np.log(LEAST_CHANCE):
        raise InputError(
            f"The correction for delayed entry runs off to a population at {frozen.model.time} = {frozen.origin:.4g} "
            f"of which under {LEAST_CHANCE:.0%} would live to enter, as when subjects' own slopes are carried back "
            'over decades. Give the model entry="conditional", or drop the slopes, or count time from entry.'
        )
