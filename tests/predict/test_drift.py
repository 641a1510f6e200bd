"""Predictions, densities and simulations under a drift, against brute force. The fits are stated, not sampled."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jmstan as jm
from jmstan.api.fit import Fit
from jmstan.assess.checks.loo import subject_densities
from jmstan.assess.validation.recalibration import recalibrate
from jmstan.data.reading import Rules
from jmstan.inference.diagnostics import Diagnostics
from jmstan.inference.draws import Draws
from jmstan.inference.fitting import read_training
from jmstan.inference.options import FitOptions
from jmstan.model.frozen import freeze
from jmstan.model.likelihood import Likelihood
from jmstan.predict.proposal import propose
from tests.drift_brute_force import Courses, average, error_covariance, line_covariance, quantiles, walk_covariance
from tests.models import one, with_parameters

LINE = {"y.Intercept": 0.3, "y.t": 0.1, "sd(y.Intercept)": 0.8, "sd(y.t)": 0.12, "cor(y.Intercept, y.t)": 0.3}
WALK = LINE | {"y.drift": 0.4, "y.drift_range": 6.0}
ERRORS = {"y.sigma": 0.3, "y.transient_share": 0.8, "y.transient_range": 0.05}
HAZARD = {"baseline.log_rate": -3.4, "baseline.shape": 1.3, "event.value(y)": 1.2}
TRUTH = WALK | ERRORS | HAZARD
EVENT = "Surv(years, died) ~ value(y)"
FEW = np.array([0, 1, 2, 2.9]), np.array([0.2, 0.5, 0.4, 1.4])


def model(event=EVENT, knots=16, marker=None, **options):
    formula = f"y ~ t + (t | id) + drift(knots = {knots})"
    return jm.JointModel(jm.Marker(formula, **marker or {}), event, "t", **options)


def stated(joint, truth, tables=None, **plan):
    """A fit to a cohort simulated from the truth, whose posterior is the truth."""
    plan = {"subjects": 100, "times": np.arange(0, 8.1, 0.5), "follow_up": 8} | plan
    tables = tables or jm.simulate(joint, truth, **plan, seed=1)
    cohort = read_training(joint, *tables, FitOptions())
    draws = Draws({name: np.broadcast_to(x, (1, 200, *np.shape(x))) for name, x in truth.items()})
    rest = {"counts": {}, "notes": (), "prior_texts": {}, "versions": {}, "options": FitOptions(seed=1)}
    names = tuple(name for name in truth if not np.ndim(truth[name]))
    return Fit(frozen=freeze(joint, cohort), draws=draws, names=names, diagnostics=Diagnostics(), **rest), tables


@cache
def gaussian_fit(knots=16):
    return stated(model(knots=knots), TRUTH)


def history(time, y, **columns):
    return pd.DataFrame({"id": 1, "t": time, "y": y}), pd.DataFrame({"id": [1], **columns})


def dense_history():
    """Simulated: 150 values, crowded early and with ties."""
    time = np.sort(np.round(3 * np.random.default_rng(2).random(150) ** 2, 3))
    covariance = line_covariance(TRUTH, time) + walk_covariance(TRUTH, "y", time) + error_covariance(TRUTH, time)
    return time, np.random.default_rng(3).multivariate_normal(0.5 + 0.1 * time, covariance)


def knots_to(fit, end):
    return tuple(np.arange(0, end + 1, fit.frozen.knots[1]))


def assert_risk(row, weights, risks):
    mean, error = average(weights, risks)
    assert "poor" not in row.flag and row.mcse < 0.01
    assert row.risk == pytest.approx(mean, abs=3.5 * np.hypot(error, row.mcse))
    # Both sides are samples: the reference of its effective size, and ours of at least 1,000.
    for share, inside in [(0.5, risks < row["median"]), (0.95, (row.lower < risks) & (risks < row.upper))]:
        error = np.sqrt(share * (1 - share) * (weights @ weights + 1 / 1000))
        assert weights @ inside == pytest.approx(share, abs=3.5 * error)


@pytest.mark.parametrize(
    ("visits", "landmark", "horizon"),
    [(FEW, 3, 3), (dense_history(), 3.2, 4), (FEW, 7.2, 4.8), ((np.zeros(1), np.ones(1)), 0, 2)],
    ids=["few visits", "dense visits", "past the last knot", "at the start"],
)
def test_risks_match_brute_force(visits, landmark, horizon):
    fit = gaussian_fit()[0]
    courses = Courses(TRUTH, *visits, landmark + horizon, knots_to(fit, 12))
    steps, row = courses.steps(), fit.predict(*history(*visits), landmark=landmark, horizon=horizon).iloc[0]
    assert_risk(row, courses.weights(steps, landmark), courses.risks(steps, landmark))


@pytest.mark.parametrize("knots", [37, 80])
def test_with_enough_knots_the_risk_is_that_of_the_continuous_walk(knots):
    courses = Courses(TRUTH, *FEW, 7)
    steps, row = courses.steps(), gaussian_fit(knots)[0].predict(*history(*FEW), landmark=3, horizon=4).iloc[0]
    assert_risk(row, courses.weights(steps, 3), courses.risks(steps, 3))


def test_each_posterior_draw_conditions_the_path_by_its_own_parameters():
    others = TRUTH | {"y.drift": 0.01, "y.sigma": 0.5, "y.transient_range": 0.2, "y.t": -0.1}
    fit = with_parameters(gaussian_fit()[0], {name: np.resize([TRUTH[name], others[name]], 128) for name in TRUTH})
    risks = []
    for p in (TRUTH, others):
        courses = Courses(p, *FEW, 6, knots_to(fit, 6))
        risks.append(courses.weights(courses.steps(), 3) @ courses.risks(courses.steps(), 3))
    drawn = fit.risk_draws(*history(*FEW), landmark=3, horizon=3, draws=2000).to_numpy()
    assert drawn.mean() == pytest.approx(np.mean(risks), abs=3.5 * drawn.std() / np.sqrt(2000))
    assert abs(risks[0] - risks[1]) > 0.1


def student(y, df=3.0, scale=0.15):
    return lambda values: stats.t.logpdf(y, df, values, scale).sum(axis=1)


def censored(values):
    return stats.norm.logcdf(0.4, values[:, :3], 0.3).sum(axis=1) + stats.norm.logpdf(1.4, values[:, 3], 0.3)


T_ERRORS, STRAY, COUNTS = {"y.sigma": 0.15, "y.df": 3.0}, np.array([0.2, 0.3, 0.3, 1.9]), np.array([0, 1, 0, 7])
OTHER_TERMS = {
    "t errors, outlier or turn": ({"errors": "t"}, T_ERRORS, (FEW[0], STRAY), student(STRAY)),
    "t effects and errors, one visit": (
        {"errors": "t", "effects": "t"},
        T_ERRORS | {"effects.df": 3.0},
        (np.zeros(1), np.array([1.5])),
        student(1.5),
    ),
    "subject-t errors": (
        {"errors": "subject-t"},
        T_ERRORS,
        FEW,
        lambda values: stats.multivariate_t(FEW[1], 0.15**2, 3).logpdf(values),
    ),
    "detection limit": ({"marker": {"lower_limit": 0.4}}, {"y.sigma": 0.3}, (FEW[0], [0.4, 0.4, 0.4, 1.4]), censored),
    "Poisson": (
        {"marker": {"family": "poisson"}},
        {},
        (FEW[0], COUNTS),
        lambda values: stats.poisson.logpmf(COUNTS, np.exp(values)).sum(axis=1),
    ),
    "Bernoulli": (
        {"marker": {"family": "bernoulli"}},
        {},
        (FEW[0], np.sign(COUNTS)),
        lambda values: stats.bernoulli.logpmf(np.sign(COUNTS), special.expit(values)).sum(axis=1),
    ),
}


@pytest.mark.parametrize("name", OTHER_TERMS)
def test_risks_and_densities_under_other_terms_match_brute_force(name):
    options, values, visits, log_likelihood = OTHER_TERMS[name]
    truth = WALK | HAZARD | values
    fit = stated(model(**options), truth)[0]
    courses = Courses(truth, *visits, 5, knots_to(fit, 5), log_likelihood, count=150_000)
    steps, row = courses.steps(), fit.predict(*history(*visits), landmark=3, horizon=2).iloc[0]
    assert_risk(row, courses.weights(steps, 3), courses.risks(steps, 3))

    cohort, guide = fit._cases(*history(*visits), 3, True, ()).cohort, {k: np.array([x]) for k, x in truth.items()}
    likelihood = Likelihood.of_survivors(fit.frozen, cohort, np.array([3.0]), 4, guide)
    ours = subject_densities(likelihood, propose(likelihood, guide), fit.draws.flat, np.random.default_rng(1))[0]
    density = np.exp(courses.log_weight - steps[:, courses.grid < 3].sum(axis=1))
    error = np.hypot(stats.sem(density), stats.sem(np.exp(ours[0])))
    assert np.exp(ours).mean() == pytest.approx(density.mean(), abs=3.5 * error)


def test_competing_causes_with_delayed_entry_and_an_area_match_brute_force():
    events = {
        "death": 'Surv(entry, years, status == "death") ~ value(y)',
        "graft": 'Surv(entry, years, status == "graft") ~ area(y)',
    }
    truth = WALK | ERRORS | {"death.value(y)": 1.2, "death.baseline.log_rate": -3.0, "death.baseline.shape": 1.3}
    truth |= {"graft.area(y)": -0.3, "graft.baseline.log_rate": -1.5, "graft.baseline.shape": 0.9}
    fit = stated(model(events), truth, subjects=pd.DataFrame({"entry": np.resize([0, 1.0], 100)}))[0]
    table = fit.predict(*history(*FEW, entry=2.0), landmark=4, horizon=3)
    courses = Courses(truth, *FEW, 7, knots_to(fit, 7))
    own = [courses.steps("death", "death.baseline"), courses.steps("graft", "graft.baseline", "area(y)")]
    for place, steps in enumerate(own):
        assert_risk(table.iloc[place], courses.weights(sum(own), 4, entry=2), courses.risks(sum(own), 4, steps))


def test_a_function_of_a_drifting_marker_matches_brute_force():
    link = "I(pmax(value(y) - 0.5, 0)^2)"
    truth = WALK | ERRORS | {"baseline.log_rate": -3.0, "baseline.shape": 1.3, f"event.{link}": 0.8}
    fit = stated(model(f"Surv(years, died) ~ {link}"), truth)[0]
    courses = Courses(truth | {"event.value(y)": 0.8}, *FEW, 6, knots_to(fit, 6))
    courses.values = np.maximum(courses.values - 0.5, 0) ** 2
    steps, row = courses.steps(), fit.predict(*history(*FEW), landmark=4, horizon=2).iloc[0]
    assert_risk(row, courses.weights(steps, 4), courses.risks(steps, 4))


def test_a_cox_baseline_matches_brute_force():
    visits, subjects = gaussian_fit()[1]
    jumps = np.sort(subjects.years[subjects.died == 1])
    truth = WALK | ERRORS | {"event.value(y)": 1.2, "baseline.log_offset": 0.0}
    truth["baseline.increments"] = np.full(len(jumps), 0.01)
    fit = stated(model(baseline="cox"), truth, (visits, subjects))[0]
    courses = Courses(truth, *FEW, 0.1, knots_to(fit, 8), later=jumps)
    hazards = 0.01 * np.exp(1.2 * courses.at_later)
    weights = special.softmax(-hazards[:, jumps <= 3].sum(axis=1))
    risks = -np.expm1(-hazards[:, (jumps > 3) & (jumps <= 6)].sum(axis=1))
    assert_risk(fit.predict(*history(*FEW), landmark=3, horizon=3).iloc[0], weights, risks)


def test_two_drifting_markers_match_brute_force():
    formulas = [f"{name} ~ t + (t | id) + drift(knots = 16)" for name in "yz"]
    both = jm.JointModel(formulas, f"{EVENT} + value(z)", "t", independent_markers=True)
    truth = TRUTH | {name.replace("y.", "z."): x for name, x in (WALK | ERRORS).items()} | {"event.value(z)": -0.8}
    fit, (visits, subjects) = stated(both, truth)[0], history(*FEW)
    row = fit.predict(visits.assign(z=-visits.y), subjects, landmark=3, horizon=3).iloc[0]
    first, second = (Courses(TRUTH, FEW[0], sign * FEW[1], 6, knots_to(fit, 6)) for sign in (1, -1))
    steps = first.steps() * np.exp(-0.8 * second.values[::-1])
    assert_risk(row, first.weights(steps, 3), first.risks(steps, 3))


def test_forecasts_hold_the_future_drift_and_both_errors():
    fit, (time, y) = gaussian_fit()[0], dense_history()
    times = np.array([1.0, time[-1] + 0.005, 4, 11])
    table = fit.forecast(*history(time, y), landmark=3, times=times, draws=512)
    courses = Courses(TRUTH, time, y, 3, knots_to(fit, 11), later=times)
    weights, seen, rng = courses.weights(courses.steps(), 3), slice(len(time)), np.random.default_rng(1)
    for at, true, row in zip(times, courses.at_later.T, table.itertuples(), strict=True):
        errors = error_covariance(TRUTH, np.r_[time, at])
        gain = np.linalg.solve(errors[seen, seen], errors[seen, -1]) * (at > time[-1])
        sd = np.sqrt(errors[-1, -1] - gain @ errors[seen, -1])
        measured = true + (y - courses.at_visits) @ gain + sd * rng.standard_normal(len(true))
        assert row.mean == pytest.approx(weights @ true, abs=0.03 * true.std())
        np.testing.assert_allclose([row.lower, row.upper], quantiles(weights, true), atol=0.12 * true.std())
        bands = [row.predicted_lower, row.predicted_upper]
        np.testing.assert_allclose(bands, quantiles(weights, measured), atol=0.12 * measured.std())
    with pytest.raises(jm.InputError, match="as far as t = 88"):
        fit.forecast(*history(time, y), landmark=3, times=1e6)


@pytest.mark.parametrize("errors", ["normal", "t"])
def test_a_subject_gets_the_same_numbers_alone_as_in_a_batch(errors):
    fit, tables = gaussian_fit() if errors == "normal" else stated(model(errors="t"), WALK | HAZARD | T_ERRORS)
    some, landmarks = [table[table.id <= 6] for table in tables], {k: 1.3 * k for k in range(1, 7)}
    for verb, asked in [(fit.predict, {"horizon": 2}), (fit.forecast, {"times": [2, 5]})]:
        alone = verb(*(one(table, 2) for table in tables), landmark=2.6, **asked, draws=32)
        together = one(verb(*some, landmark=landmarks, **asked, draws=32), 2).reset_index(drop=True)
        pd.testing.assert_frame_equal(alone, together, rtol=1e-9)


def test_the_monte_carlo_error_is_honest():
    rows = pd.concat(gaussian_fit()[0].predict(*history(*FEW), landmark=3, horizon=3, seed=seed) for seed in range(25))
    assert 0.3 < rows.risk.std() / rows.mcse.mean() < 1.3


def test_a_subject_without_values_gets_the_populations_risk():
    fit, (visits, subjects) = gaussian_fit()[0], history(*FEW)
    courses = Courses(TRUTH, np.zeros(0), np.zeros(0), 7, knots_to(fit, 7), lambda values: values.sum(axis=1))
    row = fit.predict(visits.assign(t=visits.t + 4.5), subjects, landmark=4, horizon=3, check_units=False).iloc[0]
    assert "no value yet" in row.flag
    assert_risk(row, courses.weights(courses.steps(), 4), courses.risks(courses.steps(), 4))


def test_values_in_another_unit_get_no_risk():
    fit, tables = gaussian_fit()
    time = np.arange(0, 7.1, 0.5)
    table = fit.predict(*history(time, np.full(len(time), tables[0].y.max())), landmark=7, horizon=1)
    assert table.risk.isna().all() and "nobody in training lived this long" in table.flag.item()


def test_simulated_values_have_the_models_covariance():
    times = np.array([0, 0.02, 0.1, 1, 4])
    visits, _ = jm.simulate(
        jm.JointModel("y ~ t + (t | id) + drift()", "Surv(years, died) ~ 1", "t"),
        WALK | ERRORS | {"baseline.log_rate": -30, "baseline.shape": 1},
        subjects=6000,
        times=times,
        follow_up=4,
        seed=1,
    )
    covariance = line_covariance(TRUTH, times) + walk_covariance(TRUTH, "y", times) + error_covariance(TRUTH, times)
    values = visits.pivot(index="id", columns="t", values="y").to_numpy() - 0.3 - 0.1 * times
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), values.T)
    np.testing.assert_allclose(whitened @ whitened.T / 6000, np.eye(5), atol=4 * np.sqrt(2 / 6000))
    with pytest.raises(jm.InputError, match=r"transient_share.*below 1"):
        jm.simulate(model(), TRUTH | {"y.transient_share": 1.5}, subjects=5, times=times, follow_up=4)
    with pytest.raises(jm.InputError, match="set those instead"):
        jm.simulate(model(), TRUTH | {"y.transient": 0.1}, subjects=5, times=times, follow_up=4)


def test_simulated_events_follow_the_drift():
    subjects = jm.simulate(gaussian_fit()[0], subjects=6000, times=[0], follow_up=10, seed=1)[1]
    courses = Courses(TRUTH, np.zeros(0), np.zeros(0), 10, tuple(np.arange(21) / 2), lambda values: values.sum(axis=1))
    alive = np.exp(-courses.steps().cumsum(axis=1)).mean(axis=0)
    for time in (2, 6, 9.6):
        assert (subjects.years > time).mean() == pytest.approx(alive[courses.grid < time][-1], abs=0.022)


def test_recalibration_finds_a_shifted_baseline():
    plan = {"subjects": 200, "times": np.arange(10), "follow_up": 10, "seed": 2}
    tables = jm.simulate(model(knots=20), TRUTH | {"baseline.log_rate": -2.4}, **plan)
    level = recalibrate(gaussian_fit()[0], tables, False, 1, Rules(trust=("y",))).draws.flat["recalibration.level"]
    assert level.mean() == pytest.approx(1, abs=3.5 * level.std())
    assert level.std() > 0.9 / np.sqrt(tables[1].died.sum())


@cache
def with_data():
    fit, tables = gaussian_fit()
    return fit.with_data(*tables), tables


def test_marginal_residuals_are_whitened_by_their_cholesky_factor():
    time, y = dense_history()
    visits, subjects = gaussian_fit()[1]
    first = subjects.id[subjects.years > 3].iloc[0]
    tables = pd.concat([visits[visits.id != first], history(time, y)[0].assign(id=first)]), subjects
    fit = stated(model(), TRUTH, tables)[0].with_data(*tables)
    ours = one(fit.residuals("marginal"), first)
    walk = walk_covariance(TRUTH, "y", time, fit.frozen.knots)
    root = np.linalg.cholesky(line_covariance(TRUTH, time) + walk + error_covariance(TRUTH, time))
    np.testing.assert_allclose(ours.standardised, np.linalg.solve(root, ours.value - 0.3 - 0.1 * time), atol=1e-7)


@pytest.mark.parametrize("died", [0, 1])
def test_densities_and_fitted_courses_match_brute_force(died):
    fit, (visits, subjects) = with_data()
    row = subjects[(subjects.died == died) & (subjects.years > 3)].iloc[0]
    own, p = one(visits, row.id), TRUTH
    courses = Courses(p, own.t.to_numpy(), own.y.to_numpy(), 8, fit.frozen.knots, later=(row.years,))
    lived = courses.steps() @ np.clip((row.years - courses.grid) / 0.04 + 0.5, 0, 1)
    event = p["baseline.log_rate"] + np.log(1.3 * row.years**0.3) + 1.2 * courses.at_later[:, 0]
    outcome = died * event - lived
    cohort = fit.cohort.take(fit.cohort.ids.get_indexer([row.id]))
    guide, rng = {name: np.array([x]) for name, x in p.items()}, np.random.default_rng(1)
    likelihood = Likelihood.of_outcomes(fit.frozen, cohort, 4, guide)
    whole, markers = (
        subject_densities(each, propose(each, guide), fit.draws.flat, rng)[0]
        for each in (likelihood, replace(likelihood, exposures=(), events=()))
    )
    np.testing.assert_allclose(markers, courses.log_weight[0], atol=1e-7)
    assert np.log(np.exp(whole - markers).mean()) == pytest.approx(np.log(np.exp(outcome).mean()), abs=0.01)
    weights = special.softmax(outcome)
    np.testing.assert_allclose(one(fit.residuals(), row.id).fitted, weights @ courses.at_visits, atol=0.06)
    assert one(fit.residuals("cox-snell"), row.id).residual.item() == pytest.approx(weights @ lived, rel=0.06)
    assert list(one(fit.effects(), row.id).effect) == ["y.Intercept", "y.t"]
