"""A batch's results on disk. docs/formats.md describes the folder."""

import hashlib
import json
import re
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from jmstan.data.files.writing import write_table
from jmstan.inference.result import Result
from jmstan.output.saving import read_fit
from jmstan.spec.model import Specification
from jmstan.support.errors import InputError
from jmstan.support.storage import PathLike, check_format, replacing

FORMAT = 1
ESTIMATES = ["parameter", "mean", "sd", "q2.5", "q50", "q97.5", "ess_bulk", "ess_tail", "r_hat"]
FACTS = ["converged", "divergences", "subjects", "events", "seed", "failure", "message", "file"]
# An error may quote ids, cells or free text, and nothing tells which errors do.
NOT_STORED = "The cause is not stored, as it may quote patient data. Run the batch again to see it."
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

    @property
    def file(self) -> str:
        return f"results/{self.stem}.nc"


def store_table(folder: Path, records: list[Record], jobs: list[Job]) -> None:
    with replacing(folder / "batch.json") as temporary:
        temporary.write_text(json.dumps({"format": FORMAT, "results": [job.stem for job in jobs]}), encoding="utf-8")
        write_table(tabulate([_storable(record) for record in records]), folder / "estimates.csv")


def read_batch(folder: PathLike) -> pd.DataFrame:
    """The table of the last batch that finished in this folder."""
    folder = Path(folder).expanduser()
    stems = _read_json(folder / "batch.json").get("results")
    if not isinstance(stems, list):
        raise _damaged(folder / "batch.json")
    paths = [folder / "results" / f"{Path(str(stem)).name}.json" for stem in stems]
    records = [_read_json(path) for path in paths]
    for path, record in zip(paths, records, strict=True):
        # The first release wrote no checksum.
        if not (_is_whole(record) if "sha256" in record else {"cohort", "status", "estimates"} <= record.keys()):
            raise _damaged(path)
    return tabulate(records)


def claim(folder: Path, stack: ExitStack) -> None:
    if (folder / "estimates.csv").exists() and not (folder / "results").is_dir():
        raise InputError(f"{folder} holds an estimates.csv that no batch wrote. Choose another folder.")
    (folder / "results").mkdir(parents=True, exist_ok=True)
    try:
        stack.enter_context(FileLock(folder / "results" / ".lock", timeout=0))
    except Timeout:
        raise InputError(f"Another batch is running in {folder}.") from None
    for partial in (folder / "results").glob(".*.partial.*"):  # the lock shows that nobody is writing these
        partial.unlink()


def finished(folder: Path | None, job: Job, save_fits: bool) -> Record | None:
    """The job's stored result, if it is current and undamaged."""
    if folder is None or not (path := folder / "results" / f"{job.stem}.json").is_file():
        return None
    record = _read_json(path)
    if not _is_whole(record) or record["key"] != job.key or record["status"] == "failed":
        return None
    if save_fits or record["file"]:
        try:
            read_result(folder, job)
        except (InputError, OSError):
            return None
    return record if record["file"] or not save_fits else None


def read_result(folder: Path, job: Job) -> Result:
    return read_fit(folder / job.file, lambda arguments: Specification(**arguments))


def store(folder: Path, job: Job, record: Record, netcdf: bytes | None) -> Record:
    """Gives the record with its `file`. If either write fails, the earlier result stays."""
    record = {**record, "file": job.file if netcdf else ""}
    stored = {"format": FORMAT, **_storable(record)}
    # `claim` has tidied the folder, and listing it for each result would take quadratic time.
    with replacing(path := folder / "results" / f"{job.stem}.json", tidy=False) as temporary:
        temporary.write_text(json.dumps(stored | {"sha256": digest(stored)}), encoding="utf-8")
        if netcdf:
            with replacing(folder / job.file, tidy=False) as temporary_fit:
                temporary_fit.write_bytes(netcdf)
                path.unlink(missing_ok=True)  # so that after a kill it never describes another run's fit
    return record


def tabulate(records: list[Record]) -> pd.DataFrame:
    rows = [record | estimate for record in records for estimate in record["estimates"] or [{}]]
    table = pd.DataFrame(rows, columns=["cohort", "model", "status", *ESTIMATES, *FACTS])
    return table.astype(dict.fromkeys(["divergences", "subjects", "events", "seed"], "Int64"))


def _storable(record: Record) -> Record:
    return record | {"message": NOT_STORED} if record["status"] == "failed" else record


def _read_json(path: Path) -> Record:
    """Empty if the file is not one of a batch's."""
    try:
        record = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return {}
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        return {}
    check_format(path, record["format"], FORMAT)
    return record


def _is_whole(record: Record) -> bool:
    return record.get("sha256") == digest({name: value for name, value in record.items() if name != "sha256"})


def _damaged(path: Path) -> InputError:
    return InputError(f"{path} is damaged. Run the batch again, which redoes only what is damaged.")


def digest(parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()
