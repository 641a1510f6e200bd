"""The page and its three answers, as HTML. The script only puts them in place."""

import datetime
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jinja2
import pandas as pd

from jmstan.serve import limits, wording
from jmstan.serve.aggregates import Aggregates
from jmstan.serve.answers import Answers, Step
from jmstan.serve.charts import cause_style, marker_chart, risk_chart
from jmstan.serve.entries import Entries, Patient, followed_times, read_patient
from jmstan.serve.form import Form
from jmstan.serve.markers import Course
from jmstan.serve.wording import VISITS, Note

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("jmstan.serve"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {name: getattr(wording, name) for name in ("number", "percent", "in_hundred", "capital")}
_TEMPLATES.globals |= {"cause_style": cause_style, "known": pd.notna}
PRINTED_VALUES = 100  # so that the print stays one page
_OUTLIER = "An outlier, which gets little weight."


@dataclass(frozen=True)
class Reply:
    """Without `html`, the notes are errors; with it, reasons for caution."""

    html: str | None = None
    notes: list[Note] = field(default_factory=list)


@dataclass(frozen=True)
class Page:
    answers: Answers
    aggregates: Aggregates | None

    @property
    def form(self) -> Form:
        return self.answers.form

    @cached_property
    def html(self) -> str:
        settings = self.form.settings
        eligibility = [settings.eligibility] if isinstance(settings.eligibility, str) else settings.eligibility
        title = settings.title or f"Risk of {' or '.join(self.form.events.values())}"
        return self._render("page.html", title=title, eligibility=eligibility, most_visits=limits.PAGE_VISITS)

    def result(self, entries: Entries) -> Reply:
        """The risk, with the charts of the present."""
        patient = read_patient(self.form, entries)
        risks, notes = self.answers.risk(patient)
        courses = self.answers.courses(patient)
        outliers = [
            Note(_OUTLIER, VISITS, c.name, int(row)) for c in courses for row in c.values.index[c.values.outlier]
        ]
        scores = {
            cause: self.aggregates.near(patient.landmark, patient.horizon, cause) if self.aggregates else None
            for cause in self.form.events
        }
        printed = patient.visits.tail(PRINTED_VALUES // len(self.form.visit))
        html = self._render(
            "result.html",
            patient=patient,
            risks=list(risks.itertuples()),
            cautions=notes,
            scores=scores,
            visits=[self._visit_words(patient, row) for row in printed.to_dict("records")],
            today=datetime.date.today().isoformat(),
            **self._charts(patient, patient, courses),
        )
        return Reply(html, [*notes, *outliers])

    def course(self, entries: Entries) -> Reply:
        """How the risk moved from visit to visit, and how a next value would move it."""
        patient = read_patient(self.form, entries)
        self.answers.risk(patient)
        steps, values = self.answers.steps(patient), self.answers.next_values(patient)
        tables = self.answers.risks([step.patient for step in (*steps, *(value.step for value in values))])
        past = pd.concat([table.assign(time=step.time) for step, table in zip(steps, tables, strict=False)])
        x_title = self._follow_up_title if self.form.is_followed else self.form.time_title
        title = f"Risk{self._within(patient)}, as known at each visit (%)"
        chart = risk_chart(title, x_title, self._by_cause(past), (steps[0].time, steps[-1].time), dots=True)
        for position, step in enumerate(steps):
            chart.upright(step.time, "step", **{"data-step": position})
        rows = [
            {"when": self._when(step), "risks": list(table.itertuples()), "cautions": self.answers.cautions(table)}
            for step, table in zip((*steps, *(value.step for value in values)), tables, strict=True)
        ]
        following = list(zip(values, rows[len(steps) :], strict=True))
        return Reply(
            self._render("course.html", patient=patient, chart=chart, steps=rows[: len(steps)], next=following)
        )

    def visit(self, entries: Entries, position: int) -> Reply:
        """The charts as they stood at one step of the slider."""
        patient = read_patient(self.form, entries)
        self.answers.risk(patient)
        steps = self.answers.steps(patient)
        then = steps[min(position, len(steps) - 1)]
        charts = self._charts(patient, then.patient, self.answers.courses(then.patient))
        return Reply(self._render("charts.html", **charts | {"when": self._when(then)}))

    def _charts(self, patient: Patient, then: Patient, courses: list[Course]) -> dict[str, Any]:
        """Their axis of time is that of the present, so that it holds still under the slider."""
        form = self.form
        span = (min([patient.landmark, *followed_times(form, patient.visits)]), patient.landmark + patient.horizon)
        charts = [
            marker_chart(
                course, form.time_title if course.has_own_clock else self._follow_up_title, then.landmark, span
            )
            for course in courses
        ]
        if not form.frozen.model.is_binary:
            curve = self.answers.curve(then)
            start = pd.DataFrame({"time": [then.landmark], "risk": 0.0, "lower": 0.0, "upper": 0.0})
            # A Cox baseline gives no number before its first event, where its curve is still at zero.
            curves = [
                pd.concat([start, table.fillna(0)]) if pd.notna(table.risk.iloc[-1]) else start
                for table in self._by_cause(curve.assign(time=then.landmark + curve.horizon))
            ]
            charts.append(risk_chart("Risk by each time (%)", self._follow_up_title, curves, span, dots=False))
            charts[-1].upright(then.landmark, "now")
        outliers = [
            f"{form.fields[course.name].label} {wording.number(value)} at {self._when(Step(time, then), course)}"
            for course in courses
            for time, value, _ in course.values[course.values.outlier].itertuples(index=False)
        ]
        when = form.moment(then.landmark, then.origin) if form.is_followed else "the last visit"
        return {"charts": charts, "outliers": outliers, "when": when}

    def _when(self, step: Step, course: Course | None = None) -> str:
        if self.form.is_followed and not (course and course.has_own_clock):
            return self.form.moment(step.time, step.patient.origin)
        return f"{self.form.frozen.model.time} {wording.number(step.time)}"

    def _visit_words(self, patient: Patient, row: dict[str, Any]) -> str:
        values = [
            f"{each.label} " * (len(self.form.visit) > 1) + each.words(row[each.name])
            for each in self.form.visit
            if pd.notna(row[each.name])
        ]
        time = row[self.form.frozen.model.time]
        when = self.form.moment(time, patient.origin, True) if patient.origin else self._when(Step(time, patient))
        return f"{when}: {', '.join(values)}"

    def _within(self, patient: Patient) -> str:
        return "" if self.form.frozen.model.is_binary else f" within {self.form.length(patient.horizon)}"

    def _by_cause(self, table: pd.DataFrame) -> list[pd.DataFrame]:
        return [table.loc[table.cause == cause, ["time", "risk", "lower", "upper"]] for cause in self.form.events]

    @property
    def _follow_up_title(self) -> str:
        return f"Time ({self.form.unit})" if self.form.unit else "Time"

    def _render(self, template: str, **values: Any) -> str:
        fit = self.answers.fit
        shared = {"form": self.form, "fit": fit, "model": fit.model, "aggregates": self.aggregates}
        return _TEMPLATES.get_template(template).render(**shared, within=self._within, **values)
