"""The sampler of Murawska et al.: independence Metropolis-Hastings for the effects, given the markers alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jmstan.components.mixing import log_spherical, mixing_scale
from jmstan.inference.two_stage.mixed_model import MixedFit
from jmstan.support.arrays import Array, Parameters, count_draws

DF = np.array([4.0])
ACCEPTANCE = 0.5
SCALES = np.geomspace(0.8, 3.2, 7)
CALIBRATION_STEPS = 6


@dataclass
class Chains:
    """Several chains side by side. The proposal is a t at the empirical Bayes mode, with its covariance scaled."""

    stage_one: MixedFit
    scales: Array  # one for each chain
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.roots = np.linalg.cholesky(np.linalg.inv(self.stage_one.quadrature.precisions))
        self.effects, self.log_proposal = self._propose()

    @classmethod
    def calibrated(cls, stage_one: MixedFit, count: int, rng: np.random.Generator) -> Chains:
        """Scaled in a short run to accept about half, then run in for as long."""
        trial = cls(stage_one, SCALES, rng)
        rates = np.mean([trial.step(stage_one.estimate) for _ in range(CALIBRATION_STEPS)][2:], axis=0)
        wide = slice(rates.argmax(), None)
        chains = cls(stage_one, np.full(count, np.interp(-ACCEPTANCE, -rates[wide], SCALES[wide])), rng)
        for _ in range(CALIBRATION_STEPS):
            chains.step(stage_one.estimate)
        return chains

    def step(self, parameters: Parameters) -> Array:
        """One update of every subject in every chain. Gives each chain's acceptance rate."""
        if count_draws(parameters) == 1:
            parameters = {name: np.repeat(value, len(self.scales)) for name, value in parameters.items()}
        effects, log_proposal = self._propose()
        likelihood = self.stage_one.quadrature.coordinates.posterior.markers
        new, old = likelihood.log_joint(parameters, np.concatenate([effects, self.effects], axis=2)).swapaxes(0, 1)
        accept = new - log_proposal > old - self.log_proposal - self.rng.exponential(size=new.shape)
        self.effects = np.where(accept[:, None, None], effects, self.effects)
        self.log_proposal = np.where(accept, log_proposal, self.log_proposal)
        return accept.mean(axis=0)

    def _propose(self) -> tuple[Array, Array]:
        modes = self.stage_one.quadrature.modes
        noise = self.rng.standard_normal((*modes.shape, len(self.scales)))
        noise *= mixing_scale(self.rng, DF, (len(modes), 1, len(self.scales)))
        effects = modes[:, :, None] + self.roots @ noise * self.scales
        return effects[:, :, None], log_spherical((noise**2).sum(axis=1), modes.shape[1], DF)
