"""Absolute survival under every baseline and association, against adaptive integration of the written-out hazard."""

import numpy as np
import pytest
from scipy.interpolate import BSpline

import jmstan as jm
from jmstan.data.reading import read_cohort
from jmstan.model.frozen import freeze
from jmstan.support.quadrature import Intervals
from tests.brute_force import integral
from tests.models import pbc_model, rich_pbc, start_stop
from tests.options import BASELINES

CUTS, KNOTS = [1.5, 4.0], [2.0, 5.0, 11.0]
OBJECTS = {"weibull": "weibull", "piecewise": jm.Piecewise(CUTS), "spline": jm.Spline(KNOTS), "cox": "cox"}
RATES, SPLINE = [-3.0, -2.0, -2.5], [-3.0, -2.0, -2.6, -2.2, -3.1, -2.4]
ALPHA, EFFECTS, ETA = (0.4, 0.15, -0.012, 0.2), (0.3, 0.08), 0.35


def marker(t):
    return ALPHA[0] + EFFECTS[0] + (ALPHA[1] + EFFECTS[1]) * t + ALPHA[2] * t**2 + ALPHA[3] * max(t - 3, 0)


def area(t):
    return integral(marker, 0, t, [3]) if t > 0 else 0


def slope(t):
    return ALPHA[1] + EFFECTS[1] + 2 * ALPHA[2] * t + ALPHA[3] * (t > 3)


LINKS = {
    "value(bili)": marker,
    "slope(bili)": slope,
    "area(bili)": area,
    "average(bili)": lambda t: area(t) / t,
    "effects(bili)": lambda t: sum(EFFECTS),
    "value(bili, lag=1.25)": lambda t: marker(max(t - 1.25, 0)),
    "slope(bili, lag=1.25)": lambda t: slope(max(t - 1.25, 0)),
    "area(bili, lag=1.25)": lambda t: area(t - 1.25),
    "average(bili, lag=1.25)": lambda t: area(t - 1.25) / (t - 1.25) if t > 1.25 else marker(0),
    "change(bili)": lambda t: marker(t) - marker(0),
    "change(bili, window=1.25)": lambda t: marker(t) - marker(max(t - 1.25, 0)),
    "area(bili, window=1.75, lag=1.25)": lambda t: area(t - 1.25) - area(t - 3),
    "average(bili, window=1.25)": lambda t: (area(t) - area(t - 1.25)) / min(t, 1.25),
    "I(value(bili) / 10 - 1):switch": lambda t: (marker(t) / 10 - 1) * SWITCH,
    "exp(slope(bili)) + poly(value(bili), 2, raw=TRUE)": lambda t: np.exp(slope(t)) + marker(t) + marker(t) ** 2,
    f"offset({ETA} * pmax(year - switch, 0))": lambda t: max(t - SWITCH, 0),
    "value(bili):switch": lambda t: marker(t) * SWITCH,
    "value(bili):I(year > 6)": lambda t: marker(t) * (t > 6),
}
VISITS, SUBJECTS = rich_pbc()
SUBJECT = SUBJECTS[SUBJECTS.id == 2].iloc[0]
SWITCH = SUBJECT.switch


