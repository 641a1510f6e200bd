"""Draw a cohort from a model and parameter values."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import elementwise

from jmstan.components.effects import DF
from jmstan.components.families.base import Measurements
from jmstan.data.cohort import Cohort
from jmstan.data.files.frames import as_frame
from jmstan.data.intervals import bound_columns
from jmstan.data.measurements import option_values, read_trials
from jmstan.data.reading import read_histories
from jmstan.data.sources import each_table
from jmstan.formula.evaluate import CENTRE, evaluate_numbers
from jmstan.formula.frame import Frame, as_labels
from jmstan.formula.inverse import Labels, condition_columns, invert
from jmstan.formula.syntax import Call, Name, names_in
from jmstan.inference.result import Result
from jmstan.model.frozen import FrozenModel, freeze_designs, place_knots
from jmstan.model.hazard import Hazard
from jmstan.model.likelihood import with_sigma
from jmstan.predict.inspections import inspected
from jmstan.predict.paths.sampler import covering
from jmstan.spec.model import Specification
from jmstan.support import limits
from jmstan.support.arrays import Array, Parameters, at_most, average_draws, batches, last_rows
from jmstan.support.errors import InputError, check_count, check_names, listing, lists_arguments
from jmstan.support.quadrature import Intervals

NODES = 16
BATCH = 10_000
# Without a fit or a number of its own, a drift gets enough knots to pass for continuous. They cut the hazard into short
# pieces, which need few nodes.
KNOTS, NODES_BETWEEN_KNOTS = 100, 4


@lists_arguments
def simulate(
    model: Specification | Result,
    parameters: Mapping[str, Any] | pd.Series | None = None,
    *,
    subjects: int | pd.DataFrame,
    times: Sequence[float] | Array | pd.DataFrame,
    follow_up: float | Sequence[float] | Array | str | None = None,
    seed: int | None = None,
    keep_effects: bool = False,
    truncate: bool = True,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A simulated cohort, as the visit and subject tables that `fit` takes.

    model: a model, or a fit, whose knots and levels are then used and whose means fill in missing parameters.
        Labels that no formula names come from its training tables, or else are "censored", "event" and "other".
    parameters: values by summary name. A Cox baseline also takes "baseline.increments". A centre's effect that
        is neither given, as "y.site[north]", nor in the fit is drawn.
    subjects: a number, or a table of ids and covariates. With Surv(entry, exit, status) it has the entry column,
        and may have a row for each change of a covariate.
    times: the planned visit times, or a table of each subject's planned visits. Those after exit are left out.
        Under interval or left censoring, events are found at these times and at the end of follow-up.
    follow_up: the censoring time: one for all, one for each row of `subjects`, or a column of it. A binary
        outcome has none.
    keep_effects: add each subject's true effects to the subject table, as columns named like the effects.
    truncate: under delayed entry, let the hazard run from time zero, or from a fit's first entry, and leave out those
        who fail before entry. With False it runs from entry and everyone enters, as entry="conditional" assumes.
    """
    fit, model = (model, model.model) if isinstance(model, Result) else (None, model)
    if not _is_table(subjects):
        check_count("subjects", subjects, 1, limits.SUBJECTS)
        subjects = pd.DataFrame({model.id: np.arange(1, subjects + 1)})
    subjects = as_frame(subjects)
    if model.id not in subjects:
        subjects = subjects.assign(**{model.id: np.arange(1, len(subjects) + 1)})
    planned, labels = _planned_visits(model, subjects, times), _training_labels(fit)
    # Only the layout is read. A model learns it from the visits that have a value, and any valid one will do.
    for marker, family in zip(model.marker_list, model.families, strict=True):
        examples = np.full(len(planned), family.example)
        planned = planned.assign(**{marker.name: np.nan if fit else invert(marker.response, examples, {})})
    cohort = read_histories(model, planned, subjects, fit.frozen.training.layout if fit else None)
    frozen = _with_every_centre(fit.frozen, cohort) if fit else freeze_designs(model, cohort)
    values = _parameters(
        frozen, average_draws(fit.draws.flat) if fit else {}, {} if parameters is None else dict(parameters)
    )

    rng, follow_up = np.random.default_rng(seed), 2.0 if model.is_binary else follow_up
    for centres in frozen.centres:
        values = {name: rng.normal(0, values[centres.sd_name]) for name in centres.names} | values
    exit_time, cause = _censoring(follow_up, subjects, cohort, model.id), np.zeros(len(cohort), int)
    if frozen.drifts:
        periods = replace(cohort.follow_up, stop=exit_time[cohort.follow_up.subject])
        knots = frozen.knots if fit else place_knots(replace(cohort, follow_up=periods), model.drift_knots or KNOTS)
        frozen = covering(frozen.with_knots(knots), max(exit_time.max(), planned[model.time].max()))
    ordinary = frozen.effects.draw(rng, values, len(cohort))
    effects = np.concatenate([ordinary, *(drift.draw(rng, values, len(cohort)) for drift in frozen.drifts)], axis=1)
    end = exit_time.copy()
    start = np.minimum(cohort.follow_up.entry, frozen.origin or 0) if truncate else cohort.follow_up.entry
    followed = cohort.followed_from(0)
    for hazard in frozen.hazards:
        budget = rng.exponential(size=len(cohort))
        for rows in batches(len(cohort), max(BATCH // (1 + len(frozen.knots) // NODES_BETWEEN_KNOTS), 1)):
            span = start[rows], exit_time[rows]
            time = event_times(hazard, followed.take(rows), values, effects[rows], budget[rows], *span)
            failed = rows[np.isfinite(time)]
            exit_time[failed], cause[failed] = time[np.isfinite(time)], hazard.number
    if model.has_intervals:
        visited = cohort.ids.get_indexer(planned[model.id]), planned[model.time].to_numpy(float)
        low, high = inspected(model.causes[0], np.where(cause, exit_time, np.inf), end, *visited)
        rows, exit_time = cohort.ids.get_indexer(subjects[model.id]), np.minimum(high, end)
        table = subjects.assign(**bound_columns(model.causes[0], low[rows], high[rows], labels))
        table = table.iloc[np.argsort(rows)].reset_index(drop=True)
    else:
        table = _subject_table(model, cohort, subjects, exit_time, cause, labels)
    if keep_effects:
        table[list(frozen.effects.names)] = ordinary[cohort.ids.get_indexer(table[model.id]), :, 0, 0]
    return _visit_table(frozen, cohort, planned, values, effects, exit_time, labels, rng), table


def _is_table(given: Any) -> bool:
    return hasattr(given, "columns")


def _planned_visits(model: Specification, subjects: pd.DataFrame, times: Any) -> pd.DataFrame:
    if _is_table(times):
        return as_frame(times)
    ids = subjects[[model.id]].drop_duplicates()
    check_count("The number of planned visits", len(ids) * np.size(times), 1, limits.VISITS)
    return ids.merge(pd.DataFrame({model.time: np.ravel(times)}), how="cross")


def _training_labels(fit: Result | None) -> Labels:
    """Each column's values in training, commonest first, so that the fit can read what is simulated from it."""
    labels: dict[str, list[Any]] = {}
    if fit and fit.tables:
        each_table(
            lambda table: labels.update({name: list(x.value_counts().index) for name, x in table.items()}), fit.tables
        )
    return labels


def _with_every_centre(frozen: FrozenModel, cohort: Cohort) -> FrozenModel:
    """Each new centre becomes a level, and so gets effects of its own."""
    frozen = replace(
        frozen, marker_designs=deepcopy(frozen.marker_designs), event_designs=deepcopy(frozen.event_designs)
    )
    tracks = {**cohort.event_covariates.tracks, **cohort.marker_covariates.tracks}
    for memory in (*frozen.marker_designs, *frozen.event_designs):
        for column in frozen.model.centre_columns:
            if shape := memory.shapes.get(key := str(Call(CENTRE, (Name(column),)))):
                levels = dict.fromkeys([*shape.levels, *as_labels(tracks[column].values).categories])
                memory.shapes[key] = replace(shape, levels=tuple(levels))
    return frozen


def _parameters(frozen: FrozenModel, known: Parameters, given: Mapping[str, Any]) -> dict[str, Array]:
    distribution = frozen.effects
    positive = [*distribution.sd_names, *(name for t in frozen.trajectories for name in t.family.parameters.values())]
    positive += [DF] * (distribution.distribution.name == "t" and distribution.distribution.df is None)
    positive += [drift.name for drift in frozen.drifts] + [d.range_name for d in frozen.drifts if d.fixed_range is None]
    positive += [centres.sd_name for centres in frozen.centres]
    transients = [drift.transient for drift in frozen.drifts if drift.transient]
    positive += [transient.range_name for transient in transients]
    shares = [transient.share_name for transient in transients]
    needed = [*shares, *(name for t in frozen.trajectories for name in t.coefficients), *positive, *distribution.pairs]
    needed += [name for t in frozen.trajectories if t.log_sigma for name in t.log_sigma.coefficients]
    values = dict(known)
    for hazard in frozen.hazards:
        if not hazard.baseline.is_placed:
            raise InputError(
                f"To simulate, give the {hazard.baseline.kind} baseline its cuts, knots or times, or pass a fit."
            )
        names = [name for stratum in hazard.baseline_names for name in stratum]
        rows = zip(names, hazard.baseline.rows() * len(hazard.strata), strict=True)
        positive += [f"{hazard.prefix}.increments", *(n for n, row in rows if row[0] in hazard.baseline.positive_rows)]
        if hazard.baseline.has_jumps:
            values, names = dict.fromkeys(names, np.zeros(1)) | values, [f"{hazard.prefix}.increments"]
            if np.size(given.get(names[0], hazard.baseline.jumps)) != len(hazard.baseline.jumps):
                raise InputError(f"{names[0]} needs one value for each of the baseline's times.")
        needed += [*hazard.coefficients, *names]
    check_names("parameter", given, [*needed, *(transient.sd_name for transient in transients)])
    values |= {name: np.array([value], float) for name, value in given.items()}
    drawn = {name for centres in frozen.centres for name in centres.names} - values.keys()
    needed = [name for name in needed if name not in drawn]
    if missing := [name for name in needed if name not in values]:
        raise InputError(f"There is no value for {listing(missing, 30)}.")
    for name in needed:
        if not np.isfinite(values[name]).all() or (name in positive and (values[name] <= 0).any()):
            raise InputError(f"{name} must be a {'positive' if name in positive else 'finite'} number.")
    if outside := [name for name in shares if not 0 <= values[name].item() < 1]:
        raise InputError(f"{listing(outside)} must be at least 0 and below 1.")
    for transient in (each for each in transients if each.sd_name in given):
        # A summary has this row too, and its means agree only roughly.
        if not abs(values[transient.sd_name] - transient.sd(values)) < values[f"{transient.marker}.sigma"] / 10:
            raise InputError(f"{transient.sd_name} follows from sigma and {transient.share_name}: set those instead.")
    correlations = distribution.covariance(values | dict.fromkeys(distribution.sd_names, np.ones(1)))
    if np.linalg.eigvalsh(correlations).min() <= 0:
        raise InputError("The correlations do not form a positive definite matrix.")
    return values


def _censoring(follow_up: Any, subjects: pd.DataFrame, cohort: Cohort, id_column: str) -> Array:
    if isinstance(follow_up, str):
        check_names("follow_up column", [follow_up], subjects.columns)
        follow_up = subjects[follow_up]
    given = np.asarray(follow_up, float)
    if given.size not in (1, len(subjects)) or not (np.isfinite(given) & (given > 0)).all():
        raise InputError("follow_up must be one positive time, or one for each row of subjects.")
    result = np.zeros(len(cohort))
    np.maximum.at(result, cohort.ids.get_indexer(subjects[id_column]), given)
    return result


def event_times(
    hazard: Hazard, cohort: Cohort, values: Parameters, effects: Array, budget: Array, start: Array, end: Array
) -> Array:
    """When each hazard's integral from the start reaches its budget; inf if not by the end."""
    is_cut = any(hazard.trajectories[link.marker].drift for link in hazard.timed)

    def excess(time: Array, chosen: Array) -> Array:
        spans = Intervals.between(np.column_stack([start[chosen], time]))
        total = hazard.over(cohort.take(chosen), spans, NODES_BETWEEN_KNOTS if is_cut else NODES, values).cumulative(
            values, effects[chosen]
        )
        return np.log1p(total[:, 0, 0, 0]) - np.log1p(budget[chosen])

    failing = np.flatnonzero(excess(end, np.arange(len(cohort))) > 0)
    result = np.full(len(cohort), np.inf)
    if len(failing):
        found = elementwise.find_root(
            excess, (start[failing], end[failing]), args=(failing,), tolerances={"xrtol": 1e-9}
        )
        result[failing] = found.x
        if hazard.baseline.has_jumps:
            jumps = np.unique(hazard.baseline.jumps.imag)
            result[failing] = jumps[np.searchsorted(jumps, found.bracket[1], side="right") - 1]
    return result


def _visit_table(
    frozen: FrozenModel,
    cohort: Cohort,
    planned: pd.DataFrame,
    values: Parameters,
    effects: Array,
    exit_time: Array,
    labels: Labels,
    rng: np.random.Generator,
) -> pd.DataFrame:
    model = frozen.model
    subject, time = cohort.ids.get_indexer(planned[model.id]), planned[model.time].to_numpy(float)
    order = np.lexsort((time, subject))
    table, subject, time = planned.iloc[order].reset_index(drop=True), subject[order], time[order]
    for trajectory in frozen.trajectories:
        marker = trajectory.marker
        frame = Frame({name: table[name].to_numpy(float) for name in marker.option_columns}, subject, cohort.ids)
        layout = Measurements(subject, time * 0, read_trials(marker, frame), subject * 0)
        mean = trajectory.value(cohort.marker_covariates, subject, time, time).evaluate(values, effects)
        if transient := trajectory.drift.transient if trajectory.drift else None:
            errors = transient.draw(rng, subject, time, values, mean.shape)
            drawn = mean + trajectory.family.get("sigma", values) * errors
        else:
            log_sigma = trajectory.log_sigma_at(cohort.marker_covariates, subject, time, time)
            drawn = trajectory.family.draw(rng, layout, mean, with_sigma(trajectory.family, log_sigma, values, effects))
        measured = invert(marker.response, drawn[:, 0, 0], labels)
        if marker.censored:
            lower = option_values(marker.lower_limit, frame, -np.inf)
            measured = np.clip(measured, lower, option_values(marker.upper_limit, frame, np.inf))
        table[marker.name] = pd.Series(measured).where(marker.before_followup | at_most(time, exit_time[subject]))
    seen = table[[marker.name for marker in model.marker_list]].notna().any(axis=1)
    return table[seen & (exit_time > cohort.follow_up.entry)[subject]].reset_index(drop=True)


def _subject_table(
    model: Specification, cohort: Cohort, subjects: pd.DataFrame, exit_time: Array, cause: Array, labels: Labels
) -> pd.DataFrame:
    subject, entry = cohort.ids.get_indexer(subjects[model.id]), model.causes[0].entry
    start = np.zeros(len(subjects))
    if entry is not None:
        start = evaluate_numbers(
            entry, Frame({n: subjects[n].to_numpy(float) for n in names_in(entry)}, subject, cohort.ids)
        )
    order = np.lexsort((start, subject))
    order = order[start[order] < exit_time[subject[order]]]
    table, subject, start = subjects.iloc[order].reset_index(drop=True), subject[order], start[order]
    last = last_rows(subject)
    exit_node = model.causes[0].exit
    if not model.is_binary:
        table[names_in(exit_node)[0]] = invert(
            exit_node, np.where(last, exit_time[subject], np.roll(start, -1)), labels
        )
    statuses, cause = [each.status for each in model.causes], np.where(last, cause[subject], 0)
    return table.assign(**condition_columns(statuses, cause, labels, ("censored", "event")))
