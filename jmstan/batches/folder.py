"""A batch's results on disk. docs/formats.md describes the folder."""

from __future__ import annotations

import hashlib
import json
import re
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from jmstan.errors import InputError
from jmstan.files.writing import write_table
from jmstan.storage import PathLike, check_format, replacing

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
        return f"{readable}-{digest([self.cohort, self.model])[:8]}"


def store_table(folder: Path, table: pd.DataFrame, jobs: list[Job]) -> None:
    write_table(table, folder / "estimates.csv")
    _write_json(folder / "batch.json", {"format": FORMAT, "results": [job.stem for job in jobs]})


def read_batch(folder: PathLike) -> pd.DataFrame:
    """The table of the last batch that finished in this folder."""
    folder = Path(folder).expanduser()
    stems = _read_json(folder / "batch.json")["results"]
    return tabulate([_read_json(folder / "results" / f"{Path(stem).name}.json") for stem in stems])


def claim(folder: Path, stack: ExitStack) -> None:
    if (folder / "estimates.csv").exists() and not (folder / "results").is_dir():
        raise InputError(f"{folder} holds an estimates.csv that no batch wrote. Choose another folder.")
    (folder / "results").mkdir(parents=True, exist_ok=True)
    try:
        stack.enter_context(FileLock(folder / "results" / ".lock", timeout=0))
    except Timeout:
        raise InputError(f"Another batch is running in {folder}.") from None
    for partial in (folder / "results").glob(".*.partial.*"):
        partial.unlink()


def finished(folder: Path | None, job: Job, save_fits: bool) -> Record | None:
    if folder is None or not (path := folder / "results" / f"{job.stem}.json").exists():
        return None
    try:
        record = _read_json(path)
    except json.JSONDecodeError:
        return None
    has_fit = not save_fits or (record["file"] and (folder / record["file"]).exists())
    return record if record["key"] == job.key and record["status"] != "failed" and has_fit else None


def store(folder: Path | None, job: Job, record: Record, netcdf: bytes | None) -> Record:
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


def tabulate(records: list[Record]) -> pd.DataFrame:
    rows = [record | estimate for record in records for estimate in record["estimates"] or [{}]]
    table = pd.DataFrame(rows, columns=["cohort", "model", "status", *ESTIMATES, *FACTS])
    return table.astype(dict.fromkeys(["divergences", "subjects", "events", "seed"], "Int64"))


def _write_json(path: Path, record: Record) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(record), encoding="utf-8")


def _read_json(path: Path) -> Record:
    record = json.loads(path.read_text(encoding="utf-8"))
    check_format(path, record["format"], FORMAT)
    return record


def digest(parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()
