"""JointModel: a specification, and what can be done with it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from jmstan.api.batches.pooling import Fitter
from jmstan.api.fit import Fit
from jmstan.assess.characteristics import characteristics
from jmstan.data.groups import BySubject
from jmstan.data.imputations import Subjects
from jmstan.data.reading import Names, as_names
from jmstan.data.sources import Source, Visits, open_tables
from jmstan.inference.fitting import prepare, read_training
from jmstan.inference.imputations import Imputed
from jmstan.inference.options import FitOptions
from jmstan.model.description import describe_cohort
from jmstan.output.saving import read_fit
from jmstan.output.stan_files import StanFiles, to_stan
from jmstan.spec.display import describe_model
from jmstan.spec.model import Specification
from jmstan.spec.model_file import read_model, write_model
from jmstan.support.errors import InputError, listing, lists_arguments
from jmstan.support.storage import PathLike


@lists_arguments
@dataclass(frozen=True, eq=False)
class JointModel(Specification):
    """A joint model of repeated measurements and an event time. docs/models.md has its mathematics.

    markers: a formula, a Marker or a Curve, or a list of them.
    event: a formula such as "Surv(years, death) ~ age + value(bili)", or one per cause, by name.
    time: the visit table's time column.
    baseline: "weibull", "piecewise", "spline" or "cox", an object with options, or one per cause.
    effects: "normal", "t", or "t(4)" to fix the degrees of freedom.
    errors: the same, or "subject-t" for one mixing weight per subject.
    priors: a preset ("default", "asar", "murawska"), or a mapping of names to priors with an optional "preset".
    independent_markers: make the effects of different markers uncorrelated.
    entry: under delayed entry, "marginal" corrects for those lost before it; "conditional" describes those who entered.
    dates: to read dates as times, such as {"origin": "transplanted", "unit": "years"}; see docs/data.md.
    lab: to read a table with one row for each test and value, such as {"test": "PARAMCD", "value": "AVAL"}.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.outcome_leaks:
            raise InputError(f"{listing(self.outcome_leaks)} is the outcome, so it cannot also be a covariate.")

    def fit(self, visits: Visits, subjects: Subjects = None, **options: Any) -> Fit:
        """Fit the model. `options` are those of `jmstan.FitOptions`, such as seed, draws and engine.

        subjects: the subject table, or a list of its imputations, whose fits are pooled (docs/imputation.md). With a
            list, `checkpoint` is a folder, and `workers` and `client` are as in `jmstan.batch`.
        """
        fitter, settings = Fitter.take_from(options), FitOptions(**options)
        return Fit.checked(fitter(self, visits, subjects, settings), settings.require_convergence)

    def check(self, visits: Visits, subjects: Subjects = None, **options: Any) -> pd.Series:
        """Make every check that `fit` would, without sampling, and describe the cohort."""
        settings = FitOptions(**options)
        if isinstance(subjects, list | tuple):
            imputed = Imputed.read(self, visits, subjects, settings)
            facts = describe_cohort(imputed.shared.frozen, imputed.cohort)
            return pd.concat([facts, pd.Series(imputed.counts, dtype=object, name=facts.name)])
        cohort = read_training(self, visits, subjects, settings)
        return describe_cohort(prepare(self, cohort, settings)[0].frozen, cohort)

    def characteristics(
        self,
        visits: Visits,
        subjects: Source | None = None,
        *,
        by: BySubject | None = None,
        also: Names = (),
        **options: Any,
    ) -> pd.DataFrame:
        """The cohort as a paper's first table: the covariates at entry, the markers, follow-up and outcomes.

        by: "outcome", a column, or a Series or dict by id. also: further columns to describe.
        drop, check_units and trust are as in `fit`.
        """
        also = as_names("also", also)
        tables = open_tables(self, visits, subjects, [*also, *([by] if isinstance(by, str) else [])])
        return characteristics(self, read_training(self, *tables, FitOptions(**options)), tables, by, also)

    def to_stan(self, folder: PathLike, visits: Visits, subjects: Source | None = None, **options: Any) -> StanFiles:
        """Write model.stan, data.json and inits.json for this cohort; the last two hold patient data.

        The program is the plain one whose posterior is exactly this model's, or else the fast one.
        fast=True asks for the fast one, and overwrite=True replaces a model.stan that has been edited.
        drop, check_units, trust, seed, nodes, cores and progress are as in `fit`.
        """
        return to_stan(self, folder, visits, subjects, **options)

    @classmethod
    def from_toml(cls, path: PathLike) -> JointModel:
        return cls(**read_model(path))

    def to_toml(self, path: PathLike) -> None:
        write_model(self.to_dict(), path)

    def __str__(self) -> str:
        return describe_model(self)


def load(path: PathLike) -> Fit:
    """Read a fit that `Fit.save` wrote. Its formulas pass the same allow-list as typed ones."""
    return Fit.of(read_fit(path, _stored_model))


def _stored_model(arguments: Mapping[str, Any]) -> Specification:
    """A fit of format 1 opens even if its model is refused today; it then gives no risks."""
    model = Specification(**arguments)
    return model if model.outcome_leaks else JointModel(**arguments)
