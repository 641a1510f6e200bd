"""A fit as one self-contained page. It shows no subject's id, and every text in it is escaped."""

from __future__ import annotations

import base64
import io
import platform
from collections.abc import Callable
from html import escape
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import jmstan.plots as plots
from jmstan.assess.estimates import hazard_ratios
from jmstan.assess.validation.evaluation import Evaluation
from jmstan.inference.result import Result
from jmstan.spec.display import describe_model
from jmstan.support.storage import PathLike, replacing

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h2 { border-bottom: 1px solid #ccc; margin-top: 2.2rem; } h3 { margin-bottom: .3rem; }
.scroll { overflow-x: auto; } table { border-collapse: collapse; margin: .5rem 0; font-variant-numeric: tabular-nums; }
th, td { padding: .15rem .7rem; border-bottom: 1px solid #e4e4e4; text-align: right; white-space: nowrap; }
th.text, td.text { text-align: left; white-space: normal; } thead th { border-bottom: 1px solid #888; }
pre { background: #f5f5f5; padding: .8rem; white-space: pre-wrap; font-size: 13px; }
figure { margin: 1rem 0; display: inline-block; vertical-align: top; max-width: 100%; } img { max-width: 100%; }
figcaption { color: #555; font-size: 13px; max-width: 28rem; }
.good, .bad { padding: .6rem .9rem; border-left: 5px solid; } .good { background: #eef7f1; border-color: #009e73; }
.bad { background: #fdf0e8; border-color: #d55e00; font-weight: 600; }
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_DPI = 130


def write_report(fit: Result, path: PathLike, evaluation: Evaluation | None, title: str) -> None:
    sections = {
        "Cohort": _table(pd.Series(fit.counts, name="count").rename_axis("").reset_index()) + _exclusions(fit),
        "Model": f"<pre>{escape(describe_model(fit.model, bool(fit.prior_texts)))}</pre>",
        "Priors": _table(pd.Series(fit.prior_texts, name="prior").rename_axis("parameter").reset_index())
        if fit.prior_texts
        else _text("None: the two-stage methods maximise likelihoods."),
        "Estimates": _estimates(fit),
        "Diagnostics": _diagnostics(fit),
        "Checks": _checks(fit),
        "Validation": _validation(evaluation),
        "Versions": _versions(fit),
    }
    is_prior = fit.options.prior_only
    verdict = "These are draws from the prior, not estimates." if is_prior else str(fit.diagnostics).split("\n")[0]
    body = "".join(f"<h2>{name}</h2>\n{content}\n" for name, content in sections.items())
    page = (
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f'<meta name="viewport" content="width=device-width"><title>{escape(title)}</title>'
        f"<style>{_STYLE}</style></head>\n<body><h1>{escape(title)}</h1>\n"
        f'<p class="{"good" if fit.converged and not is_prior else "bad"}">{escape(verdict)}</p>\n'
        f"{''.join(_text(f'Note: {note}.') for note in fit.notes)}{body}</body></html>\n"
    )
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def _exclusions(fit: Result) -> str:
    has_excluded = any("dropped" in reason or "skipped" in reason for reason in fit.counts)
    return "" if has_excluded else _text("Nothing was excluded.")


def _estimates(fit: Result) -> str:
    summary = fit.estimates.rename_axis("parameter").reset_index()
    summary = summary.assign(
        r_hat=summary.r_hat.round(3), **{n: summary[n].round().astype("Int64") for n in ("ess_bulk", "ess_tail")}
    )
    parts = [_table(summary if fit.draws.statistics else summary.iloc[:, :6])]
    if len(ratios := hazard_ratios(fit)):
        parts += [
            f"<h3>{fit.model.baselines[0].ratio} ratios</h3>",
            _text("For one unit of each term, on the scale of the formulas: the median and 95% interval."),
            _table(ratios.rename_axis("term").reset_index()),
        ]
    if fit.changes is not None:
        parts += ["<h3>Changes since the earlier fit</h3>", _table(fit.changes.rename_axis("parameter").reset_index())]
    return "".join(parts)


def _diagnostics(fit: Result) -> str:
    lines = "".join(map(_text, str(fit.diagnostics).split("\n")))
    if not fit.draws.statistics:
        return lines
    return lines + _figure("Each chain's draws in order.", lambda: plots.trace(fit, fit.names[:40]))


def _checks(fit: Result) -> str:
    if fit.cohort is None or fit.draws.effects is None:
        return _text(
            "Not shown: the checks need a posterior and its training data, which a saved fit leaves out by default."
        )
    figures: dict[str, Callable[[], Any]] = {
        "Marginal residuals. Tails that bend away from the line ask for t distributions.": lambda: plots.qq(fit),
        "Observed markers against 95% bands of replicated ones.": lambda: plots.marker_check(fit),
    }
    if not fit.model.is_binary:
        figures["Observed survival against the 95% band of replicated cohorts."] = lambda: plots.survival_check(fit)
        figures["Cox-Snell residuals, which should follow the dashed curve."] = lambda: plots.cox_snell(fit)
    heavy = fit.model.effects_distribution.name == "t" or any(family.heavy_tailed for family in fit.model.families)
    if heavy and any(family.is_additive for family in fit.model.families):
        caption = "Outlier scores: a subject or visit with a high score has less weight."
        figures[caption] = lambda: plots.outliers(fit, labelled=0)
    return "".join(_figure(caption, draw) for caption, draw in figures.items())


def _validation(evaluation: Evaluation | None) -> str:
    if evaluation is None:
        return _text("Not shown: no validation was asked for.")
    table = evaluation.summary().drop(columns=["se", "draws_lower", "draws_upper"])
    parts = [*map(_text, evaluation.notes), _table(evaluation.frequencies())]
    parts.append(_figure("Accuracy by landmark, with 95% sampling intervals.", lambda: plots.accuracy(evaluation)))
    parts.append(_figure("Observed against predicted risk, by decile.", lambda: plots.calibration(evaluation)))
    parts.append(_table(table if table.note.any() else table.drop(columns="note")))
    if len(evaluation.models) > 1:
        parts += ["<h3>Paired differences</h3>", _table(evaluation.differences())]
    return "".join(parts)


def _versions(fit: Result) -> str:
    facts = {**fit.versions, "Python (of this report)": platform.python_version(), **fit.options.recorded()}
    return _table(pd.DataFrame({"": list(facts), "value": list(map(str, facts.values()))}))


def _text(text: str) -> str:
    return f"<p>{escape(text)}</p>\n"


def _table(table: pd.DataFrame) -> str:
    kinds = ["" if pd.api.types.is_numeric_dtype(dtype) else ' class="text"' for dtype in table.dtypes]

    def row(tag: str, cells: Any) -> str:
        texts = ("" if pd.isna(x) else f"{x:.4g}" if isinstance(x, float) else escape(str(x)) for x in cells)
        return f"<tr>{''.join(f'<{tag}{kind}>{text}</{tag}>' for kind, text in zip(kinds, texts, strict=True))}</tr>\n"

    rows = "".join(row("td", cells) for cells in table.itertuples(index=False))
    return f'<div class="scroll"><table><thead>{row("th", table.columns)}</thead><tbody>{rows}</tbody></table></div>\n'


def _figure(caption: str, draw: Callable[[], Any]) -> str:
    with plt.ioff():
        figure, image = np.ravel(draw())[0].figure, io.BytesIO()
        figure.savefig(image, format="png", dpi=_DPI)
        plt.close(figure)
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    picture = f'<img src="{source}" alt="{escape(caption)}" width="{figure.get_figwidth() * 84:.0f}">'
    return f"<figure>{picture}<figcaption>{escape(caption)}</figcaption></figure>\n"
