"""One call of `JointModel.fit`, from tables to a result."""

import secrets
import warnings
from dataclasses import replace
from importlib import import_module
from importlib.metadata import version
from typing import Protocol, cast

from jmstan.data.cohort import Cohort
from jmstan.data.reading import Rules, read_cohort
from jmstan.data.sources import Source, Tables, Visits, needed_columns, open_tables
from jmstan.inference.diagnostics import Diagnostics
from jmstan.inference.draws import Draws
from jmstan.inference.drift.preparing import visits_passed_over
from jmstan.inference.options import METHODS, FitOptions
from jmstan.inference.posterior import Posterior
from jmstan.inference.result import Result
from jmstan.inference.ties import check_ties
from jmstan.model.description import count_cohort, levels_without_events
from jmstan.model.entry import check_entry
from jmstan.model.frozen import freeze
from jmstan.spec.model import Specification
from jmstan.support.arrays import Parameters
from jmstan.support.running import one_blas_thread


class Method(Protocol):
    """What the module `method` in a method's folder provides."""

    USES_PRIORS: bool

    def adapt(self, model: Specification) -> tuple[Specification, list[str]]:
        """The model that it will fit, with notes on any change; or a refusal."""

    def run(
        self, posterior: Posterior, options: FitOptions, seed: int, known: Parameters, tables: Tables | None
    ) -> tuple[int, Draws, Diagnostics]:
        """The seed that it used, its draws and their checks."""


def _method(options: FitOptions) -> Method:
    return cast(Method, import_module(f"jmstan.inference.{METHODS[options.method]}.method"))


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
    model, notes = _method(options).adapt(model)
    frozen = freeze(model, cohort)
    check_ties(frozen, cohort, options.trust)
    check_entry(frozen, cohort)
    notes += levels_without_events(frozen) + visits_passed_over(frozen, cohort)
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
    with one_blas_thread():
        posterior, notes = prepare(model, cohort, options)
    return fit_posterior(posterior, notes, options, known, tables)


def fit_posterior(
    posterior: Posterior,
    notes: list[str],
    options: FitOptions,
    known: Parameters | None = None,
    tables: Tables | None = None,
) -> Result:
    seed, cohort = secrets.randbelow(2**31) if options.seed is None else options.seed, posterior.cohort
    with one_blas_thread():
        seed, draws, diagnostics = _method(options).run(posterior, options, seed, known or {}, tables)
        if diagnostics.problems and options.mend and (wider := posterior.widened(draws.flat)):
            posterior = wider
            seed, draws, diagnostics = _method(options).run(wider, replace(options, checkpoint=None), seed, {}, tables)
            diagnostics = replace(diagnostics, mends=("the drift's knots or interpolation", *diagnostics.mends))
    names, derived = [row.name for row in posterior.table.free if row.role != "centre"], {}
    for transient in (drift.transient for drift in posterior.frozen.drifts if drift.transient):
        names.insert(names.index(transient.share_name), transient.sd_name)
        derived[transient.sd_name] = transient.sd(draws.parameters)
    engine = "stanli" if options.engine == "stanli" else "cmdstanpy"
    count = options.draws or min(options.draws_for(len(cohort)), len(draws))
    return Result(
        frozen=posterior.frozen,
        draws=replace(draws, parameters={**draws.parameters, **derived}),
        names=tuple(names),
        diagnostics=diagnostics,
        counts=count_cohort(posterior.frozen, cohort),
        notes=tuple(notes),
        prior_texts=dict(posterior.table.described) if _method(options).USES_PRIORS else {},
        options=replace(FitOptions(**options.recorded()), seed=seed, draws=count),
        versions={name: version(name) for name in ("jmstan", "numpy", engine)},
        cohort=cohort,
        tables=tables,
    )
