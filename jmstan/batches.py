"""Many cohorts by many models, resumable. docs/batch.md describes the folder."""

from __future__ import annotations

import hashlib
import json
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from jmstan.cohort.sources import Tables, digest_tables, needed_columns, open_tables, split_tables
from jmstan.errors import EngineError, InputError
from jmstan.files import write_table
from jmstan.inference.fitting import fit_model
from jmstan.inference.options import FitOptions
from jmstan.model import JointModel
from jmstan.parallel import Workers
from jmstan.saving import as_netcdf
from jmstan.storage import PathLike, replacing

FORMAT = 1
ESTIMATES = ["parameter", "mean", "sd", "q2.5", "q50", "q97.5", "ess_bulk", "ess_tail", "r_hat"]
FACTS = ["converged", "divergences", "subjects", "events", "seed", "failure", "message", "file"]
Record = dict[str, Any]


@dataclass(frozen=True)
class Job:
    cohort: str
    model: str
    key: str = ""  # of everything that decides the result

    @property
    def stem(self) -> str:
        """A file name that is safe, readable, and distinct even where letter case is not."""
        readable = "--".join(
            re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")[:40] or "x" for name in (self.cohort, self.model)
        )
        return f"{readable}-{_digest([self.cohort, self.model])[:8]}"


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
        records[job.stem] = _store(folder, job, record, netcdf)

    def tasks() -> Iterator[tuple[Job, tuple[Any, ...]] | None]:
        for cohort, source in cohorts.items():
            for name, (model, settings) in plans.items():
                job = Job(str(cohort), name)
                settings = replace(settings, seed=int(_digest([seed, job.cohort, name])[:7], 16))
                try:
                    tables = _load(model, source)
                except (InputError, OSError) as error:
                    finish(job, error)
                    yield None
                    continue
                job = replace(
                    job, key=_digest([version("jmstan"), model.to_dict(), asdict(settings), digest_tables(tables)])
                )
                if done := _finished(folder, job, save_fits):
                    records[job.stem] = done
                yield None if done else (job, (model, tables, settings, save_fits and folder is not None))

    with ExitStack() as stack:
        if folder is not None:
            _claim(folder, stack)
        for job, outcome in Workers(workers, client, options.get("progress")).run(_fit_one, tasks(), len(jobs)):
            finish(job, outcome)
        table = _table([records[job.stem] for job in jobs])
        if folder is not None:
            write_table(table, folder / "estimates.csv")
            _write_json(folder / "batch.json", {"format": FORMAT, "results": [job.stem for job in jobs]})
    return table


def read_batch(folder: PathLike) -> pd.DataFrame:
    """The table of the last batch that finished in this folder."""
    folder = Path(folder).expanduser()
    stems = _read_json(folder / "batch.json")["results"]
    return _table([_read_json(folder / "results" / f"{Path(stem).name}.json") for stem in stems])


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


def _claim(folder: Path, stack: ExitStack) -> None:
    if (folder / "estimates.csv").exists() and not (folder / "results").is_dir():
        raise InputError(f"{folder} holds an estimates.csv that no batch wrote. Choose another folder.")
    (folder / "results").mkdir(parents=True, exist_ok=True)
    try:
        stack.enter_context(FileLock(folder / "results" / ".lock", timeout=0))
    except Timeout:
        raise InputError(f"Another batch is running in {folder}.") from None
    for partial in (folder / "results").glob(".*.partial.*"):
        partial.unlink()


def _finished(folder: Path | None, job: Job, save_fits: bool) -> Record | None:
    if folder is None or not (path := folder / "results" / f"{job.stem}.json").exists():
        return None
    try:
        record = _read_json(path)
    except json.JSONDecodeError:
        return None
    has_fit = not save_fits or (record["file"] and (folder / record["file"]).exists())
    return record if record["key"] == job.key and record["status"] != "failed" and has_fit else None


def _store(folder: Path | None, job: Job, record: Record, netcdf: bytes | None) -> Record:
    file = f"results/{job.stem}.nc"
    record = {"format": FORMAT, **asdict(job), **record, "file": file if netcdf else ""}
    if folder is not None:
        # The record goes first and comes back last, so it never describes another run's fit.
        path = folder / "results" / f"{job.stem}.json"
        path.unlink(missing_ok=True)
        if netcdf:
            with replacing(folder / file) as temporary:
                temporary.write_bytes(netcdf)
        _write_json(path, record)
    return record


def _table(records: list[Record]) -> pd.DataFrame:
    rows = [record | estimate for record in records for estimate in record["estimates"] or [{}]]
    table = pd.DataFrame(rows, columns=["cohort", "model", "status", *ESTIMATES, *FACTS])
    return table.astype(dict.fromkeys(["divergences", "subjects", "events", "seed"], "Int64"))


def _write_json(path: Path, record: Record) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(record), encoding="utf-8")


def _read_json(path: Path) -> Record:
    record = json.loads(path.read_text(encoding="utf-8"))
    if record["format"] > FORMAT:
        raise InputError(f"{path} has the newer format {record['format']}; this jmstan reads up to {FORMAT}.")
    return record


def _digest(parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()
