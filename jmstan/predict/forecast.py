"""A marker's trajectory at chosen times, with credible and prediction bands."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jmstan.components.families.base import Measurements
from jmstan.data.cohort import Cohort
from jmstan.inference.result import Result
from jmstan.model.likelihood import Likelihood, MarkerTerm, with_sigma
from jmstan.model.signals import LinearSignal, Signal
from jmstan.model.trajectory import Trajectory
from jmstan.predict.cases import Cases, Effort, check_size
from jmstan.predict.paths.gaussian import Errors
from jmstan.predict.paths.sampler import covering
from jmstan.predict.resampling import Particles, Resampler
from jmstan.predict.risk import LEVELS, start_flags, subject_stream
from jmstan.predict.support import flag_forecast
from jmstan.support.arrays import Array, Parameters, at_most, average_draws, rows_of
from jmstan.support.running import one_blas_thread

_COLUMNS = ["mean", "median", "lower", "upper", "predicted_lower", "predicted_upper", "mcse"]


@dataclass(frozen=True)
class Course:
    """One marker's trajectory at the same number of times for each subject."""

    signal: Signal
    size: int
    times: int

    @property
    def rows(self) -> Array:
        return np.full(self.size, self.times)

    def subset(self, chosen: Array) -> Course:
        return Course(self.signal.take(*rows_of(self.signal.subject, chosen)), len(chosen), self.times)

    def evaluate(self, parameters: Parameters, effects: Array) -> Array:
        values = self.signal.evaluate(parameters, effects)
        return values.reshape(self.size, self.times, *values.shape[1:])


def forecast_marker(fit: Result, cases: Cases, number: int, times: Array, effort: Effort) -> pd.DataFrame:
    check_size(len(cases) * len(times))
    frozen = covering(fit.frozen, max(times.max(), cases.landmark.max(initial=0)))
    trajectory = frozen.trajectories[number]
    summaries = np.full((len(cases), len(times), len(_COLUMNS)), np.nan)
    poor, flags = np.zeros(len(cases), bool), start_flags(fit, cases, len(times))
    resampler = Resampler.of(fit, effort.draws, effort.seed)
    guide = average_draws(resampler.parameters)
    with one_blas_thread():
        for rows in cases.batches(flags.answered):
            cohort = cases.histories(rows)

            def pose(
                chosen: Array, nodes: int, rows: Array = rows, cohort: Cohort = cohort
            ) -> tuple[Likelihood, Course]:
                some, at = cohort.take(chosen), np.tile(times, len(chosen))
                signal = trajectory.value(some.marker_covariates, np.arange(len(some)).repeat(len(times)), at, at)
                history = Likelihood.of_survivors(frozen, some, cases.landmark[rows[chosen]], nodes, guide)
                return history, Course(signal, len(some), len(times))

            past = Likelihood.of_markers(frozen, cohort).markers[number]
            for particles in resampler.run(frozen.in_new_centre(cohort), pose):
                streams = [subject_stream(effort.seed, name) for name in cohort.ids[particles.subjects]]
                drawn = _measurements(past, trajectory, cohort, times, particles, streams)
                bands = particles.quantiles(LEVELS[1:], drawn)
                summaries[rows[particles.subjects]] = np.dstack(
                    [particles.mean, particles.quantiles(LEVELS), bands, particles.mcse]
                )
                poor[rows[particles.subjects]] = particles.poor

    table = pd.DataFrame({"id": cases.ids.repeat(len(times)), "landmark": cases.landmark.repeat(len(times))})
    table["marker"], table["time"] = trajectory.marker.name, np.tile(times, len(cases))
    table[_COLUMNS] = summaries.reshape(-1, len(_COLUMNS))
    extrapolated = ~at_most(times, frozen.training.follow_up) & (not trajectory.marker.before_followup)
    flags.caution("past the training follow-up", extrapolated[None])
    flag_forecast(flags, frozen, number, summaries[:, :, _COLUMNS.index("median")])
    flags.caution("poor resampling", poor)
    table["flag"], table.attrs["counts"] = flags.texts(), cases.counts
    return table


def _measurements(
    past: MarkerTerm,
    trajectory: Trajectory,
    cohort: Cohort,
    times: Array,
    particles: Particles,
    streams: list[np.random.Generator],
) -> Array:
    """New measurements, with the trials or the exposure of the subject's last; none if there is no such number."""
    drawn: list[Any] = []
    marker = trajectory.marker
    for place, stream in enumerate(streams):
        own = past.subset(particles.subjects[place : place + 1])
        trials = (
            own.data.trials[-1:]
            if isinstance(marker.trials, str) or marker.offset
            else np.array([marker.trials or 1.0])
        )
        if not len(trials):
            drawn.append(np.full(particles.values[place].shape, np.nan))
            continue
        future = Measurements(np.zeros(1, int), np.zeros(1), trials, np.zeros(1, int))
        log_sigma = later_log_sigma(trajectory, cohort, particles.subjects[place], times)
        drawn.append(draw_later(stream, own, future, times, particles, place, log_sigma))
    return np.array(drawn)


def later_log_sigma(trajectory: Trajectory, cohort: Cohort, subject: int, times: Array) -> LinearSignal | None:
    """Of one subject, who is numbered 0 in it."""
    signal = trajectory.log_sigma_at(cohort.marker_covariates, np.full(len(times), subject), times, times)
    return signal and replace(signal, subject=np.zeros(len(times), int))


def draw_later(
    rng: np.random.Generator,
    own: MarkerTerm,
    future: Measurements,
    times: Array,
    particles: Particles,
    place: int,
    log_sigma: LinearSignal | None,
) -> Array:
    """(times, particles, draws): new measurements of the subject at that place, whose past values are `own`."""
    parameters, shape = particles.parameters, particles.values[place].shape
    means, effects = map(particles.by_parameters, (particles.values[place], particles.effects[place, None]))
    with np.errstate(all="ignore"):
        errors = own.data.response[:, None, None] - own.signal.evaluate(parameters, effects)
        if own.transient and len(errors):
            # Shortly after the last visit, some of its transient is left. A time before it gets a whole new error.
            gaps = np.where(at_most(own.time[-1], times), np.maximum(times - own.time[-1], 0), np.inf)
            left = np.exp(-gaps[:, None, None] / parameters[own.transient.range_name])
            mean, variance = Errors.of(own, parameters).last_transient(errors)
            explained = left**2 * (own.transient.sd(parameters) ** 2 - variance)
            sd = np.sqrt(own.family.get("sigma", parameters) ** 2 - explained)
            return (means + left * mean + sd * rng.standard_normal(mean.shape)).reshape(shape)
        # The same noise at every time gives smooth bands.
        start, drawn = rng.bit_generator.state, np.empty(means.shape)
        for row, mean in enumerate(means):
            rng.bit_generator.state = start
            at = log_sigma and log_sigma.take(np.array([row]), future.subject)
            given = with_sigma(own.family, at, parameters, effects)
            drawn[row] = own.family.draw_next(rng, future, mean[None], given, errors)[0]
    return drawn.reshape(shape)
