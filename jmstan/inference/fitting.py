"""One call of `JointModel.fit`, from tables to a result."""

from __future__ import annotations

import hashlib
import json
import secrets
import warnings
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from jmstan.data.cohort import Cohort
from jmstan.data.reading import Rules, read_cohort
from jmstan.data.sources import Source, Tables, Visits, digest_tables, needed_columns, open_tables
from jmstan.inference.diagnostics import Diagnostics
from jmstan.inference.draws import Draws
from jmstan.inference.nuts.checkpoint import Checkpoint
from jmstan.inference.nuts.prior_draws import draw_prior
from jmstan.inference.nuts.sampling import Progress, sample, warm_up
from jmstan.inference.nuts.warmup import Sampler
from jmstan.inference.options import SHAPING, FitOptions
from jmstan.inference.posterior import Posterior
from jmstan.inference.result import Result
from jmstan.inference.ties import check_ties
from jmstan.inference.two_stage.methods import fit_two_stages, for_two_stages
from jmstan.model.description import count_cohort, levels_without_events
from jmstan.model.frozen import freeze
from jmstan.spec.model import Specification
from jmstan.stan.engines import make_engine
from jmstan.stan.program import stan_source
from jmstan.support.arrays import Parameters
from jmstan.support.errors import InputError
from jmstan.support.running import one_blas_thread, progress_bar


def fit_model(
    model: Specification, visits: Visits, subjects: Source | None, options: FitOptions, known: Parameters | None = None
) -> Result:
    tables = open_tables(model, visits, subjects)
    cohort = read_training(model, *tables, options)
    return fit_cohort(model, cohort, options, known, needed_columns(model, *tables))


def read_training(model: Specification, visits: Visits, subjects: Source | None, options: FitOptions) -> Cohort:
    return read_cohort(model, visits, subjects, Rules.of(model, options.drop, options.check_units, options.trust))


def prepare(model: Specification, cohort: Cohort, options: FitOptions) -> tuple[Posterior, list[str]]:
    """Everything before sampling, and so every check of the input. Also gives the fit's notes."""
    notes: list[str] = []
    if model.has_drift:
        raise InputError("A drift cannot be fitted yet.")
    if options.method != "nuts":
        model, notes = for_two_stages(model)
    elif model.is_binary:
        raise InputError('A binary outcome is fitted in two stages: use method="two-stage". For times write Surv().')
    frozen = freeze(model, cohort)
    check_ties(frozen, cohort, options.trust)
    notes += levels_without_events(frozen)
    posterior = Posterior.of(frozen, cohort, options.prior_only)
    for note in notes:
        warnings.warn(f"{note}.", stacklevel=5)
    return posterior, notes


def fit_cohort(
    model: Specification,
    cohort: Cohort,
    options: FitOptions,
    known: Parameters | None = None,
    tables: Tables | None = None,
) -> Result:
    """`known` is an earlier fit's estimate, at which the chains start."""
    seed = secrets.randbelow(2**31) if options.seed is None else options.seed
    count = options.draws_for(len(cohort))
    # The matrices are small: further BLAS threads would only spin, and make sums depend on the machine.
    with one_blas_thread():
        posterior, notes = prepare(model, cohort, options)
        if options.method != "nuts":
            draws, diagnostics = fit_two_stages(
                posterior, options.method, count, options.mend, np.random.default_rng(seed)
            )
        elif options.prior_only:
            drawn = draw_prior(posterior.table, options.chains * count, np.random.default_rng(seed))
            draws = Draws({name: x.reshape(options.chains, -1, *x.shape[1:]) for name, x in drawn.items()})
            diagnostics = Diagnostics()
        else:
            checkpoint = _checkpoint(model, tables, options)
            seed, draws, diagnostics = _nuts(posterior, options, seed, known or {}, checkpoint)
    engine = "stanli" if options.engine == "stanli" else "cmdstanpy"
    return Result(
        frozen=posterior.frozen,
        draws=draws,
        names=tuple(posterior.reported),
        diagnostics=diagnostics,
        counts=count_cohort(posterior.frozen, cohort),
        notes=tuple(notes),
        prior_texts=dict(posterior.table.described) if options.method == "nuts" else {},
        options=replace(FitOptions(**options.recorded()), seed=seed, draws=count),
        versions={name: version(name) for name in ("jmstan", "numpy", engine)},
        cohort=cohort,
        tables=tables,
    )


def _nuts(
    posterior: Posterior, options: FitOptions, seed: int, known: Parameters, checkpoint: Checkpoint | None
) -> tuple[int, Draws, Diagnostics]:
    count = options.draws_for(len(posterior.cohort))
    stored = checkpoint.read(options.seed) if checkpoint else None
    seed, rng, progress = stored or (seed, np.random.default_rng(seed), None)

    def record(progress: Progress) -> None:
        if checkpoint:
            checkpoint.write(seed, rng, progress, is_last=len(progress.draws) >= int(count * progress.factor))

    engine = make_engine(options.engine, stan_source(posterior.frozen))
    steps = options.warmup + count
    with progress_bar(options.progress, total=steps, unit="draw") as bar:
        sampler = Sampler(posterior, engine, options, rng, bar)
        if progress is None:
            progress = warm_up(sampler, {name: value for name, value in known.items() if name in posterior.reported})
            record(progress)
        return seed, *sample(sampler, progress, record)


def _checkpoint(model: Specification, tables: Tables | None, options: FitOptions) -> Checkpoint | None:
    if options.checkpoint is None or tables is None:
        return None
    path = Path(options.checkpoint).expanduser()
    if not path.resolve().parent.is_dir():
        raise InputError(f"Cannot write the checkpoint {path}: its folder does not exist.")
    identity = [version("jmstan"), model.to_dict(), options.recorded(SHAPING), digest_tables(tables)]
    return Checkpoint(path, hashlib.sha256(json.dumps(identity).encode()).hexdigest())
