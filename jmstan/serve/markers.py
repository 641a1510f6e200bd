"""A marker's values and forecast in the unit in which it is measured."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from jmstan.components.families.base import Measurements
from jmstan.data.measurements import read_measurements
from jmstan.formula.evaluate import evaluate_numbers
from jmstan.formula.inverse import invert
from jmstan.formula.uses import is_condition
from jmstan.inference.result import Result
from jmstan.model.trajectory import Trajectory
from jmstan.serve.entries import Patient, as_frame
from jmstan.serve.form import Field, Form
from jmstan.serve.wording import rounded
from jmstan.spec.markers import Marker
from jmstan.support.arrays import Array, Parameters, at_most, average_draws
from jmstan.support.errors import InputError

# A visit is an outlier if t errors give it less than this share of the weight that Gaussian errors would.
OUTLIER_WEIGHT = 1 / 3
MOST_CHOICES = 6


@dataclass(frozen=True)
class Course:
    name: str
    title: str
    has_own_clock: bool
    is_share: bool
    values: pd.DataFrame  # time, value and outlier, by the form's row
    forecast: pd.DataFrame  # time, median, lower, upper, and unless it is a share predicted_lower and predicted_upper


@dataclass(frozen=True)
class MarkerScale:
    fit: Result
    form: Form
    trajectory: Trajectory

    @property
    def marker(self) -> Marker:
        return self.trajectory.marker

    @property
    def field(self) -> Field:
        return self.form.fields[self.marker.name]

    def known(self, patient: Patient) -> pd.DataFrame:
        """The visits with a value of it that the prediction uses."""
        rows = patient.visits[patient.visits[self.marker.name].notna()]
        times = rows[self.fit.model.time].to_numpy(float)
        return rows if self.marker.before_followup else rows[at_most(times, patient.landmark)]

    def course(self, known: pd.DataFrame, forecast: pd.DataFrame) -> Course:
        marker, family, times = self.marker, self.trajectory.family, known[self.fit.model.time].to_numpy(float)
        data = read_measurements(marker, family, as_frame(self.form, known[[marker.name, *marker.option_columns]]))
        is_share = family.link == "logit" and family.is_discrete
        curves = forecast[["median", "lower", "upper", *["predicted_lower", "predicted_upper"] * (not is_share)]]
        curves = curves.to_numpy(float, copy=True)
        if not family.is_additive:
            zeros = np.zeros(len(curves), int)
            ones = Measurements(zeros, zeros, zeros + 1, zeros)  # of one trial each
            curves[:, :3] = np.transpose([family.moments(ones, link, self._guide)[0] for link in curves.T[:3]])
        values, title = data.response / data.trials, self.field.title
        if is_share:
            title = f"{self.field.label}, as a share" if family.takes_trials else self._chance_title
        elif marker.offset:
            title, curves[:, 3:] = marker.title, curves[:, 3:] / (data.trials[-1] if len(values) else 1)
        elif family.has_levels:
            named = [f"{value} = {words}" for value, words in self.field.choices.items() if value != words]
            title += f": {', '.join(named)}" * bool(named)
        elif (own := self._in_own_unit(curves)) is None:
            title = str(marker.response)
        else:
            curves, values = own, known[marker.name].to_numpy(float)
        table = pd.DataFrame({"time": forecast.time, "median": curves[:, 0]})
        table[["lower", "upper"]] = np.sort(curves[:, 1:3])
        if not is_share:
            table[["predicted_lower", "predicted_upper"]] = np.sort(curves[:, 3:])
        points = pd.DataFrame({"time": times, "value": values}, known.index)
        points["outlier"] = self._outliers(data, np.interp(times, forecast.time, forecast["median"], left=np.nan))
        return Course(marker.name, title, marker.before_followup, is_share, points, table)

    def likely_values(self, forecast: pd.Series) -> list[tuple[str, float | str]]:
        """Values that a next visit may bring, as one would type them, each with a word for it."""
        family, choices = self.trajectory.family, self.field.choices
        if choices and len(choices) <= MOST_CHOICES:
            return [("", self.field.typed(value)) for value in choices]
        low, high = forecast.predicted_lower, forecast.predicted_upper
        values = np.array([[low, forecast["median"], high] if family.is_additive else [low, high]])
        if np.isnan(values).any() or (own := self._in_own_unit(values)) is None:
            return []
        limits = self.field.range
        found = {}
        for kind, value in zip(["low", *["expected"] * family.is_additive, "high"], np.sort(own[0]), strict=True):
            value = float(value) if family.is_discrete else rounded(value, 3)
            if not (limits and limits.is_impossible(np.array(value))) and self._is_readable(value):
                found[value] = kind
        return [(kind, value) for value, kind in found.items()]

    @cached_property
    def _guide(self) -> Parameters:
        return average_draws(self.fit.draws.flat)

    @property
    def _chance_title(self) -> str:
        """Of a marker that counts as 0 or 1."""
        frame = as_frame(self.form, pd.DataFrame({self.marker.name: [*map(self.field.typed, self.field.choices)]}))
        ones = (
            np.compress(evaluate_numbers(self.marker.response, frame), [*self.field.choices.values()])
            if len(frame)
            else ()
        )
        return (
            f"{self.field.label}: chance of {' or '.join(ones)}" if len(ones) else f"Chance of {self.marker.response}"
        )

    def _is_readable(self, value: float) -> bool:
        """Rounding may have left the family's support, as 0.9996 does for a proportion."""
        frame = as_frame(self.form, pd.DataFrame({self.marker.name: [value]}))
        try:
            response = evaluate_numbers(self.marker.response, frame)
        except InputError:
            return False
        data = Measurements(np.zeros(1, int), response, np.maximum(np.ceil(response), 1), np.zeros(1, int))
        return bool(self.trajectory.family.allows(data).all())

    def _in_own_unit(self, values: Array) -> Array | None:
        """Rows of quantiles, or None if the formula's left side cannot be turned back with their order kept."""
        if is_condition(self.marker.response, ()):
            return None
        # A band may reach below zero on the scale of a root, where no measurement can.
        for reachable in (values, np.maximum(values, 0)):
            try:
                with np.errstate(all="ignore"):
                    own = invert(self.marker.response, reachable, {})
            except InputError:
                continue
            order = np.argsort(values, axis=None)
            steps = np.diff(own.ravel()[order][np.isfinite(own.ravel()[order])])
            return own if (steps >= 0).all() or (steps <= 0).all() else None
        return None

    def _outliers(self, data: Measurements, level: Array) -> Array:
        """At the median trajectory and the posterior mean. Where a subject's visits share a weight, none stands out.

        Nor is one marked where sigma has a formula, as the forecast does not give the subject's own.
        """
        family = self.trajectory.family
        if not family.heavy_tailed or family.shares_weight or family.sigma_varies or not len(level):
            return np.zeros(len(level), bool)
        weight = family.working(data, level, self._guide)[1] * family.get("sigma", self._guide) ** 2
        return (weight < OUTLIER_WEIGHT) & (data.censoring == 0)
