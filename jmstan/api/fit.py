"""Fit: a fitted model, and everything that can be asked of it. The work is done in the modules that it calls."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from jmstan.api.batches.pooling import Fitter
from jmstan.assess.association import association_table
from jmstan.assess.characteristics import characteristics
from jmstan.assess.checks.baseline import baseline_table
from jmstan.assess.checks.imputations import (
    averaged,
    imputation,
    in_fitted_order,
    with_imputations,
    with_pooled_effects,
)
from jmstan.assess.checks.predictive import check_markers, check_survival
from jmstan.assess.checks.reattach import reattach
from jmstan.assess.checks.residuals import residuals
from jmstan.assess.checks.subjects import effects_table, subject_outliers, visit_outliers
from jmstan.assess.estimates import Changes, centre_effects, hazard_ratios
from jmstan.assess.standardise import POPULATION_DRAWS, Arms, standardise
from jmstan.assess.standardised import Standardised
from jmstan.assess.validation.evaluate import evaluate_tables
from jmstan.assess.validation.evaluation import Evaluation
from jmstan.assess.validation.leaving import Weights
from jmstan.assess.validation.recalibration import is_recalibrated, recalibrate
from jmstan.assess.verdict.table import check_model, with_verdict
from jmstan.data.cohort import Cohort
from jmstan.data.groups import BySubject
from jmstan.data.imputations import Subjects, kept_tables, open_imputations
from jmstan.data.reading import Names, Rules, read_again
from jmstan.data.sources import Source, Tables, Visits, needed_columns, open_tables
from jmstan.inference.pooled import Pooled, rubins_rules
from jmstan.inference.refitting import refit
from jmstan.inference.result import Result
from jmstan.output.arviz_data import to_arviz
from jmstan.output.saving import draws_tree, save
from jmstan.predict.cases import DRAWS, Cases, Effort, Landmarks, Times, read_cases, read_times
from jmstan.predict.forecast import forecast_marker
from jmstan.predict.risk import predict_risk
from jmstan.spec.display import describe_model
from jmstan.support.errors import ConvergenceError, InputError, check_count, check_names, lists_arguments
from jmstan.support.storage import PathLike

if TYPE_CHECKING:
    from jmstan.assess.checks.loo import Loo


class Fit(Result):
    """Made by `JointModel.fit` or `jmstan.load`.

    diagnostics: the checks' worst values, what failed and what was mended.
    approximate: whether method="laplace" made it.
    counts: the cohort's size, and everything that was skipped, dropped or filled.
    notes: what a reader of the estimates should know, such as a level without events.
    changes: after `refit`, each parameter's shift from the earlier fit.
    """

    @classmethod
    def of(cls, result: Result) -> Fit:
        kind = PooledFit if isinstance(result, Pooled) else Fit
        return kind(**{field.name: getattr(result, field.name) for field in fields(kind)})

    @classmethod
    def checked(cls, result: Result, required: bool) -> Fit:
        fit, diagnostics = cls.of(result), result.diagnostics
        if diagnostics.problems and required:
            tried = f" Tried: {'; '.join(diagnostics.mends)}." * bool(diagnostics.mends)
            advice = "The fit is in this error's `.fit`, and require_convergence=False returns it."
            raise ConvergenceError(f"The fit did not converge: {'; '.join(diagnostics.problems)}.{tried} {advice}", fit)
        return fit

    def training(self) -> Cohort:
        self._refuse_if_recalibrated()
        return super().training()

    @property
    def settings(self) -> dict[str, Any]:
        return self.options.recorded()

    @property
    def priors(self) -> pd.Series:
        """Each parameter's prior, as used."""
        return pd.Series(self.prior_texts, name="prior")

    def summary(self) -> pd.DataFrame:
        """Each population parameter on the user's scale."""
        return self.estimates.copy()

    @lists_arguments
    def hazard_ratios(self, per: Changes | None = None) -> pd.DataFrame:
        """Each event term's hazard ratio: its median and 95% interval. For a binary outcome, odds ratios.

        per: the change to report, by term or column, as in {"age": 10, "bili": "-30%"}. By default it is 1, or a
            power of ten where that could not be read. Unless every change is 1, the column `per` states them.
        """
        return hazard_ratios(self, per)

    @lists_arguments
    def association(
        self,
        association: str | None = None,
        *,
        at: Iterable[float] | None = None,
        reference: float | None = None,
        given: Mapping[str, float | str] | None = None,
    ) -> pd.DataFrame:
        """The hazard ratio at values of an association such as "value(bili)", by default the first.

        It adds up all terms in that association, such as a spline's.
        at, reference: on the link scale; by default the middle 95% of its training values, and their median.
        given: the values of covariates with which it interacts.
        """
        return association_table(self, association, at, reference, given)

    @lists_arguments
    def standardise(
        self,
        subjects: Source,
        *,
        by: Arms = None,
        times: Times,
        start: float | str | None = None,
        seed: int | None = None,
        draws: int = POPULATION_DRAWS,
        check_units: bool = True,
        trust: Names = (),
    ) -> Standardised:
        """The risk, restricted mean survival and mean markers of these subjects, were they all in each arm.

        by: the values to compare, as in {"trt": [0, 1]}. The first arm is the reference.
        start: under delayed entry, the time at which everyone is event-free; by default the first entry in training.
            With "entry", times count from each subject's own.
        """
        rules = Rules.of(self.model, (), check_units, trust)
        return standardise(self, subjects, by, times, start, Effort.of(self, draws, seed), rules)

    @lists_arguments
    def characteristics(self, by: BySubject | None = None) -> pd.DataFrame:
        """The training cohort as a paper's first table. by: "outcome", a covariate, or a Series or dict by id."""
        return characteristics(self.model, self.training(), self.tables, by)

    @cached_property
    def idata(self) -> xr.DataTree:
        """The draws in ArviZ's schema."""
        return draws_tree(self)

    @lists_arguments
    def to_arviz(self, *, log_likelihood: bool = False) -> Any:
        """The draws as the installed ArviZ takes them. `az.loo` and `az.compare` need `log_likelihood`."""
        return to_arviz(self, log_likelihood)

    def effects(self) -> pd.DataFrame:
        """Each training subject's effects: id, effect, mean, sd, q2.5, q97.5."""
        return effects_table(self)

    def centres(self) -> pd.DataFrame:
        """Each training centre's effects: group, centre, effect, mean, sd, q2.5, q97.5. A frailty is a log ratio."""
        return centre_effects(self)

    def subject_outliers(self) -> pd.DataFrame:
        """Each training subject's expected mixing weight (`score`), and the length of its standardised effects."""
        return subject_outliers(self)

    def visit_outliers(self) -> pd.DataFrame:
        """Each training visit's expected mixing weight (`score`), for markers with Gaussian or t errors."""
        return visit_outliers(self)

    def baseline_hazard(self, times: Times | None = None, *, typical: bool = True) -> pd.DataFrame:
        """A typical subject's hazard and its integral, with 95% intervals. `attrs["subject"]` has its covariates.

        With typical=False, every covariate and association is zero.
        A Cox baseline has jumps; its `hazard` is their average rate since the previous of the `times`.
        """
        return baseline_table(self, times, typical)

    def residuals(self, kind: str = "subject") -> pd.DataFrame:
        """Of the markers ("subject", "marginal") or of the events ("martingale", "cox-snell")."""
        return residuals(self, kind)

    def check_markers(self) -> pd.DataFrame:
        """Quantiles of each marker by period, against those of values replicated from the posterior."""
        return check_markers(self)

    def check_model(self) -> pd.DataFrame:
        """Whether the model fits its training data, and what to change: check, passes, finding, remedy."""
        return check_model(self)

    @lists_arguments
    def check_survival(self, *, by: BySubject | None = None) -> pd.DataFrame:
        """The Kaplan-Meier curve against those of replicated cohorts; with causes, one minus each incidence.

        by: a column of the model, or a Series or dict by id. Each group is then checked by itself.
        """
        return check_survival(self, by)

    def loo(self) -> Loo:
        """Leave-one-subject-out cross-validation by importance sampling, with the effects integrated out."""
        from jmstan.assess.checks.loo import leave_one_out  # ArviZ is slow to import

        return leave_one_out(self)

    @lists_arguments
    def evaluate(
        self,
        visits: Visits,
        subjects: Source | None = None,
        *,
        landmark: Landmarks,
        horizon: Times,
        comparator: bool | tuple[Visits, Source | None] = True,
        censoring: Names = "auto",
        weights: Weights = None,
        by: BySubject | None = None,
        seed: int | None = None,
        draws: int = DRAWS,
        drop: Names = (),
        check_units: bool = True,
        trust: Names = (),
        workers: int | None = None,
        client: Any = None,
    ) -> Evaluation:
        """Score this fit's predictions on a cohort with known outcomes.

        landmark: times, or one for each subject: "entry", a column, or a Series by id. "last" scores each visit
            while it is the latest.
        censoring: "auto", "cox" or "kaplan-meier", or a list of further columns that leaving may depend on.
        weights: your own censoring weights: a column, a Series by id, or a table of id, landmark, horizon and weight.
        by: a column or a Series by id, for `Evaluation.subgroups`.
        comparator: also score a landmark Cox model on the last observed values. It learns from this fit's
            training data, or from the (visits, subjects) given here.
        """
        tables, times = (visits, subjects), (landmark, horizon)
        effort, rules = Effort.of(self, draws, seed, workers, client), Rules.of(self.model, drop, check_units, trust)
        return evaluate_tables(
            self, tables, times, comparator, effort, rules, censoring=censoring, weights=weights, by=by
        )

    @lists_arguments
    def recalibrate(
        self,
        visits: Visits,
        subjects: Source | None = None,
        *,
        strength: bool = False,
        seed: int | None = None,
        drop: Names = (),
        check_units: bool = True,
        trust: Names = (),
    ) -> Fit:
        """A new fit whose baseline level suits this cohort. With `strength`, a factor also scales all coefficients."""
        rules = Rules.of(self.model, drop, check_units, trust)
        return Fit.of(recalibrate(self, (visits, subjects), strength, Effort.of(self, seed=seed).seed, rules))

    @lists_arguments
    def predict(
        self,
        visits: Visits | None = None,
        subjects: Source | None = None,
        *,
        landmark: Landmarks,
        horizon: Times,
        seed: int | None = None,
        draws: int = DRAWS,
        check_units: bool = True,
        trust: Names = (),
        workers: int | None = None,
        client: Any = None,
    ) -> pd.DataFrame:
        """The risk of the event within `horizon` after `landmark`, for subjects event-free at the landmark.

        landmark: a time, a list of times, or one for each subject (a Series or dict by id, a column's name, or
            "last" for its last visit). With `dates=` it may be a date. `visits` may hold others too, or be None.
        seed: by default the fit's.
        draws: how many posterior draws to use. A hard subject gets up to four times as many.
        trust: columns whose values get a risk however far they lie from the training data.
        workers, client: spread a large cohort over local processes or a Dask cluster, as in `jmstan.batch`.

        Columns: id, landmark, horizon, (cause,) risk, median, lower, upper (95%), mcse, and flag, which is
        empty unless there is a reason for caution. Where the training data cannot support a risk it is missing, and
        the flag says why. Subjects keep the subject table's order; `attrs["counts"]` has what was passed over.
        """
        cases = self._cases(visits, subjects, landmark, check_units, trust)
        return predict_risk(
            self, cases, read_times("horizon", horizon, positive=True), Effort.of(self, draws, seed, workers, client)
        )[0]

    @lists_arguments
    def risk_draws(
        self,
        visits: Visits | None = None,
        subjects: Source | None = None,
        *,
        landmark: Landmarks,
        horizon: Times,
        seed: int | None = None,
        draws: int = DRAWS,
        check_units: bool = True,
        trust: Names = (),
        workers: int | None = None,
        client: Any = None,
    ) -> pd.DataFrame:
        """The rows of `predict`, as an index, with one column of risks for each posterior draw."""
        cases, horizons = (
            self._cases(visits, subjects, landmark, check_units, trust),
            read_times("horizon", horizon, positive=True),
        )
        table, risks = predict_risk(
            self, cases, horizons, Effort.of(self, draws, seed, workers, client), keep_draws=True
        )
        index = pd.MultiIndex.from_frame(table[list(table.columns[: table.columns.get_loc("risk")])])
        return pd.DataFrame(risks, index, pd.RangeIndex(draws, name="draw"))

    @lists_arguments
    def forecast(
        self,
        visits: Visits | None = None,
        subjects: Source | None = None,
        *,
        landmark: Landmarks,
        times: Times,
        marker: str | None = None,
        seed: int | None = None,
        draws: int = DRAWS,
        check_units: bool = True,
        trust: Names = (),
    ) -> pd.DataFrame:
        """A marker's trajectory at `times`, given the history and survival up to the landmark.

        marker: by default every marker.

        mean, median, lower and upper describe the trajectory on the modelled (link) scale. predicted_lower and
        predicted_upper hold 95% of new measurements.
        """
        names = [each.name for each in self.model.marker_list]
        check_names("marker", [marker or names[0]], names)
        cases, at = (self._cases(visits, subjects, landmark, check_units, trust), read_times("times", times))
        numbers = range(len(names)) if marker is None else [names.index(marker)]
        return pd.concat(
            [forecast_marker(self, cases, k, at, Effort.of(self, draws, seed)) for k in numbers], ignore_index=True
        )

    @lists_arguments
    def save(self, path: PathLike, *, patient_data: bool = False) -> None:
        """Write one NetCDF file, atomically. It holds no ids or rows unless `patient_data` is set."""
        save(with_verdict(self), path, patient_data)

    def refit(self, visits: Visits, subjects: Subjects = None, **options: Any) -> Fit:
        """Fit the same model to new data, starting from this fit's estimates. The posterior is that of a cold fit.

        `options` default to this fit's. The result's `changes` says which parameters moved.
        """
        fitter = Fitter.take_from(options)
        return Fit.checked(refit(self, visits, subjects, options, fitter), options.get("require_convergence", True))

    def was_fitted_to(self, visits: Visits, subjects: Any = None) -> bool:
        """Whether these tables hold just what the model read in training, in any order and under any ids."""
        return self.frozen.training.is_of(self._read(visits, subjects))

    def with_data(self, visits: Visits, subjects: Any = None) -> Fit:
        """A loaded fit with its training tables again, which the checks, effects and the comparator need."""
        self._refuse_if_recalibrated()
        tables = needed_columns(self.model, *open_tables(self.model, visits, subjects))
        return Fit.of(replace(reattach(self, self._read(*tables)), tables=tables))

    @lists_arguments
    def report(
        self,
        path: PathLike,
        evaluation: Evaluation | None = None,
        *,
        title: str = "Joint model report",
        per: Changes | None = None,
        standardised: Standardised | None = None,
    ) -> None:
        """Write one self-contained HTML page. `evaluation` comes from `evaluate` or `jmstan.cross_validate`.

        per: as in `hazard_ratios`. standardised: a result of `standardise`, to show too.
        """
        from jmstan.output.report import write_report  # matplotlib is slow to import

        write_report(self, path, evaluation, title, per, standardised)

    def __repr__(self) -> str:
        method = "prior only" if self.options.prior_only else self.options.method
        counts = ", ".join(f"{name} {count:,}" for name, count in self.counts.items())
        table = self.estimates.to_string(float_format="{:.4g}".format, formatters={"r_hat": "{:.3f}".format})
        notes = [f"Note: {note}." for note in self.notes]
        return "\n".join(
            [
                describe_model(self.model, bool(self.prior_texts)),
                f"Fitted by {method} to {counts}",
                "",
                table,
                "",
                str(self.diagnostics),
                *notes,
            ]
        )

    def _refuse_if_recalibrated(self) -> None:
        if is_recalibrated(self):
            raise InputError(
                "A recalibrated fit describes another cohort than its training data, so it holds none. Ask this of "
                "the original fit, or score this one with evaluate, whose comparator= takes the training tables."
            )

    def _read(self, visits: Visits, subjects: Source | None) -> Cohort:
        return read_again(self.model, visits, subjects, self.options.drop, self.frozen.training.layout)

    def _cases(
        self, visits: Visits | None, subjects: Source | None, landmark: Landmarks, check_units: bool, trust: Names
    ) -> Cases:
        return read_cases(self.frozen, visits, subjects, landmark, Rules.of(self.model, (), check_units, trust))


