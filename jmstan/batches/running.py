"""Fit every model to every cohort, and skip what is done."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from jmstan.batches.folder import Job, Record, claim, digest, finished, store, store_table, tabulate
from jmstan.batches.splitting import split_tables
from jmstan.cohort.sources import Tables, digest_tables, needed_columns, open_tables
from jmstan.errors import EngineError, InputError
from jmstan.inference.fitting import fit_model
from jmstan.inference.options import FitOptions
from jmstan.model import JointModel
from jmstan.parallel import Workers
from jmstan.saving import as_netcdf
from jmstan.storage import PathLike


def batch(
    models: JointModel | Mapping[str, JointModel | tuple[JointModel, Mapping[str, Any]]],
    cohorts: Mapping[Any, Any] | tuple[Any, Any],
    out: PathLike | None = None,
    *,
    by: str | None = None,
    workers: int | None = None,
    client: Any = None,
    save_fits: bool = True,
    seed: int = 1,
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
    """
    plans = _plans(models, seed, options)
    if by is not None:
        cohorts = split_tables([model for model, _ in plans.values()], cohorts, by)
    if not isinstance(cohorts, Mapping) or not cohorts or len(set(map(str, cohorts))) < len(cohorts):
        raise InputError('cohorts must map distinct names to (visits, subjects), or be one such pair with by="column".')
    folder, records = None if out is None else Path(out).expanduser(), {}
    jobs = [Job(str(cohort), model) for cohort in cohorts for model in plans]

    def finish(job: Job, outcome: Exception | tuple[Record, bytes | None]) -> None:
        record, netcdf = (_failure(outcome), None) if isinstance(outcome, Exception) else outcome
        records[job.stem] = store(folder, job, record, netcdf)

    def tasks() -> Iterator[tuple[Job, tuple[Any, ...]] | None]:
        for cohort, source in cohorts.items():
            for name, (model, settings) in plans.items():
                job = Job(str(cohort), name)
                settings = replace(settings, seed=int(digest([seed, job.cohort, name])[:7], 16))
                try:
                    tables = _load(model, source)
                except (InputError, OSError) as error:
                    finish(job, error)
                    yield None
                    continue
                job = replace(
                    job, key=digest([version("jmstan"), model.to_dict(), asdict(settings), digest_tables(tables)])
                )
                if done := finished(folder, job, save_fits):
                    records[job.stem] = done
                yield None if done else (job, (model, tables, settings, save_fits and folder is not None))

    with ExitStack() as stack:
        if folder is not None:
            claim(folder, stack)
        for job, outcome in Workers(workers, client, options.get("progress")).run(_fit_one, tasks(), len(jobs)):
            finish(job, outcome)
        table = tabulate([records[job.stem] for job in jobs])
        if folder is not None:
            store_table(folder, table, jobs)
    return table


def _plans(models: Any, seed: int, options: Mapping[str, Any]) -> dict[str, tuple[JointModel, FitOptions]]:
    plans = {}
    for name, given in (models if isinstance(models, Mapping) else {"model": models}).items():
        model, own = given if isinstance(given, tuple) else (given, {})
        if not isinstance(model, JointModel):
            raise InputError(f"models must be a JointModel, or several by name; {name!r} is a {type(model).__name__}.")
        settings = FitOptions(**{**options, **own}, seed=seed)
        if settings.checkpoint or settings.cores:
            raise InputError("In a batch each fit has one core and no checkpoint. Use workers= and out=.")
        plans[str(name)] = model, replace(settings, cores=1, progress=False, require_convergence=False)
    if not plans:
        raise InputError("There are no models.")
    return plans


def _load(model: JointModel, source: Callable[[], Any] | Any) -> Tables:
    """Read here and sent to the worker, so that a cluster needs no shared disk."""
    source = source() if callable(source) else source
    return needed_columns(model, *open_tables(model, *(source if isinstance(source, tuple | list) else (source, None))))


def _fit_one(model: JointModel, tables: Tables, options: FitOptions, save: bool) -> tuple[Record, bytes | None]:
    with warnings.catch_warnings(action="ignore"):
        fit = fit_model(model, *tables, options)
    dropped = [f"{reason}: {count}" for reason, count in fit.counts.items() if "dropped" in reason]
    record = {
        "status": "converged" if fit.converged else "not converged",
        "converged": fit.converged,
        "divergences": fit.diagnostics.divergences,
        "subjects": fit.counts["subjects"],
        "events": int((fit.training().follow_up.status > 0).sum()) if not options.prior_only else None,
        "seed": options.seed,
        "failure": "",
        "message": "; ".join([*fit.diagnostics.problems, *fit.notes, *dropped]),
        "estimates": fit.summary().rename_axis("parameter").reset_index().to_dict("records"),
    }
    return record, as_netcdf(fit, patient_data=False) if save else None


def _failure(error: Exception) -> Record:
    kind = "" if isinstance(error, InputError | EngineError) else f"{type(error).__name__}: "
    return {
        "status": "failed",
        "converged": False,
        "failure": "input" if isinstance(error, InputError | OSError) else "engine",
        "message": f"{kind}{error}",
        "estimates": [],
    }
