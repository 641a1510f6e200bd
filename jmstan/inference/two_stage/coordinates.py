"""The mixed model's parameters as one unconstrained vector."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from jmstan.components.parameter import DF_RANGE
from jmstan.inference.posterior import Posterior
from jmstan.model.table import centring_matrix
from jmstan.support.arrays import Array, stack


@dataclass(frozen=True)
class Coordinates:
    """Unconstrained coordinates: the coefficients, the families' parameters, and Sigma's Cholesky factor.

    The factor is not logged, so a normal approximation stays sensible near a singular Sigma.
    """

    posterior: Posterior
    avoids_boundary: bool = False

    @cached_property
    def coefficients(self) -> list[str]:
        return [name for trajectory in self.posterior.frozen.trajectories for name in trajectory.coefficients]

    @cached_property
    def others(self) -> dict[str, bool]:
        """Each remaining scalar, and whether it is a df."""
        own = {name for t in self.posterior.frozen.trajectories for name in t.family.parameters.values()}
        return {row.name: row.role == "df" for row in self.posterior.table.free if row.name in own or row.role == "df"}

    @cached_property
    def centring(self) -> Array:
        """From the remaining scalars to what is bounded, such as the gaps between cut points."""
        rows = [row for row in self.posterior.table.free if row.name in self.others]
        return centring_matrix(rows).reshape(len(rows), len(rows))

    @cached_property
    def places(self) -> tuple[Array, ...]:
        blocks = self.posterior.frozen.effects.blocks
        return np.nonzero(np.tril(np.equal.outer(blocks, blocks)))

    def start(self) -> tuple[Array, Array]:
        """The pilot's point, and a matrix of steps of about one standard error."""
        pilot, distribution = self.posterior.pilot.parameters, self.posterior.frozen.effects
        rows = [row for row in self.posterior.table.rows if row.name in self.coefficients]
        centred = self.centring @ [pilot[name][0] for name in self.others]
        others = [
            special.logit((value - DF_RANGE[0]) / np.ptp(DF_RANGE)) if is_df else np.log(value)
            for value, is_df in zip(centred, self.others.values(), strict=True)
        ]
        factor = np.linalg.cholesky(distribution.covariance(pilot)[0])
        point = np.r_[stack(pilot, self.coefficients)[:, 0], others, factor[self.places]]
        steps = np.diag(
            np.r_[[row.unit for row in rows], np.ones(len(others)), np.linalg.norm(factor, axis=1)[self.places[0]]]
        )
        steps[: len(rows)] = np.linalg.solve(centring_matrix(rows).reshape(len(rows), len(rows)), steps[: len(rows)])
        return point, steps / np.sqrt(len(self.posterior.cohort))

    def factor(self, points: Array) -> Array:
        size = len(self.posterior.frozen.effects)
        factor = np.zeros((len(points), size, size))
        factor[:, self.places[0], self.places[1]] = points[:, -len(self.places[0]) :]
        return factor

    def parameters(self, points: Array) -> dict[str, Array]:
        """From (draws, coordinates)."""
        result = dict(zip([*self.coefficients, *self.others], points.T, strict=False))
        for name, is_df in self.others.items():
            result[name] = (
                DF_RANGE[0] + np.ptp(DF_RANGE) * special.expit(result[name]) if is_df else np.exp(result[name])
            )
        centred = np.reshape([result[name] for name in self.others], (len(self.others), len(points)))
        result |= dict(zip(self.others, np.linalg.solve(self.centring, centred), strict=True))
        factor = self.factor(points)
        return result | self.posterior.frozen.effects.describe(
            factor @ factor.mT * (1 + 1e-9 * np.eye(factor.shape[1]))
        )

    def penalty(self, point: Array) -> float:
        """Keeps a df off the ends of its range, where the likelihood is flat, and on request Sigma off singularity."""
        logits = point[len(self.coefficients) :][: len(self.others)][list(self.others.values())]
        diagonal = np.diag(self.factor(point[None])[0]) if self.avoids_boundary else np.ones(1)
        return float((special.log_expit(logits) + special.log_expit(-logits)).sum() + np.log(abs(diagonal)).sum())
