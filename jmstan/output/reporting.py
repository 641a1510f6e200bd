"""The report's parts on the cohort and on the effects that people report."""

from collections.abc import Iterator

from jmstan.assess.characteristics import OUTCOME, characteristics
from jmstan.assess.estimates import Changes, hazard_ratios
from jmstan.assess.standardised import Standardised
from jmstan.assess.typical import knows_typical, typical_values
from jmstan.inference.result import Result
from jmstan.output.page import Heading, Part
from jmstan.plots import reporting as plots
from jmstan.plots.checks import baseline


def characteristics_parts(fit: Result) -> Iterator[Part]:
    if fit.cohort is not None:
        yield Heading("Characteristics, by outcome")
        yield characteristics(fit.model, fit.cohort, by=OUTCOME).reset_index()


def effect_parts(fit: Result, per: Changes | None, standardised: Standardised | None) -> Iterator[Part]:
    if len(ratios := hazard_ratios(fit, per)):
        change = "the stated change in" if "per" in ratios else "one unit of"
        yield Heading(f"{fit.model.baselines[0].ratio} ratios")
        yield f"For {change} each term, on the scale of the formulas: the median and 95% interval."
        yield ratios.rename_axis("term").reset_index()
    if len(ratios) and not fit.options.prior_only:
        yield "The ratios, with their 95% intervals.", lambda: plots.hazard_ratios(fit, per)
    if not fit.model.is_binary and not fit.options.prior_only and knows_typical(fit.frozen):
        values = (f"{name} {x if isinstance(x, str) else f'{x:.4g}'}" for name, x in typical_values(fit.frozen).items())
        subject = ", ".join([*values, "markers on their mean course"])
        yield f"The cumulative hazard of a typical subject: {subject}.", lambda: baseline(fit)
    if standardised is not None:
        yield Heading("Standardised to the population")
        yield from standardised.notes
        yield "The population's risk and mean markers, with 95% bands.", lambda: plots.standardised(standardised)
        for title, table in standardised.tables().items():
            yield from (f"{title}:", table)