def cumulative_hazard(model, subjects, baseline, shape):
    """Ours for subject 2 over its follow-up, and a function that integrates any relative hazard independently."""
    cohort = read_cohort(model, VISITS, subjects)
    frozen = freeze(model, cohort)
    hazard, own = frozen.hazards[0], cohort.take(np.array([cohort.ids.get_loc(2)]))
    values = {"weibull": [-2.5, shape], "piecewise": RATES, "spline": SPLINE, "cox": [0.0]}[baseline]
    numbers = dict(zip(hazard.baseline_names[0], values, strict=True)) | dict.fromkeys(hazard.coefficients, ETA)
    numbers |= dict(zip(frozen.trajectories[0].coefficients, ALPHA, strict=True))
    if baseline == "cox":
        numbers["baseline.increments"] = np.random.default_rng(1).exponential(0.02, len(hazard.baseline.times))
    parameters = {name: np.array([value]) for name, value in numbers.items()}
    exposure = hazard.over(own, hazard.outcomes(own).periods, 16, parameters)
    spline = BSpline(np.pad([0, *KNOTS], 3, mode="edge"), SPLINE, 3)
    rate = {
        "weibull": lambda t: np.exp(-2.5) * shape * t ** (shape - 1),
        "piecewise": lambda t: np.exp(RATES[sum(t > cut for cut in CUTS)]),
        "spline": lambda t: np.exp(spline(min(t, KNOTS[-1]))),
    }

    def theirs(log_relative, start=0):
        if baseline == "cox":
            jumps = zip(hazard.baseline.times, numbers["baseline.increments"], strict=True)
            return sum(size * np.exp(log_relative(t)) for t, size in jumps if start < t <= SUBJECT.years)
        breaks = [*CUTS, *KNOTS, 1.25, 3, 4.25, 6, SWITCH]
        return integral(lambda t: rate[baseline](t) * np.exp(log_relative(t)), start, SUBJECT.years, breaks)

    return exposure.cumulative(parameters, np.reshape(EFFECTS, (1, 2, 1, 1))).item(), theirs


def model_for(terms, baseline, entry=""):
    markers = "log(bili) ~ year + I(year^2) + pmax(year - 3, 0) + (year | id)"
    return jm.JointModel(markers, f"Surv({entry}years, death) ~ {terms}", "year", baseline=OBJECTS[baseline])


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("baseline", BASELINES)
def test_cumulative_hazard(baseline, link):
    ours, theirs = cumulative_hazard(model_for(link, baseline), SUBJECTS, baseline, 1.3)
    assert ours == pytest.approx(theirs(lambda t: ETA * LINKS[link](t)), rel=1e-4 if baseline == "cox" else 1e-6)


@pytest.mark.parametrize("shape", [0.3, 0.5, 1, 3])
def test_the_weibull_factor_near_zero(shape):
    ours, theirs = cumulative_hazard(model_for("value(bili)", "weibull"), SUBJECTS, "weibull", shape)
    assert ours == pytest.approx(theirs(lambda t: ETA * marker(t)), rel=1e-6)


@pytest.mark.parametrize("baseline", BASELINES)
def test_delayed_entry_and_start_stop_rows(baseline):
    subjects = start_stop(SUBJECTS.assign(entry=SUBJECTS.entry.where(SUBJECTS.id != 2, 0.4)))
    ours, theirs = cumulative_hazard(model_for("exposed + value(bili)", baseline, "entry, "), subjects, baseline, 0.7)
    assert ours == pytest.approx(theirs(lambda t: ETA * (marker(t) + (t > SWITCH)), 0.4), rel=1e-4)


def test_nodes_respect_the_cuts():
    model = pbc_model(baseline=jm.Piecewise(CUTS))
    cohort = read_cohort(model, VISITS, SUBJECTS)
    hazard = freeze(model, cohort).hazards[0]
    guide = dict.fromkeys(hazard.baseline_names[0], np.zeros(1))
    nodes = hazard.nodes(cohort, Intervals.between(np.array([[0.5, 9.0]])), 2, guide)
    np.testing.assert_allclose(np.bincount(np.searchsorted(CUTS, nodes.time), nodes.weight), [1, 2.5, 5])


def test_default_cuts_are_the_quartiles_of_the_event_times():
    model = pbc_model(baseline="piecewise")
    cuts = freeze(model, read_cohort(model, VISITS, SUBJECTS)).hazards[0].baseline.cuts
    np.testing.assert_allclose(cuts, SUBJECTS.years[SUBJECTS.death == 1].quantile([0.25, 0.5, 0.75]))
