"""What a fit's report holds. It shows no subject's id."""

import platform
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pandas as pd

import jmstan.plots as plots
from jmstan.assess.checks.imputations import imputation
from jmstan.assess.estimates import Changes
from jmstan.assess.standardised import Standardised
from jmstan.assess.validation.evaluation import Evaluation
from jmstan.assess.verdict.table import attempt_verdict
from jmstan.inference.pooled import Pooled
from jmstan.inference.result import Result
from jmstan.output.page import Bad, Code, Good, Heading, Part, Section, Unknown, as_page
from jmstan.output.reporting import characteristics_parts, effect_parts
from jmstan.output.validation_section import validation_parts
from jmstan.spec.display import describe_model
from jmstan.support.storage import PathLike, replacing


def write_report(
    fit: Result,
    path: PathLike,
    evaluation: Evaluation | None,
    title: str,
    per: Changes | None = None,
    standardised: Standardised | None = None,
) -> None:
    sections: dict[str, Iterable[Part]] = {
        "Cohort": [*_cohort(fit), *characteristics_parts(fit)],
        "Model": [Code(describe_model(fit.model, bool(fit.prior_texts)))],
        "Priors": _priors(fit),
        "Estimates": [*_estimates(fit), *effect_parts(fit, per, standardised), *_associations(fit)],
        "Diagnostics": _diagnostics(fit),
        "Checks": _checks(fit),
        "Validation": _validation(evaluation),
        "Versions": _versions(fit),
    }
    body = (part for name, parts in sections.items() for part in (Section(name), *parts))
    page = as_page(title, [*_verdicts(fit), *(f"Note: {note}." for note in fit.notes), *body])
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def _verdicts(fit: Result) -> Iterator[Part]:
    if fit.options.prior_only:
        yield Bad("These are draws from the prior, not estimates.")
        return
    yield (Good if fit.converged else Bad)(str(fit.diagnostics).split("\n")[0])
    table, headline = attempt_verdict(fit)
    if table is None:
        yield Unknown(headline)
    else:
        yield (Bad if not table.passes.all() else Good if fit.converged else Unknown)(headline)
        table = table.assign(passes=table.passes.map({True: "yes", False: "NO"}))
        yield table if table.remedy.any() else table.drop(columns="remedy")


def _cohort(fit: Result) -> Iterator[Part]:
    yield pd.Series(fit.counts, name="count").rename_axis("").reset_index()
    if not any("dropped" in reason or "skipped" in reason for reason in fit.counts):
        yield "Nothing was excluded."


def _priors(fit: Result) -> Iterator[Part]:
    if fit.prior_texts:
        yield pd.Series(fit.prior_texts, name="prior").rename_axis("parameter").reset_index()
    else:
        yield "None: the two-stage methods maximise likelihoods."


def _estimates(fit: Result) -> Iterator[Part]:
    summary = fit.estimates.rename_axis("parameter").reset_index()
    summary = summary.assign(
        r_hat=summary.r_hat.round(3), **{n: summary[n].round().astype("Int64") for n in ("ess_bulk", "ess_tail")}
    )
    yield summary if fit.draws.statistics else summary.iloc[:, :6]
    if fit.changes is not None:
        yield Heading("Changes since the earlier fit")
        yield fit.changes.rename_axis("parameter").reset_index()


def _diagnostics(fit: Result) -> Iterator[Part]:
    yield from str(fit.diagnostics).split("\n")
    if fit.draws.statistics:
        yield "Each chain's draws in order.", lambda: plots.trace(fit, fit.names[:40])


def _associations(fit: Result) -> Iterator[Part]:
    functions = [function for cause in fit.model.causes for function in cause.functions.values()]
    for name in dict.fromkeys(str(function.argument) for function in functions):
        yield f"The hazard ratio over {name}.", partial(plots.association, fit, name)


def _checks(fit: Result) -> Iterator[Part]:
    if isinstance(fit, Pooled) and fit.cohort is not None:
        yield "These plots, and the cohort's characteristics above, are of the first imputation."
        fit = imputation(fit, 0)
    if fit.cohort is None or fit.draws.effects is None:
        yield "Not shown: the plots need a posterior and its training data, which a saved fit leaves out by default."
        return
    if any(np.bincount(visits.measurements.subject).max() > 1 for visits in fit.cohort.markers):
        yield "The residuals' variogram. Points below the band show serial correlation.", lambda: plots.variogram(fit)
    yield "Marginal residuals. Tails that bend away from the line ask for t distributions.", lambda: plots.qq(fit)
    yield "Observed markers against 95% bands of replicated ones.", lambda: plots.marker_check(fit)
    if not fit.model.is_binary:
        yield "Observed events against the 95% band of replicated cohorts.", lambda: plots.survival_check(fit)
        yield "Cox-Snell residuals, which should follow the dashed curve.", lambda: plots.cox_snell(fit)
    heavy = fit.model.effects_distribution.name == "t" or any(family.heavy_tailed for family in fit.model.families)
    if heavy and any(family.is_additive for family in fit.model.families):
        caption = "Outlier scores: a subject or visit with a high score has less weight."
        yield caption, lambda: plots.outliers(fit, labelled=0)


def _validation(evaluation: Evaluation | None) -> Iterator[Part]:
    if evaluation is None:
        yield "Not shown: no validation was asked for."
        return
    yield from validation_parts(evaluation)


def _versions(fit: Result) -> Iterator[Part]:
    facts = {**fit.versions, "Python (of this report)": platform.python_version(), **fit.options.recorded()}
    yield pd.DataFrame({"": list(facts), "value": list(map(str, facts.values()))})
