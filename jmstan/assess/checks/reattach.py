"""Give a loaded fit its training data back, with the subjects' effects drawn again from their conditionals."""

from dataclasses import replace

import numpy as np

from jmstan.data.cohort import Cohort
from jmstan.inference.draws import Draws
from jmstan.inference.result import Result
from jmstan.model.frozen import completed
from jmstan.model.likelihood import Likelihood
from jmstan.predict.particles import particles_by_chunk
from jmstan.predict.proposal import propose
from jmstan.support.arrays import average_draws
from jmstan.support.errors import InputError
from jmstan.support.running import one_blas_thread

DRAWS = 200
PARTICLES = 32


def reattach(fit: Result, cohort: Cohort) -> Result:
    if not fit.frozen.training.is_of(cohort):
        raise InputError("These tables are not the data that the model was fitted to.")
    chains, count = fit.draws.parameters[fit.names[0]].shape
    thinning = max(1, chains * count // DRAWS)
    parameters = Draws({name: x[:, ::thinning] for name, x in fit.draws.parameters.items()}).flat
    guide, seed, kept = average_draws(parameters), fit.options.seed, len(parameters[fit.names[0]])
    rng, effects = np.random.default_rng(seed), np.empty((len(cohort), fit.frozen.width, kept), np.float32)
    with one_blas_thread():
        likelihood = Likelihood.of_outcomes(fit.frozen, cohort, max(fit.diagnostics.nodes, 3), guide)
        for chunk, particles, log_weights in particles_by_chunk(
            likelihood, propose(likelihood, guide), parameters, PARTICLES, rng
        ):
            picks = (log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=1)
            effects[chunk] = np.take_along_axis(particles, picks[:, None, None], axis=2)[:, :, 0]
    by_chain = effects.transpose(2, 0, 1).reshape(chains, -1, *effects.shape[:2])
    draws = replace(fit.draws, effects=by_chain, thinning=thinning)
    return replace(fit, frozen=completed(fit.frozen, cohort), cohort=cohort, draws=draws)
