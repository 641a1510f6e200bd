"""Fit each imputed subject table as a batch does, and pool the draws."""

import secrets
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import pandas as pd

from jmstan.api.batches.folder import Job, Record, claim, digest, finished, read_result, store, store_table
from jmstan.api.batches.running import DEFAULT_SEED, as_job, job_key, record_of
from jmstan.data.imputations import Subjects
from jmstan.data.sources import Tables, Visits, digest_tables
from jmstan.inference.fitting import fit_model
from jmstan.inference.imputations import Imputed, Shared
from jmstan.inference.options import FitOptions
from jmstan.inference.pooled import (
    Imputation,
    Pooled,
    pool_draws,
    thinned,
    too_few_imputations,
    worst_diagnostics,
    worst_mixing,
)
from jmstan.inference.result import Result
from jmstan.output.saving import as_netcdf
from jmstan.spec.model import Specification
from jmstan.support.arrays import Parameters
from jmstan.support.errors import EngineError, InputError
from jmstan.support.workers import Workers

# Unless `draws` is given, so many are kept in all, but at least so many of each imputation.
POOLED_DRAWS, LEAST_DRAWS = 8000, 1000


@dataclass(frozen=True)
class Fitter:
    """Fits one subject table or several imputed ones. `workers` and `client` are as in a batch."""

    workers: int | None = None
    client: Any = None

    @classmethod
    def take_from(cls, options: dict[str, Any]) -> "Fitter":
        return cls(options.pop("workers", None), options.pop("client", None))

    def __call__(
        self,
        model: Specification,
        visits: Visits,
        subjects: Subjects,
        options: FitOptions,
        known: Parameters | None = None,
    ) -> Result:
        if not isinstance(subjects, list | tuple):
            if self != Fitter():
                raise InputError(
                    "workers and client apply to a list of imputed tables. For one fit's chains, set cores."
                )
            return fit_model(model, visits, subjects, options, known)
        imputed = Imputed.read(model, visits, subjects, options)
        if options.prior_only:  # all imputations have the same
            return fit_model(model, *imputed.tables[0], options)
        count = options.cores if self == Fitter() else self.workers
        return _fit_imputed(imputed, options, known, Workers(count, self.client, options.progress))


@dataclass(frozen=True)
class _Part:
    """One imputation's fit without its data, and with only the draws that are pooled."""

    fit: Result
    mixing: pd.DataFrame  # of all its draws
    record: Record


def _fit_imputed(imputed: Imputed, options: FitOptions, known: Parameters | None, workers: Workers) -> Pooled:
    folder = None if options.checkpoint is None else Path(options.checkpoint).expanduser()
    if folder is not None and folder.is_file():
        raise InputError(f"With imputed tables the checkpoint is a folder, but {folder} is a file. Choose another.")
    if options.seed is None:
        options = replace(options, seed=secrets.randbelow(2**31) if folder is None else DEFAULT_SEED)
    most = None if options.draws else max(POOLED_DRAWS // len(imputed.tables), LEAST_DRAWS)
    shared, first, parts = imputed.shared, digest_tables(imputed.tables[0]), dict[int, _Part]()
    start = {name: values.tolist() for name, values in (known or {}).items()}

    def keep(place: int, fit: Result, record: Record) -> None:
        parts[place] = _Part(replace(fit, draws=thinned(fit.draws, most)), fit.mixing, record)

    def tasks(places: list[int], name: str) -> Iterator[tuple[tuple[int, Job], tuple[Any, ...]] | None]:
        for place in places:
            tables = imputed.tables[place]
            job, settings = as_job(f"imputation {place + 1}", name, replace(options, checkpoint=None))
            job = replace(job, key=digest([job_key(shared.frozen.model, settings, tables), first, start]))
            if folder is not None and (record := finished(folder, job, save_fits=True)):
                keep(place, read_result(folder, job), record)
                yield None
            else:
                yield (place, job), (shared, tables, settings, known, folder is not None)

    with ExitStack() as stack:
        if folder is not None:
            claim(folder, stack)
        pending = list(range(len(imputed.tables)))
        # Mending may give one fit's drift more knots. The others are then fitted again with as many.
        while pending:
            name = f"{len(shared.frozen.knots)} knots" if shared.frozen.knots else "model"
            for (place, job), outcome in workers.run(_fit_one, tasks(pending, name), len(pending)):
                if isinstance(outcome, InputError | EngineError):
                    raise type(outcome)(f"In {job.cohort}: {outcome}")
                if isinstance(outcome, Exception):
                    raise outcome
                fit, record, netcdf = outcome
                record = vars(job) | record
                keep(place, fit, record if folder is None else store(folder, job, record, netcdf))
            shared = shared.with_finest([part.fit.frozen.knots for part in parts.values()])
            pending = sorted(place for place, part in parts.items() if part.fit.frozen.knots != shared.frozen.knots)
        ordered = [parts[place] for place in sorted(parts)]
        if folder is not None:
            records = [part.record for part in ordered]
            store_table(folder, records, [Job(record["cohort"], record["model"]) for record in records])
    return _pooled(replace(imputed, shared=shared), ordered, options)


def _fit_one(
    shared: Shared, tables: Tables, options: FitOptions, known: Parameters | None, save: bool
) -> tuple[Result, Record, bytes | None]:
    fit = shared.fit(tables, options, known)
    bare = replace(fit, cohort=None, draws=replace(fit.draws, effects=None, thinning=1))
    return bare, record_of(fit), as_netcdf(bare, patient_data=False) if save else None


def _pooled(imputed: Imputed, parts: list[_Part], options: FitOptions) -> Pooled:
    fits = [part.fit for part in parts]
    own: dict[str, Any] = {
        "frozen": imputed.shared.frozen,
        "draws": pool_draws([fit.draws for fit in fits]),
        "diagnostics": worst_diagnostics([fit.diagnostics for fit in fits]),
        "counts": {**fits[0].counts, **imputed.counts},
        "notes": tuple(dict.fromkeys([*imputed.notes, *(note for fit in fits for note in fit.notes)])),
        "options": replace(fits[0].options, seed=options.seed),
        "cohort": imputed.cohort,
        "tables": imputed.tables[0],
    }
    pooled = Pooled(
        **{field.name: getattr(fits[0], field.name) for field in fields(Result)} | own,
        imputations=tuple(
            Imputation(fit.options.seed or 0, fit.diagnostics, fit.frozen.training.fingerprint) for fit in fits
        ),
        within=worst_mixing([part.mixing for part in parts]),
        subject_tables=tuple(subjects for _, subjects in imputed.tables),
    )
    notes = too_few_imputations(pooled)
    for note in notes:
        warnings.warn(f"{note}.", stacklevel=5)
    return replace(pooled, notes=(*pooled.notes, *notes))
