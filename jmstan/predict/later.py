"""Where a later measurement falls in its forecast from the earlier ones."""

from dataclasses import replace

import numpy as np

from jmstan.data.cohort import Cohort, MarkerVisits
from jmstan.inference.result import Result
from jmstan.model.likelihood import Likelihood
from jmstan.predict.cases import Cases
from jmstan.predict.forecast import Course, draw_later, later_log_sigma
from jmstan.predict.paths.sampler import covering
from jmstan.predict.resampling import Resampler
from jmstan.support.arrays import Array, average_draws
from jmstan.support.running import one_blas_thread

# A rank needs few: each draw has 16 particles or more.
DRAWS = 16


def rank_later_values(fit: Result, cohort: Cohort, number: int, rows: Array, known: Array, seed: int) -> Array:
    """(rows, 2): the forecast's probability of a value below each of a marker's `rows`, and of one not above it.

    Each forecast has the values up to its time in `known`. Only survivors are measured, so it is also given survival to
    the visit, and that visit's covariates. A value beyond a detection limit spans all the probability there.
    """
    visits, rng = cohort.markers[number], np.random.default_rng(seed)
    subject, time = visits.measurements.subject[rows], visits.time[rows]
    survived = np.maximum(cohort.follow_up.entry[subject], 0 if visits.before_followup else time)
    frozen = covering(fit.frozen, max(survived.max(initial=0), known.max(initial=0)))
    trajectory = frozen.trajectories[number]
    resampler, ranks = Resampler.of(fit, DRAWS, seed), np.full((len(rows), 2), np.nan)
    guide = average_draws(resampler.parameters)
    with one_blas_thread():
        for batch in Cases(cohort, subject, known).batches(np.arange(len(rows))):
            histories = _histories(cohort, visits, subject[batch], known[batch])

            def pose(
                chosen: Array, nodes: int, batch: Array = batch, histories: Cohort = histories
            ) -> tuple[Likelihood, Course]:
                some, at = histories.take(chosen), time[batch[chosen]]
                signal = trajectory.value(some.marker_covariates, np.arange(len(some)), at, at)
                history = Likelihood.of_survivors(frozen, some, survived[batch[chosen]], nodes, guide)
                return history, Course(signal, len(some), 1)

            past = Likelihood.of_markers(frozen, histories).markers[number]
            for particles in resampler.run(frozen.in_new_centre(histories), pose):
                for place, case in enumerate(batch[particles.subjects]):
                    own, later = past.subset(particles.subjects[[place]]), visits.measurements.take(rows[[case]], _ONE)
                    log_sigma = later_log_sigma(trajectory, histories, particles.subjects[place], time[[case]])
                    drawn = draw_later(rng, own, later, time[[case]], particles, place, log_sigma)
                    sides = drawn[0] < later.response, drawn[0] <= later.response
                    ranks[case] = [(particles.weights[place] * side).sum(axis=0).mean() for side in sides]
    censoring = visits.measurements.censoring[rows]
    ranks[censoring < 0, 0], ranks[censoring > 0, 1] = 0, 1
    return ranks


_ONE = np.zeros(1, int)


def _histories(cohort: Cohort, target: MarkerVisits, subject: Array, known: Array) -> Cohort:
    """The cases as subjects. `known` is on the target's clock, which may be that of before follow-up."""

    def history(visits: MarkerVisits) -> MarkerVisits:
        if not target.before_followup:
            return visits.take(subject, known)
        until = known if visits.before_followup else np.full(len(known), -np.inf)
        return replace(
            replace(visits, before_followup=False).take(subject, until), before_followup=visits.before_followup
        )

    return replace(cohort.take(subject), markers=tuple(map(history, cohort.markers)))
