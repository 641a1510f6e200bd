"""Offsets, functions of associations and a subject's own sigma, against grids over the effects and R's formulas."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jmstan as jm
from jmstan.assess.association import association_table
from jmstan.data.reading import read_cohort
from jmstan.model.likelihood import Likelihood
from jmstan.model.modes import log_joint_at, scoring_system
from jmstan.serve.entries import Entries
from tests.models import small_pbc
from tests.predict.test_drift import stated
from tests.serve.test_page import page_of

TIME, LANDMARK, HORIZON = np.array([0, 0.5, 1, 2, 2.5]), 3, 2
LEVEL = {"y.Intercept": 0.3, "sd(y.Intercept)": 0.8, "baseline.log_rate": -2.5, "baseline.shape": 1.3}
SIGMA = {"y.log_sigma.Intercept": -1.0, "y.log_sigma.x": 0.3, "sd(y.log_sigma.Intercept)": 0.6}
SIGMA |= {"cor(y.Intercept, y.log_sigma.Intercept)": 0.4, "event.variability(y)": 0.9}
BEND = {"event.poly(value(y), 2, raw=TRUE)[1]": -0.4, "event.poly(value(y), 2, raw=TRUE)[2]": 0.7}
SUBJECTS = pd.DataFrame({"id": np.arange(150), "x": np.linspace(0.2, 2, 150)})
NEW = pd.DataFrame({"id": [1], "x": [1.5]})


@cache
def varying(errors):
    marker = jm.Marker("y ~ 1 + (1 | id)", sigma="x + (1 | id)")
    event = "Surv(years, died) ~ poly(value(y), 2, raw=TRUE) + variability(y)"
    return stated(jm.JointModel(marker, event, "t", errors=errors), LEVEL | SIGMA | BEND, subjects=SUBJECTS)


@cache
def counting():
    marker = jm.Marker("y ~ offset(log(days)) + (1 | id)", family="poisson")
    model = jm.JointModel(marker, "Surv(years, died) ~ value(y) + offset(log(x))", "t")
    times = SUBJECTS[["id"]].merge(pd.DataFrame({"t": TIME, "days": [1, 2, 4, 6, 3.0]}), how="cross")
    return stated(model, LEVEL | {"event.value(y)": 0.7}, subjects=SUBJECTS, times=times)


def weights_and_risks(log_weights, log_relative):
    rate = np.exp(np.minimum(LEVEL["baseline.log_rate"] + log_relative, 50))
    before, after = (rate * time ** LEVEL["baseline.shape"] for time in (LANDMARK, LANDMARK + HORIZON))
    return special.softmax(log_weights - before), -np.expm1(before - after)


@pytest.mark.parametrize(("errors", "distribution"), [("normal", stats.norm), ("t(4)", stats.t(4).dist)])
@pytest.mark.parametrize("y", [[0.5, 0.52, 0.47, 0.55, 0.5], [-0.8, 1.9, 0.2, 1.5, -0.3]], ids=["steady", "erratic"])
def test_risk_and_forecast_under_a_subjects_own_sigma(errors, distribution, y):
    level, own = np.meshgrid(np.linspace(-4, 4, 801), np.linspace(-3.5, 3.5, 141))
    log_sigma, shapes = -1 + 0.3 * 1.5 + own, [4] * (errors != "normal")
    log_weights = stats.multivariate_normal([0.3, 0], [[0.64, 0.192], [0.192, 0.36]]).logpdf(np.dstack([level, own]))
    log_weights += sum(distribution.logpdf(value, *shapes, level, np.exp(log_sigma)) for value in y)
    weights, risks = weights_and_risks(log_weights, -0.4 * level + 0.7 * level**2 + 0.9 * log_sigma)
    fit, visits = varying(errors)[0], pd.DataFrame({"id": 1, "t": TIME, "y": y})
    row = fit.predict(visits, NEW, landmark=LANDMARK, horizon=HORIZON).iloc[0]
    assert row.risk == pytest.approx((weights * risks).sum(), abs=3.5 * row.mcse + 1e-4) and "poor" not in row.flag
    row = fit.forecast(visits, NEW, landmark=LANDMARK, times=4).iloc[0]
    for end, share in [(row.predicted_lower, 0.025), (row.predicted_upper, 0.975)]:
        below = (weights * distribution.cdf(end, *shapes, level, np.exp(log_sigma))).sum()
        assert below == pytest.approx(share, abs=3.5 * np.sqrt(0.025 * 0.975 / 1000))


def test_risk_and_forecast_of_counts_over_an_exposure():
    visits = pd.DataFrame({"id": 1, "t": TIME, "days": [5, 1, 1, 2, 6.0], "y": [12, 1, 4, 3, 17]})
    level = np.linspace(-4, 5, 2001)
    log_weights = stats.poisson.logpmf(visits.y, np.outer(np.exp(level), visits.days)).sum(axis=1)
    weights, risks = weights_and_risks(log_weights + stats.norm.logpdf(level, 0.3, 0.8), 0.7 * level + np.log(1.5))
    fit = counting()[0]
    row = fit.predict(visits, NEW, landmark=LANDMARK, horizon=HORIZON).iloc[0]
    assert row.risk == pytest.approx(weights @ risks, abs=3.5 * row.mcse + 1e-4)
    row = fit.forecast(visits, NEW, landmark=LANDMARK, times=4).iloc[0]
    assert row["mean"] == pytest.approx(weights @ level, abs=3.5 * row.mcse)
    counts = np.arange(60)
    upper = counts[stats.poisson.cdf(counts[:, None], 6 * np.exp(level)) @ weights > 0.975][0]
    assert abs(row.predicted_upper - upper) <= 1
    in_hours = fit.predict(visits.assign(days=visits.days * 240), NEW, landmark=LANDMARK, horizon=HORIZON).iloc[0]
    assert np.isnan(in_hours.risk) and "days is far outside" in in_hours.flag


def test_the_score_of_the_effects_is_the_densitys_slope():
    visits, subjects = small_pbc(30)
    marker = jm.Marker("log(bili) ~ 1 + (1 | id)", family="t(4)", lower_limit=0.8, sigma="1 + (1 | id)")
    model = jm.JointModel(
        marker, 'Surv(years, death, type = "left") ~ exp(value(bili) / 2) + variability(bili)', "year"
    )
    truth = {name.replace("y.", "bili.").replace("(y)", "(bili)"): x for name, x in (LEVEL | SIGMA).items()}
    fit = stated(model, truth | {"event.exp(value(bili)/2)": 0.3}, (visits, subjects))[0]
    parameters = {name: x[:1] for name, x in fit.draws.flat.items()}
    likelihood = Likelihood.of_outcomes(fit.frozen, read_cohort(model, visits, subjects), 4, parameters)
    effects, steps = np.random.default_rng(1).normal(0, 0.4, (30, 2)), 1e-5 * np.eye(2)
    heights = [[log_joint_at(likelihood, parameters, effects + sign * step) for sign in (1, -1)] for step in steps]
    slopes = -np.diff(heights, axis=1)[:, 0].T / 2e-5
    np.testing.assert_allclose(scoring_system(likelihood, parameters, effects)[0], slopes, rtol=1e-4, atol=1e-4)


def test_the_ratio_curve_adds_up_the_terms_and_is_plotted_in_the_columns_unit(robust_fit):
    table = association_table(varying("normal")[0], "value(y)", at=[-1, 2], reference=0.5)
    np.testing.assert_allclose(np.log(table.ratio), [0.6 + 0.7 * 0.75, -0.6 + 0.7 * 3.75])
    x, ratio = jm.plots.association(robust_fit, reference=0).lines[0].get_data()
    assert 0.3 < x.min() < 1 and 10 < x.max() < 41
    np.testing.assert_allclose(ratio, x ** robust_fit.summary().q50["event.value(bili)"], rtol=1e-6)
    with pytest.raises(jm.InputError, match="per cannot give its ratio"):
        varying("normal")[0].hazard_ratios(per={"y": 1})


@pytest.mark.parametrize("make", [counting, lambda: varying("t(4)")], ids=["offsets", "variability"])
def test_the_calculator_gives_the_risk_of_predict(make):
    fit = make()[0]
    visits = pd.DataFrame({"t": [0, 1, 2.0], "y": [2, 1, 3], "days": [2, 1, 4]})[
        ["t", "y", *fit.model.marker_list[0].offset_columns]
    ]
    entries = Entries({"x": "1.5"}, visits.astype(str).to_dict("records"), {"horizon": "2"})
    risk = fit.predict(visits.assign(id=1), NEW, landmark=2, horizon=2).risk.item()
    assert f"{100 * risk:.0f}%" in str(page_of(fit).result(entries))
