"""One design and one set of priors for all imputations, so that a parameter means the same in each."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jmstan.data.cohort import Cohort
from jmstan.data.imputations import (
    check_some_observed,
    differing_subjects,
    in_imputation,
    kept_tables,
    open_imputations,
)
from jmstan.data.reading import read_again
from jmstan.data.sources import Source, Tables, Visits
from jmstan.data.training import fingerprint, short_records
from jmstan.formula.frame import name_subjects
from jmstan.inference.drift.preparing import prepare_drifts
from jmstan.inference.fitting import fit_posterior, prepare, read_training
from jmstan.inference.options import FitOptions
from jmstan.inference.posterior import Posterior
from jmstan.inference.result import Result
from jmstan.model.description import levels_without_events
from jmstan.model.frozen import FrozenModel, remember
from jmstan.model.table import ParameterTable
from jmstan.spec.model import Specification
from jmstan.support.arrays import Parameters
from jmstan.support.errors import InputError
from jmstan.support.running import one_blas_thread


@dataclass(frozen=True)
class Shared:
    """Levels, knots, centring and priors, as the first imputation gives them."""

    frozen: FrozenModel
    table: ParameterTable

    def read(self, tables: Tables, options: FitOptions) -> Cohort:
        return read_again(self.frozen.model, *tables, options.drop, self.frozen.training.layout)

    def posterior(self, cohort: Cohort, options: FitOptions) -> Posterior:
        """With at least the shared number of a drift's knots."""
        posterior = replace(Posterior.of(self.frozen, cohort, options.prior_only), table=self.table)
        if (drifts := posterior.drifts) and len(posterior.frozen.knots) < len(self.frozen.knots):
            least = len(self.frozen.knots) - 2  # intervals, less one that may lead to a late start
            drifts = prepare_drifts(self.frozen, cohort, drifts.pilot, self.table.rows, drifts.unboxed, least)
            return replace(posterior, frozen=drifts.frozen, markers=drifts.markers, pilot=drifts.pilot, drifts=drifts)
        return posterior

    def fit(self, tables: Tables, options: FitOptions, known: Parameters | None) -> Result:
        with one_blas_thread():
            posterior = self.posterior(self.read(tables, options), options)
        fit = fit_posterior(posterior, [], options, known)
        return replace(fit, frozen=fitted_to(fit.frozen, posterior.cohort))

    def with_finest(self, knots: Sequence[tuple[float, ...]]) -> Self:
        return replace(self, frozen=self.frozen.with_knots(max(knots, key=len)))


@dataclass(frozen=True)
class Imputed:
    """Imputed tables that have passed every check."""

    shared: Shared
    tables: list[Tables]
    cohort: Cohort  # of the first
    counts: dict[str, int]  # of the subjects whose values differ, by covariate
    notes: list[str]

    @classmethod
    def read(cls, model: Specification, visits: Visits, subjects: Sequence[Source], options: FitOptions) -> Self:
        def judged(number: int, tables: Tables) -> Tables:
            with in_imputation(number):
                read_training(model, *tables, options)
            return tables

        opened = enumerate(open_imputations(model, visits, subjects), 1)
        tables = kept_tables(model, (judged(*each) for each in opened))
        with one_blas_thread():
            with in_imputation(1), warnings.catch_warnings(action="ignore", category=UserWarning):  # notes, given below
                first, notes = prepare(model, read_training(model, *tables[0], options), options)
            shared, differing = Shared(first.frozen, first.table), dict[str, np.ndarray]()
            knots, summaries = [first.frozen.knots], [first.frozen.training]
            for number, each in enumerate(tables[1:], 2):
                with in_imputation(number):
                    cohort = shared.read(each, options)
                    for name, differs in differing_subjects(first.cohort, cohort, tuple(options.trust)).items():
                        differing[name] = differing.get(name, False) | differs
                    _check_same_parameters(first.frozen, cohort)
                    knots.append(Posterior.of(first.frozen, cohort, options.prior_only).frozen.knots)
                    summaries.append(remember(first.frozen, cohort).training)
        check_some_observed(differing, tuple(options.trust))
        # A level without events in any imputation gives some of the pooled draws its prior.
        by_cause = zip(*(summary.eventless for summary in summaries), strict=True)
        eventless = tuple(tuple(dict.fromkeys(level for own in cause for level in own)) for cause in by_cause)
        frozen = replace(first.frozen, summary=replace(first.frozen.training, eventless=eventless))
        counts = {
            f"{name}: subjects whose imputations differ": int(x.sum()) for name, x in differing.items() if x.any()
        }
        notes = list(dict.fromkeys([*notes, *levels_without_events(frozen)]))
        notes += ["the imputed tables do not differ in anything that the model reads"] * (not counts)
        for note in notes:
            warnings.warn(f"{note}.", stacklevel=4)
        shared = Shared(frozen, first.table).with_finest(knots)
        counts = {"imputations": len(tables), **counts}
        return cls(shared, tables, first.cohort, counts, notes)


def fitted_to(frozen: FrozenModel, cohort: Cohort) -> FrozenModel:
    """The shared design, which then recognises this imputation as its training data."""
    own = replace(frozen.training, fingerprint=fingerprint(cohort), records=short_records(cohort))
    return replace(frozen, summary=own)


def _check_same_parameters(frozen: FrozenModel, cohort: Cohort) -> None:
    """A factor's new level is refused by the design itself, which takes a new centre or event time in silence."""
    if (is_new := frozen.in_new_centre(cohort)).any():
        raise InputError(
            f"The centre of {name_subjects(cohort.ids[is_new])} is not among the first table's. Impute only centres "
            "that were observed."
        )
    for hazard in (hazard for hazard in frozen.hazards if hazard.baseline.has_jumps):
        if not np.array_equal(hazard.baseline.placed(hazard.outcomes(cohort)).jumps, hazard.baseline.jumps):
            raise InputError(
                "An event lies in another stratum than in the first table, so the Cox baselines have other jumps and "
                'cannot be pooled. Use baseline="piecewise" or "spline", or take the imputed column out of strata().'
            )
