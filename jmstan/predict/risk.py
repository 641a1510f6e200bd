"""The risk of each cause within a horizon after a landmark."""

from __future__ import annotations

import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jmstan.data.cohort import Cohort
from jmstan.formula.frame import label
from jmstan.inference.result import Result
from jmstan.model.frozen import FrozenModel
from jmstan.model.hazard import HazardAt
from jmstan.model.likelihood import Likelihood
from jmstan.predict.cases import Cases, Effort, check_size
from jmstan.predict.flags import Flags
from jmstan.predict.paths.sampler import covering
from jmstan.predict.resampling import Resampler
from jmstan.predict.support import flag_forecast, flag_histories, flag_windows
from jmstan.predict.units import check_question_times
from jmstan.support.arrays import Array, Parameters, at_most, average_draws, snapped
from jmstan.support.errors import InputError
from jmstan.support.quadrature import Intervals
from jmstan.support.running import one_blas_thread

LEVELS = (0.5, 0.025, 0.975)
LARGEST_ERROR = 0.008


@dataclass(frozen=True)
class Windows:
    """Each cause's hazard over consecutive slots after the landmark; every `steps`-th slot ends a horizon."""

    size: int
    exposures: tuple[HazardAt, ...]
    slots: int
    steps: int

    @classmethod
    def after(
        cls, frozen: FrozenModel, cohort: Cohort, landmark: Array, horizons: Array, nodes: int, guide: Parameters
    ) -> Windows:
        # Competing causes share each slot's failures in proportion to their hazards, which needs short slots.
        steps = 2 * nodes if len(frozen.hazards) > 1 else 1
        edges = np.interp(
            np.arange(len(horizons) * steps + 1) / steps, np.arange(len(horizons) + 1), np.r_[0, horizons]
        )
        intervals = Intervals.between(snapped(landmark[:, None] + edges, frozen.jumps))
        inner = nodes if steps == 1 else min(nodes // 3 + 1, 5)
        exposures = tuple(hazard.over(cohort, intervals, inner, guide) for hazard in frozen.hazards)
        return cls(len(cohort), exposures, len(edges) - 1, steps)

    @property
    def rows(self) -> Array:
        owners = np.concatenate([part.points.subject for part in self.exposures])
        return np.bincount(owners, minlength=self.size) + self.slots

    def subset(self, chosen: Array) -> Windows:
        return Windows(len(chosen), tuple(part.subset(chosen) for part in self.exposures), self.slots, self.steps)

    def evaluate(self, parameters: Parameters, effects: Array) -> Array:
        """(subjects, horizons x causes, particles, draws): the cumulative incidences."""
        hazards = [part.cumulative(parameters, effects, self.slots) for part in self.exposures]
        ends = [risk[:, self.steps - 1 :: self.steps] for risk in incidences(hazards)]
        return ends[0] if len(ends) == 1 else np.stack(ends, axis=2).reshape(len(effects), -1, *ends[0].shape[2:])


def incidences(hazards: list[Array]) -> list[Array]:
    """Each cause's cumulative incidence at the end of each slot (axis 1), from its hazard over the slots."""
    if len(hazards) == 1:
        return [-np.expm1(-_accumulate(hazards[0]))]
    total = np.sum(hazards, axis=0)
    survived = np.exp(-_accumulate(np.concatenate([np.zeros_like(total[:, :1]), total[:, :-1]], axis=1)))
    failing = survived * -np.expm1(-total) / np.maximum(total, 1e-300)
    return [np.minimum(_accumulate(failing * hazard), 1) for hazard in hazards]


def _accumulate(slots: Array) -> Array:
    """A cumulative sum over axis 1 in place, which is several times as fast as NumPy's on an outer axis."""
    for slot in range(1, slots.shape[1]):
        slots[:, slot] += slots[:, slot - 1]
    return slots


def predict_risk(
    fit: Result, cases: Cases, horizons: Array, effort: Effort, keep_draws: bool = False
) -> tuple[pd.DataFrame, Array | None]:
    """The table of risks, and on request each row's risk for each posterior draw."""
    frozen, causes, draws = fit.frozen, [cause.name for cause in fit.model.causes], effort.draws
    if fit.model.is_binary and (cases.landmark.any() or (horizons != 1).any()):
        raise InputError("A binary outcome has no time. Its probability is the risk at landmark=0, horizon=1.")
    shape = (len(cases), len(horizons) * len(causes))
    check_size(shape[0] * shape[1] * (draws // 10 if keep_draws else 1))
    if cases.rules.check_units and len(cases) and not fit.model.is_binary:
        check_question_times(frozen, cases.landmark, horizons)
    summaries, kept = np.full((*shape, 5), np.nan), np.full((*shape, draws if keep_draws else 0), np.nan)
    poor, ends = np.zeros(len(cases), bool), np.full((len(frozen.trajectories), len(cases), len(horizons)), np.nan)
    resampler, flags = Resampler.of(fit, draws, effort.seed, LARGEST_ERROR), start_flags(fit, cases, shape[1])
    flag_windows(flags, frozen, cases, horizons)
    batches = cases.batches(flags.answered)
    tasks = (
        (rows, (frozen, resampler, cases.histories(rows), cases.landmark[rows], horizons, keep_draws))
        for rows in batches
    )
    with one_blas_thread():
        for rows, result in effort.workers.run(_batch, tasks, len(batches)):
            if isinstance(result, Exception):
                raise result
            summaries[rows], kept[rows], poor[rows], ends[:, rows] = result
    # Past follow-up everything is extrapolated, which has a flag of its own.
    ends[:, ~at_most(cases.landmark[:, None] + horizons, frozen.training.follow_up)] = np.nan
    for marker, values in enumerate(ends):
        flag_forecast(flags, frozen, marker, values.repeat(len(causes), axis=1))
    flags.caution("poor resampling", poor)
    summaries[flags.withheld], kept[flags.withheld] = np.nan, np.nan
    horizon = np.repeat(horizons, len(causes))
    table = pd.DataFrame({"id": cases.ids.repeat(shape[1]), "landmark": cases.landmark.repeat(shape[1])})
    table["horizon"] = np.tile(horizon, len(cases))
    if fit.model.names_causes:
        table["cause"] = np.tile(causes, len(cases) * len(horizons))
    table[["risk", "median", "lower", "upper", "mcse"]] = summaries.reshape(-1, 5)
    table["flag"], table.attrs["counts"] = flags.texts(), cases.counts
    return table, kept.reshape(-1, draws) if keep_draws else None


def start_flags(fit: Result, cases: Cases, columns: int) -> Flags:
    flags = Flags((len(cases), columns))
    flags.caution("the fit did not converge", not fit.converged)
    flags.caution("prior only", fit.options.prior_only)
    flag_histories(flags, fit.frozen, cases, average_draws(fit.draws.flat))
    return flags


def _batch(
    frozen: FrozenModel, resampler: Resampler, cohort: Cohort, landmark: Array, horizons: Array, keep_draws: bool
) -> tuple[Array, Array, Array, Array]:
    guide, shape = average_draws(resampler.parameters), (len(cohort), len(horizons) * len(frozen.hazards))
    summaries, kept = np.empty((*shape, 5)), np.empty((*shape, resampler.draws * keep_draws))
    poor = np.empty(len(cohort), bool)

    landmark = snapped(landmark, frozen.jumps)
    frozen = covering(frozen, landmark.max() + horizons.max())
    modes = np.empty((len(cohort), frozen.width))

    def pose(chosen: Array, nodes: int) -> tuple[Likelihood, Windows]:
        some = cohort.take(chosen)
        history = Likelihood.of_survivors(frozen, some, landmark[chosen], nodes, guide)
        return history, Windows.after(frozen, some, landmark[chosen], horizons, nodes, guide)

    for particles in resampler.run(frozen.in_new_centre(cohort), pose):
        done = particles.subjects
        modes[done] = particles.modes
        summaries[done] = np.dstack([particles.mean.clip(0, 1), particles.quantiles(LEVELS), particles.mcse])
        poor[done] = particles.poor
        if keep_draws:
            streams = (subject_stream(resampler.seed, name) for name in cohort.ids[done])
            kept[done] = particles.resampled(np.array([stream.random(resampler.draws) for stream in streams]))
    return summaries, kept, poor, _courses(frozen, cohort, landmark[:, None] + horizons, guide, modes)


def _courses(frozen: FrozenModel, cohort: Cohort, times: Array, guide: Parameters, effects: Array) -> Array:
    """(markers, subjects, times): the most probable value of each marker whose course a hazard follows."""
    values = np.full((len(frozen.trajectories), *times.shape), np.nan)
    subject = np.arange(len(cohort)).repeat(times.shape[1])
    for marker in {link.marker for hazard in frozen.hazards for link in hazard.timed}:
        signal = frozen.trajectories[marker].value(cohort.marker_covariates, subject, times.ravel(), times.ravel())
        with np.errstate(all="ignore"):
            values[marker] = signal.evaluate(guide, effects[..., None, None]).reshape(times.shape)
    return values


def subject_stream(seed: int, name: object) -> np.random.Generator:
    """Random numbers of one subject's own, the same in any batch."""
    return np.random.default_rng([seed, zlib.crc32(label(name).encode())])
