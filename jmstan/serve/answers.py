"""What the page asks of the fit: the risk now, at earlier visits, and after a next one. All go through its verbs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from jmstan.api.fit import Fit
from jmstan.serve.entries import Patient, WrongEntriesError, followed_times
from jmstan.serve.form import Form, round_below
from jmstan.serve.markers import Course, MarkerScale
from jmstan.serve.wording import QUESTION, Note
from jmstan.support.arrays import at_most, spread
from jmstan.support.errors import InputError

CURVE_POINTS = 12
FORECAST_POINTS = 40
MOST_STEPS = 40


@dataclass(frozen=True)
class Step:
    """The patient as known at one visit. `time` is on the visits' clock."""

    time: float
    patient: Patient


@dataclass(frozen=True)
class NextValue:
    marker: str
    kind: str
    value: float | str
    step: Step


@dataclass(frozen=True)
class Answers:
    fit: Fit
    form: Form

    def risk(self, patient: Patient) -> tuple[pd.DataFrame, list[Note]]:
        """A row of `predict` for each cause, and the reasons for caution. Without any number, those are errors."""
        try:
            table = self.fit.predict(
                *self._tables([patient]), landmark=patient.landmark, horizon=patient.horizon, trust=patient.trust
            )
        except InputError as error:
            raise WrongEntriesError([self.form.explain(str(error))]) from None
        notes = self.cautions(table)
        if table.risk.isna().all():
            raise WrongEntriesError(notes)
        if later := self._later_visits(patient):
            text = f"{later} of the visits came after the time of this prediction, and did not count."
            notes.append(Note(text, QUESTION, "landmark"))
        return self._by_cause(table), notes

    def cautions(self, table: pd.DataFrame) -> list[Note]:
        flags = dict.fromkeys(flag for flags in table.flag for flag in flags.split("; ") if flag)
        return list(dict.fromkeys(map(self.form.explain, flags)))

    def risks(self, patients: Sequence[Patient]) -> list[pd.DataFrame]:
        """Of variants of one patient, whose units `risk` has judged."""
        landmarks = {name: patient.landmark for name, patient in enumerate(patients, start=1)}
        trust = {name for patient in patients for name in patient.trust}
        table = self.fit.predict(
            *self._tables(patients), landmark=landmarks, horizon=patients[0].horizon, check_units=False, trust=trust
        )
        return [rows for _, rows in self._by_cause(table).groupby("id")]

    def curve(self, patient: Patient) -> pd.DataFrame:
        horizons = np.linspace(0, patient.horizon, CURVE_POINTS + 1)[1:]
        table = self.fit.predict(
            *self._tables([patient]),
            landmark=patient.landmark,
            horizon=horizons,
            check_units=False,
            trust=patient.trust,
        )
        return self._by_cause(table)

    def courses(self, patient: Patient) -> list[Course]:
        """Each marker's known values, and its course from the first of them to the horizon."""
        courses = []
        for scale, pattern in zip(self._scales, self.fit.frozen.training.markers, strict=True):
            known = scale.known(patient)
            times = known[self.fit.model.time].to_numpy(float)
            if scale.marker.before_followup:
                ends = [*times, *(pattern.times.usual if pattern.times else (0, 1))]
            else:
                ends = [*times, patient.landmark, patient.landmark + patient.horizon]
            grid = np.linspace(max(min(ends), 0), max(ends), FORECAST_POINTS)
            courses.append(scale.course(known, self._forecast(patient, scale, np.r_[grid, times[times >= 0]])))
        return courses

    def steps(self, patient: Patient) -> list[Step]:
        """The visits at which there could have been a prediction, ending with the present one."""
        clock = patient.visits[self.fit.model.time]
        if self.form.is_followed:
            times = [time for time in np.unique(followed_times(self.form, patient.visits)) if time >= patient.entry]
            times = [t for t in times if not at_most(patient.landmark, t) and self.form.settings.is_validated(t)]
            steps = [Step(float(time), replace(patient, landmark=float(time))) for time in (*times, patient.landmark)]
        else:
            steps = [Step(time, replace(patient, visits=patient.visits[clock <= time])) for time in clock.unique()]
        chosen = [steps[k] for k in spread(len(steps) - 1, MOST_STEPS - 1)] if len(steps) > 1 else []
        return [*chosen, *steps[-1:]] or [Step(0.0, patient)]

    def next_values(self, patient: Patient) -> list[NextValue]:
        """For each marker: one more visit after the usual gap, with a low, the expected and a high value."""
        found, time = [], self.fit.model.time
        for scale, pattern in zip(self._scales, self.fit.frozen.training.markers, strict=True):
            known, before = scale.known(patient), scale.marker.before_followup
            if pattern.gap is None or self._later_visits(patient) or (before and self.form.is_followed):
                continue
            if scale.marker.option_columns and known.empty:
                continue  # the number of trials, or the limit, is unknown
            # Yearly visits, a little under a year apart, give a year. Daily ones would say little about a long period.
            gap = round_below(max(pattern.gap * 1.25, 0 if before else patient.horizon / 10))
            at = max([0.0, *known[time]]) + gap * len(known.head(1)) if before else patient.landmark + gap
            landmark = patient.landmark if before else at
            if not self.form.settings.is_validated(landmark):
                continue
            start = {name: patient.subject[name] for name in self.form.changing}
            latest = patient.visits[list(start)].ffill().tail(1).dropna(axis=1)
            row = start | next(iter(latest.to_dict("records")), {}) | {time: at}
            row |= {name: known[name].iloc[-1] for name in scale.marker.option_columns}
            for kind, value in scale.likely_values(self._forecast(patient, scale, [at]).iloc[0]):
                visits = pd.DataFrame([*patient.visits.to_dict("records"), row | {scale.marker.name: value}])
                trust = (*patient.trust, *[scale.marker.name] * isinstance(value, str))
                variant = replace(patient, visits=visits.reindex(columns=patient.visits.columns), trust=trust)
                found.append(NextValue(scale.marker.name, kind, value, Step(at, replace(variant, landmark=landmark))))
        return found

    @property
    def _scales(self) -> list[MarkerScale]:
        return [MarkerScale(self.fit, self.form, trajectory) for trajectory in self.fit.frozen.trajectories]

    def _later_visits(self, patient: Patient) -> int:
        return sum(not at_most(time, patient.landmark) for time in followed_times(self.form, patient.visits))

    def _forecast(self, patient: Patient, scale: MarkerScale, times: Sequence[float] | np.ndarray) -> pd.DataFrame:
        return self.fit.forecast(
            *self._tables([patient]),
            landmark=patient.landmark,
            times=times,
            marker=scale.marker.name,
            check_units=False,
            trust=patient.trust,
        )

    def _tables(self, patients: Sequence[Patient]) -> tuple[pd.DataFrame | None, pd.DataFrame]:
        name, numbered = self.fit.model.id, list(enumerate(patients, start=1))
        visits = [row | {name: k} for k, patient in numbered for row in patient.visits.to_dict("records")]
        return pd.DataFrame(visits) if visits else None, pd.DataFrame([p.subject | {name: k} for k, p in numbered])

    def _by_cause(self, table: pd.DataFrame) -> pd.DataFrame:
        return table if "cause" in table else table.assign(cause=self.fit.model.causes[0].name)
