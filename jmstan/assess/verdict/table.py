"""The checks, and their verdict as a table and as text."""

from collections.abc import Iterable
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from jmstan.assess.checks.errors import Errors, Sample
from jmstan.assess.checks.imputations import MOST_CHECKED, majority, parts_of
from jmstan.assess.verdict import markers
from jmstan.assess.verdict.finding import Finding
from jmstan.assess.verdict.survival import survival
from jmstan.inference.result import Result
from jmstan.support.running import one_blas_thread

# Of each check. All five then fail a true model at most 7.5% of the time.
LEVEL = 0.015
# One fault makes other checks fail too. Remedies are in the order of these ranks; a drift has had its turn.
_RANKS = {"serial correlation": 0, "heavy tails": 1, "mean over time": 1, "forecast coverage": 2, "survival": 3}
_RANKS_WITH_DRIFT = _RANKS | {"serial correlation": 2}
# Printing, saving and reporting a fit all ask for its verdict.
_KNOWN: WeakKeyDictionary[Result, pd.DataFrame] = WeakKeyDictionary()


def check_model(fit: Result) -> pd.DataFrame:
    """A loaded fit without its data has the verdict that was saved with it."""
    if fit.cohort is None and fit.verdict is not None:
        return fit.verdict.copy()
    if fit not in _KNOWN:
        ranks = _RANKS_WITH_DRIFT if fit.model.has_drift else _RANKS
        _KNOWN[fit] = majority([_table(gather_findings(part), ranks) for part in parts_of(fit, MOST_CHECKED)])
    return _KNOWN[fit].copy()


def attempt_verdict(fit: Result) -> tuple[pd.DataFrame | None, str]:
    """The table if it can be had, and a headline. A verdict is never worth the loss of a fit or its report."""
    try:
        table = check_model(fit)
    except Exception as error:
        return None, f"The model was not checked against the data. {error}"
    failed = table.check[~table.passes]
    if len(failed):
        headline = (
            f"The model does not fit the data: it fails {len(failed)} of {len(table)} checks ({', '.join(failed)})."
        )
    else:
        headline = f"The model passes all {len(table)} checks against the data."
    return table, headline + " The fit did not converge, so this may be wrong." * (not fit.converged)


def with_verdict(fit: Result) -> Result:
    """To be saved, as a fit without its data cannot be checked later."""
    return replace(fit, verdict=attempt_verdict(fit)[0])


def describe_verdict(fit: Result) -> str:
    table, headline = attempt_verdict(fit)
    failed = [] if table is None else table[~table.passes].itertuples()
    return "\n".join([headline, *(f"- {row.finding} {row.remedy}" for row in failed)])


def gather_findings(fit: Result) -> dict[str, list[Finding]]:
    seed = fit.options.seed or 0
    rng = np.random.default_rng(seed)
    with one_blas_thread():
        sample = Sample.of(fit, rng)
        each = [(k, x) for k, x in enumerate(Errors.of_markers(fit, sample, rng)) if len(x.time)]
        return {
            "serial correlation": _joined(markers.serial_correlation(fit, *marker) for marker in each),
            "heavy tails": _joined(
                [*(markers.error_tails(fit, *marker) for marker in each), markers.effect_tails(fit, sample, rng)]
            ),
            "mean over time": _joined(
                [*markers.mean_over_time(fit, *marker), *markers.mean_drift(fit, *marker, sample)] for marker in each
            ),
            "forecast coverage": _joined(markers.forecast_coverage(fit, number, sample, seed) for number, _ in each),
            "survival": [] if fit.model.is_binary else list(survival(fit, rng)),
        }


def _joined(groups: Iterable[Iterable[Finding]]) -> list[Finding]:
    return [finding for group in groups for finding in group]


def _table(gathered: dict[str, list[Finding]], ranks: dict[str, int]) -> pd.DataFrame:
    rows = [_row(check, findings) for check, findings in gathered.items() if findings]
    table = pd.DataFrame(rows, columns=["check", "passes", "finding", "remedy"])
    rank = table.check.map(ranks).mask(table.passes)
    waits = ~table.passes & ~table.remedy.isin(table.remedy[rank == rank.min()])
    table.loc[waits, "remedy"] = [
        f"If this remains after the other changes, {text[0].lower()}{text[1:]}" for text in table.remedy[waits]
    ]
    return table


def _row(check: str, findings: list[Finding]) -> tuple[str, bool, str, str]:
    if not all(np.isfinite(finding.p_value) for finding in findings):
        raise FloatingPointError(f"The check of {check} met values that are not finite.")
    failed = [finding for finding in findings if finding.p_value * len(findings) < LEVEL]
    said = [finding.fault for finding in failed] or [finding.fine for finding in findings]
    return check, not failed, " ".join(said), " ".join(dict.fromkeys(finding.remedy for finding in failed))