class PooledFit(Fit, Pooled):
    """The fit to several imputed subject tables. docs/imputation.md says what each verb does with them."""

    def imputation(self, number: int) -> Fit:
        """One table's own fit, counting from 1."""
        check_count("number", number, 1, len(self.imputations))
        return Fit.of(imputation(self, number - 1))

    def rubins_rules(self) -> pd.DataFrame:
        """Each parameter's mean, sd and 95% interval by Rubin's rules, with the variance within and between."""
        return rubins_rules(self)

    def effects(self) -> pd.DataFrame:
        return effects_table(with_pooled_effects(self))

    def subject_outliers(self) -> pd.DataFrame:
        return subject_outliers(with_pooled_effects(self))

    def visit_outliers(self) -> pd.DataFrame:
        return averaged(self, visit_outliers)

    def residuals(self, kind: str = "subject") -> pd.DataFrame:
        return averaged(self, lambda part: residuals(part, kind))

    def check_markers(self) -> pd.DataFrame:
        return averaged(self, check_markers)

    @lists_arguments
    def check_survival(self, *, by: BySubject | None = None) -> pd.DataFrame:
        return averaged(self, lambda part: check_survival(part, by))

    def was_fitted_to(self, visits: Visits, subjects: Any = None) -> bool:
        return in_fitted_order(self, self._opened(visits, subjects)) is not None

    def with_data(self, visits: Visits, subjects: Any = None) -> Fit:
        self._refuse_if_recalibrated()
        return Fit.of(with_imputations(self, self._opened(visits, subjects)))

    def _opened(self, visits: Visits, subjects: Subjects) -> list[Tables]:
        if not isinstance(subjects, list | tuple):
            return []
        return kept_tables(self.model, open_imputations(self.model, visits, subjects))
