"""Fit every model to every cohort, and skip what is done."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from jmstan.api.batches.folder import Job, Record, claim, digest, finished, store, store_table, tabulate
from jmstan.api.batches.splitting import split_tables
from jmstan.assess.verdict.table import with_verdict
from jmstan.data.repeats import check_one_test
from jmstan.data.sources import Tables, digest_tables, needed_columns, open_tables
from jmstan.inference.fitting import fit_model
from jmstan.inference.options import FitOptions
from jmstan.inference.result import Result
from jmstan.output.saving import as_netcdf
from jmstan.spec.model import Specification
from jmstan.support.errors import EngineError, InputError
from jmstan.support.storage import PathLike
from jmstan.support.workers import Workers

DEFAULT_SEED = 1


def batch(
    models: Specification | Mapping[str, Specification | tuple[Specification, Mapping[str, Any]]],
    cohorts: Mapping[Any, Any] | tuple[Any, Any],
    out: PathLike | None = None,
    *,
    by: str | None = None,
    workers: int | None = None,
    client: Any = None,
    save_fits: bool = True,
    seed: int = DEFAULT_SEED,
    **options: Any,
) -> pd.DataFrame:
    """Fit every model to every cohort. Gives one tidy table of estimates and diagnostics.

    models: by name; each may come as (model, its own fit options).
    cohorts: by name, each (visits, subjects) as tables or paths, or a function that returns them.
        With `by`, one such pair, which is split by that column.
    out: a folder. Each result is written as it finishes; a rerun skips what is done and redoes what changed.
    workers: how many local processes. By default one for each core.
    client: a Dask client or a scheduler's address, in place of local processes.
    seed: each fit's seed comes from this and the two names, so it does not depend on scheduling.
    options: those of `JointModel.fit`.

    If a result can't be written, no further fit starts. The OSError's `table` has all that finished.
    """
    plans = _plans(models, seed, options)
    if by is not None:
        cohorts = split_tables([model for model, _ in plans.values()], cohorts, by)
    if not isinstance(cohorts, Mapping) or not cohorts or len(set(map(str, cohorts))) < len(cohorts):
        raise InputError('cohorts must map distinct names to (visits, subjects), or be one such pair with by="column".')
    folder, records = None if out is None else Path(out).expanduser(), {}
    jobs = [Job(str(cohort), model) for cohort in cohorts for model in plans]

    unwritten: list[OSError] = []

    def finish(job: Job, record: Record, netcdf: bytes | None = None) -> None:
        records[job.stem] = record = {**asdict(job), **record, "file": ""}
        try:
            if folder is not None:
                records[job.stem] = store(folder, job, record, netcdf)
        except OSError as error:
            unwritten.append(error)

    def tasks() -> Iterator[tuple[Job, tuple[Any, ...]] | None]:
        for (cohort, source), (name, (model, settings)) in itertools.product(cohorts.items(), plans.items()):
            if unwritten:
                return
            job, settings = as_job(str(cohort), name, settings)
            try:
                tables = _load(model, source, settings)
                key = job_key(model, settings, tables)
            except Exception as error:  # the user's own function may raise anything
                finish(job, _failure(error, "input"))
                yield None
                continue
            job = replace(job, key=key)
            if done := finished(folder, job, save_fits):
                records[job.stem] = done
            yield None if done else (job, (model, tables, settings, save_fits and folder is not None))

    with ExitStack() as stack:
        if folder is not None:
            claim(folder, stack)
        for job, outcome in Workers(workers, client, options.get("progress")).run(_fit_one, tasks(), len(jobs)):
            if isinstance(outcome, Exception):
                finish(job, _failure(outcome, "input" if isinstance(outcome, InputError) else "engine"))
            else:
                finish(job, *outcome)
        ordered = [records[job.stem] for job in jobs if job.stem in records]
        try:
            if folder is not None and not unwritten:
                store_table(folder, ordered, jobs)
        except OSError as error:
            unwritten.append(error)
    if unwritten:
        raise _with_table(unwritten[0], tabulate(ordered), f"{len(ordered)} of {len(jobs)} fits had finished")
    return tabulate(ordered)


def as_job(cohort: str, model: str, options: FitOptions) -> tuple[Job, FitOptions]:
    """With a seed of its own, from the batch's and the two names."""
    seed = int(digest([options.seed, cohort, model])[:7], 16)
    return Job(cohort, model), replace(options, seed=seed, cores=1, progress=False, require_convergence=False)


def job_key(model: Specification, options: FitOptions, tables: Tables) -> str:
    return digest([version("jmstan"), model.to_dict(), asdict(options), digest_tables(tables)])


def _with_table(error: OSError, table: pd.DataFrame, progress: str) -> OSError:
    advice = "Their estimates are in this error's `.table`, and a rerun does only those that were not stored"
    explained: Any = OSError(error.errno, f"{progress}. {advice}. {error.strerror}", error.filename)
    explained.table = table
    return explained


def _plans(models: Any, seed: int, options: Mapping[str, Any]) -> dict[str, tuple[Specification, FitOptions]]:
    plans = {}
    for name, given in (models if isinstance(models, Mapping) else {"model": models}).items():
        model, own = given if isinstance(given, tuple) else (given, {})
        if not isinstance(model, Specification):
            raise InputError(f"models must be a JointModel, or several by name; {name!r} is a {type(model).__name__}.")
        settings = FitOptions(**{**options, **own}, seed=seed)
        if settings.checkpoint or settings.cores:
            raise InputError("In a batch each fit has one core and no checkpoint. Use workers= and out=.")
        plans[str(name)] = model, settings
    if not plans:
        raise InputError("There are no models.")
    return plans


def _load(model: Specification, source: Callable[[], Any] | Any, options: FitOptions) -> Tables:
    """Read here and sent to the worker, so that a cluster needs no shared disk."""
    source = source() if callable(source) else source
    visits, subjects = open_tables(model, *(source if isinstance(source, tuple | list) else (source, None)))
    check_one_test(model, visits, tuple(options.trust))  # it needs the columns that the worker doesn't get
    return needed_columns(model, visits, subjects)


def _fit_one(model: Specification, tables: Tables, options: FitOptions, save: bool) -> tuple[Record, bytes | None]:
    fit = fit_model(model, *tables, options)
    netcdf = as_netcdf(with_verdict(fit), patient_data=False) if save else None
    return record_of(fit), netcdf


def record_of(fit: Result) -> Record:
    # What was left out, and what each status label became, as in "events with status 'death'".
    counts = [f"{name}: {count}" for name, count in fit.counts.items() if "dropped" in name or " with " in name]
    return {
        "status": "converged" if fit.converged else "not converged",
        "converged": fit.converged,
        "divergences": fit.diagnostics.divergences,
        "subjects": fit.counts["subjects"],
        "events": int((fit.training().follow_up.status > 0).sum()) if not fit.options.prior_only else None,
        "seed": fit.options.seed,
        "failure": "",
        "message": "; ".join(
            [*["approximate (Laplace)"] * fit.approximate, *fit.diagnostics.problems, *fit.notes, *counts]
        ),
        "estimates": fit.estimates.rename_axis("parameter").reset_index().to_dict("records"),
    }


def _failure(error: Exception, stage: str) -> Record:
    kind = "" if isinstance(error, InputError | EngineError) else f"{type(error).__name__}: "
    return {"status": "failed", "converged": False, "failure": stage, "message": f"{kind}{error}", "estimates": []}
