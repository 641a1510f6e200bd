"""A marker's trajectory at chosen times, with credible and prediction bands."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from jmstan.arrays import Array, Parameters, average_draws, rows_of
from jmstan.cohort.cohort import Cohort, Measurements
from jmstan.maths.likelihood import Likelihood, MarkerTerm
from jmstan.maths.signals import Signal
from jmstan.prediction.cases import Cases, Effort, check_size, flags, marker_doubts
from jmstan.prediction.resampling import Particles, Resampler
from jmstan.prediction.risk import LEVELS, subject_stream

if TYPE_CHECKING:
    from jmstan.fit import Fit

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

    def of(self, chosen: Array) -> Course:
        return Course(self.signal.take(*rows_of(self.signal.subject, chosen)), len(chosen), self.times)

    def evaluate(self, parameters: Parameters, effects: Array) -> Array:
        values = self.signal.evaluate(parameters, effects)
        return values.reshape(self.size, self.times, *values.shape[1:])


def forecast_marker(fit: Fit, cases: Cases, number: int, times: Array, effort: Effort) -> pd.DataFrame:
    check_size(len(cases) * len(times))
    frozen, trajectory = fit.frozen, fit.frozen.trajectories[number]
    summaries = np.full((len(cases), len(times), len(_COLUMNS)), np.nan)
    poor, doubts = np.zeros((len(cases), 1), bool), np.zeros((len(cases), 2), bool)
    resampler = Resampler.of(fit, effort.draws, effort.seed)
    guide = average_draws(resampler.parameters)
    trials = trajectory.marker.trials if isinstance(trajectory.marker.trials, int) else 1
    zeros = np.zeros(1, int)
    future = Measurements(zeros, zeros, zeros + float(trials), zeros)

    with threadpool_limits(1):
        for rows in cases.batches():
            cohort = cases.histories(rows)

            def pose(
                chosen: Array, nodes: int, rows: Array = rows, cohort: Cohort = cohort
            ) -> tuple[Likelihood, Course]:
                some, at = cohort.take(chosen), np.tile(times, len(chosen))
                signal = trajectory.value(some.marker_covariates, np.arange(len(some)).repeat(len(times)), at, at)
                history = Likelihood.of_survivors(frozen, some, cases.landmark[rows[chosen]], nodes, guide)
                return history, Course(signal, len(some), len(times))

            doubts[rows] = marker_doubts(frozen, cohort)
            past = Likelihood.of_markers(frozen, cohort).markers[number]
            for particles in resampler.run(len(rows), pose):
                streams = [subject_stream(effort.seed, name) for name in cohort.ids[particles.subjects]]
                bands = particles.quantiles(LEVELS[1:], _measurements(past, future, particles, streams))
                summaries[rows[particles.subjects]] = np.dstack(
                    [particles.mean, particles.quantiles(LEVELS), bands, particles.mcse]
                )
                poor[rows[particles.subjects], 0] = particles.poor

    table = pd.DataFrame({"id": cases.ids.repeat(len(times)), "landmark": cases.landmark.repeat(len(times))})
    table["marker"], table["time"] = trajectory.marker.name, np.tile(times, len(cases))
    table[_COLUMNS] = summaries.reshape(-1, len(_COLUMNS))
    extrapolated = (times > frozen.state["follow_up"]) & (not trajectory.marker.before_followup)
    return table.assign(flag=flags(fit, cases, extrapolated, doubts, poor))


def _measurements(
    past: MarkerTerm, future: Measurements, particles: Particles, streams: list[np.random.Generator]
) -> Array:
    drawn = []
    for place, stream in enumerate(streams):
        own = past.of(particles.subjects[place : place + 1])
        with np.errstate(all="ignore"):
            errors = own.data.response[:, None, None] - own.signal.evaluate(
                particles.parameters, particles.effects[place, None]
            )
            # The same noise at every time gives smooth bands.
            means = particles.values[place][:, None]
            drawn.append(
                [own.family.draw_next(copy.deepcopy(stream), future, m, particles.parameters, errors)[0] for m in means]
            )
    return np.array(drawn)
