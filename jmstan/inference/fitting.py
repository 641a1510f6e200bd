"""One call of `JointModel.fit`, from tables to a checked Fit."""

from __future__ import annotations

import warnings
from dataclasses import asdict
from importlib.metadata import version

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from jmstan.arrays import Parameters
from jmstan.cohort.cohort import Cohort
from jmstan.cohort.description import count_cohort, levels_without_events
from jmstan.cohort.reading import read_cohort
from jmstan.cohort.tables import Visits, needed_columns
from jmstan.engines import make_engine
from jmstan.errors import ConvergenceError
from jmstan.fit import Fit
from jmstan.inference.diagnostics import Diagnostics
from jmstan.inference.draws import Draws
from jmstan.inference.options import FitOptions
from jmstan.inference.posterior import Posterior
from jmstan.inference.prior_draws import draw_prior
from jmstan.inference.program import stan_source
from jmstan.inference.sampling import sample, warm_up
from jmstan.inference.warmup import Sampler
from jmstan.maths.frozen import freeze
from jmstan.model import JointModel
from jmstan.running import progress_bar

_RECORDED = (
    "seed",
    "method",
    "engine",
    "chains",
    "draws",
    "warmup",
    "target_accept",
    "nodes",
    "prior_only",
    "drop",
    "check_units",
)
_ADVICE = (
    "The fit is in this error's `.fit`, and require_convergence=False returns it. The usual causes are effects or "
    "terms that the data cannot tell apart, and too few events for a vague prior; see docs/fitting.md."
)


def fit_model(
    model: JointModel,
    visits: Visits,
    subjects: pd.DataFrame | None,
    options: FitOptions,
    known: Parameters | None = None,
) -> Fit:
    cohort = read_cohort(model, visits, subjects, options.drop, options.check_units)
    return fit_cohort(model, cohort, options, known, needed_columns(model, visits, subjects))


def fit_cohort(
    model: JointModel,
    cohort: Cohort,
    options: FitOptions,
    known: Parameters | None = None,
    tables: tuple[Visits, pd.DataFrame | None] | None = None,
) -> Fit:
    """`known` is an earlier fit's estimate, at which the chains start."""
    # The matrices are small: further BLAS threads would only spin, and make sums depend on the machine.
    with threadpool_limits(1):
        frozen = freeze(model, cohort)
        notes = levels_without_events(frozen, cohort)
        posterior = Posterior.of(frozen, cohort)
        for note in notes:
            warnings.warn(f"{note}.", stacklevel=4)
        rng = np.random.default_rng(options.seed)
        draws, diagnostics = (
            _prior(posterior, options, rng)
            if options.prior_only
            else _nuts(posterior, options, rng, known or {})
        )
    settings = {name: value for name, value in asdict(options).items() if name in _RECORDED}
    versions = {
        name: version(name)
        for name in ("jmstan", "numpy", "stanli" if options.engine == "stanli" else "cmdstanpy")
    }
    fit = Fit(
        frozen=frozen,
        draws=draws,
        names=tuple(posterior.reported),
        diagnostics=diagnostics,
        counts=count_cohort(frozen, cohort),
        notes=tuple(notes),
        prior_texts=dict(posterior.table.described),
        settings=settings | {"drop": list(options.drop)},
        versions=versions,
        cohort=cohort,
        tables=tables,
    )
    if diagnostics.problems and options.require_convergence:
        tried = f" Tried: {'; '.join(diagnostics.mends)}." * bool(diagnostics.mends)
        raise ConvergenceError(
            f"The fit did not converge: {'; '.join(diagnostics.problems)}.{tried} {_ADVICE}", fit
        )
    return fit


def _nuts(
    posterior: Posterior, options: FitOptions, rng: np.random.Generator, known: Parameters
) -> tuple[Draws, Diagnostics]:
    engine = make_engine(options.engine, stan_source(posterior.frozen))
    with progress_bar(options.progress, total=options.warmup + options.draws, unit="draw") as bar:
        sampler = Sampler(posterior, engine, options, rng, bar)
        shared = {name: value for name, value in known.items() if name in posterior.reported}
        return sample(sampler, warm_up(sampler, shared), lambda progress: None)


def _prior(posterior: Posterior, options: FitOptions, rng: np.random.Generator) -> tuple[Draws, Diagnostics]:
    drawn = draw_prior(posterior.table, options.chains * options.draws, rng)
    return Draws(
        {name: x.reshape(options.chains, -1, *x.shape[1:]) for name, x in drawn.items()}
    ), Diagnostics()
