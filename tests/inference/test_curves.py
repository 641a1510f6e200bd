"""Nonlinear curves and the two-stage methods."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, special, stats

import jmstan as jm
from jmstan.components.associations import ASSOCIATIONS
from jmstan.data.reading import read_cohort
from jmstan.inference.fitting import prepare
from jmstan.inference.nuts.posterior import StanPosterior
from jmstan.inference.two_stage.method import pool
from jmstan.inference.two_stage.mixed_model import fit_mixed_model
from jmstan.model.trajectory import Course
from jmstan.stan.engines import make_engine
from jmstan.stan.program import stan_source
from tests.models import pbc_model, shared_table, small_pbc

COX = jm.datasets.perfusion_model(baseline="cox")
METHODS = ("plug-in", "two-stage", "two-stage-published")
GAMMA = ["event.phi1", "event.phi2", "event.phi3"]


BIEXPONENTIAL = "biexponential(pmax(year, 0), size, ks, kg)"
THREE = dict.fromkeys(["size", "ks", "kg"], "1 + (1 | id)")
CORNERS = jm.Curve(
    "log(bili) ~ a + b * pmax(0, year - 2) + pmin(c * year, 1) + plogis(pmin(year, 5) - a)",
    {"a": "1 + (1 | id)", "b": "1 + (1 | id)", "c": "1"},
)


def posterior_of(model, *tables):
    return prepare(model, read_cohort(model, *tables), jm.FitOptions())[0]


def shrinking_tumours(seed):
    """Simulated. Few of them regrow, so the cohort's mean shows no growth."""
    rng, ids = np.random.default_rng(seed), np.arange(80).repeat(5)
    size, ks, kg = rng.normal([3.7, 0.5, -3.5], [0.5, 0.6, 1.0], (80, 3))[ids].T
    year = np.tile(np.arange(5), 80) * rng.uniform(0.1, 0.25, 80)[ids]
    sld = np.exp(size + rng.normal(0, 0.1, 400)) * (np.exp(-np.exp(ks) * year) + np.expm1(np.exp(kg) * year))
    subjects = pd.DataFrame({"id": range(80), "years": rng.uniform(1, 2, 80), "death": rng.integers(2, size=80)})
    return pd.DataFrame({"id": ids, "year": year, "sld": sld}), subjects


@pytest.mark.parametrize("formula", [f"sld ~ {BIEXPONENTIAL}", f"log(sld) ~ log({BIEXPONENTIAL})"])
@settings(max_examples=5)
@given(seed=st.integers(0, 999), time=st.floats(-3, 6), size=st.floats(-5, 5))
def test_a_weak_rate_gets_a_sane_prior_in_any_unit(formula, seed, time, size):
    model = jm.JointModel(jm.Curve(formula, THREE), "Surv(years, death) ~ kg", "year")
    visits, subjects = shrinking_tumours(seed)
    converted = (
        visits.assign(year=visits.year * np.exp(time), sld=visits.sld * np.exp(size)),
        subjects.assign(years=subjects.years * np.exp(time)),
    )
    first, second = (posterior_of(model, *tables) for tables in [(visits, subjects), converted])
    centre, scale = np.array([row.prior.arguments for row in first.table.rows[:3]]).T
    assert (abs(centre - [3.7, 0.5, -3.5]) < 1.5 * scale).all() and scale.max() < 10
    np.testing.assert_allclose(
        [row.prior.arguments for row in second.table.rows[:3]],
        np.c_[centre + np.array([size, -time, -time]), scale],
        atol=0.01,
    )
    assert 0.3 < first.pilot.parameters["sd(ks.Intercept)"].item() < 0.9


def test_corners_have_their_values_slopes_and_areas():
    posterior = posterior_of(pbc_model("value(bili)", CORNERS), *small_pbc(20))
    trajectory, covariates = posterior.frozen.trajectories[0], posterior.cohort.marker_covariates
    values = {"a.Intercept": np.array([0.5]), "b.Intercept": np.array([0.3]), "c.Intercept": np.array([0.1])}
    times = np.array([0, 1, 2, 3.5, 7])

    def written_out(t):
        return 0.5 + 0.3 * np.maximum(t - 2, 0) + np.minimum(0.1 * t, 1) + special.expit(np.minimum(t, 5) - 0.5)

    areas = np.array([integrate.quad(written_out, 0, t, points=[2, 5])[0] for t in times])
    expected = {"value": written_out(times), "slope": (written_out(times + 1e-7) - written_out(times)) / 1e-7}
    expected |= {"area": areas, "average": np.r_[written_out(0), areas[1:] / times[1:]]}
    for kind, numbers in expected.items():
        signal = ASSOCIATIONS[kind](0).signal(Course(trajectory, covariates, np.zeros(5, int), times, times, 4), 0)
        np.testing.assert_allclose(signal.linearise(values, np.zeros((20, 2)))[0], numbers, atol=1e-6)
    assert CORNERS.expression.kinks == [2, 5]


def test_corners_are_the_same_in_stan(engine="stanli"):
    """A broken stick is also a linear model, which shares none of a curve's code."""
    parameters = {"a": "1 + (1 | id)", "b": "1", "c": "1"}
    stick = jm.Curve("log(bili) ~ a + b * pmin(year, 5) + c * pmax(year - 2, 0)", parameters)
    line = "log(bili) ~ pmin(year, 5) + pmax(year - 2, 0) + (1 | id)"
    assert unexpected_events(stick, engine) == pytest.approx(unexpected_events(line, "stanli"), rel=1e-7)


def unexpected_events(marker, engine):
    """Stan's gradient by the log rate, where a tiny SD holds every effect at zero."""
    model = pbc_model("value(bili) + slope(bili)", marker, priors={"baseline.log_rate": "normal(0, 5)"})
    posterior = StanPosterior.over(posterior_of(model, *small_pbc(30)))
    values = dict(zip(posterior.reported, np.array([[0.5], [0.1], [0.05], [1.0], [1e-9]]), strict=False))
    values |= {"event.value(bili)": np.array([0.7]), "event.slope(bili)": np.array([2.0])}
    whitening = replace(posterior.rough_whitening(), location=posterior.table.unconstrain(values))
    data = posterior.stan_data(whitening, 6, posterior.rough_parameters)
    with make_engine(engine, stan_source(posterior.frozen))(data) as target:
        return target.gradients(np.zeros((1, whitening.dimension)))[1][0, posterior.reported.index("baseline.log_rate")]


def tumours():
    return shared_table("tumour_visits.csv"), shared_table("tumour_subjects.csv")


@pytest.mark.parametrize("errors", ["normal", "t"])
@pytest.mark.parametrize("formula", [f"sld ~ {BIEXPONENTIAL}", f"log(sld) ~ log({BIEXPONENTIAL})"])
def test_real_tumours_get_sane_priors_and_starts(formula, errors):
    model = jm.JointModel(jm.Curve(formula, THREE), "Surv(years, death) ~ arm + kg", "year", errors=errors)
    posterior = posterior_of(model, *tumours())
    start = [posterior.pilot.parameters[f"{name}.Intercept"].item() for name in THREE]
    centre, scale = np.array([row.prior.arguments for row in posterior.table.rows[:3]]).T
    nlme = [3.75, 0.59, -0.10]  # from studies/tumour_nlme.R, on the log scale
    assert scale.max() < 10 and (abs(np.array([start, nlme]) - centre) < scale).all()


def test_tumours_with_one_effect_agree_with_nlme():
    """From studies/tumour_nlme.R, with nlme 3.1.162. The effect enters linearly, so nlme's likelihood is exact."""
    parameters = {"size": "1 + (1 | id)", "ks": "1", "kg": "1"}
    marker = jm.Curve(f"log(sld) ~ log({BIEXPONENTIAL})", parameters, before_followup=True)
    fit = stage_one(jm.JointModel(marker, "Surv(years, death) ~ size", "year", baseline="cox"), *tumours())
    ours, errors = np.concatenate(list(fit.estimate.values())), [0.045, 0.25, 0.61, 0.007, 0.031]
    np.testing.assert_allclose((ours - [3.7438, -0.7422, -2.3174, 0.2847, 0.5961]) / errors, 0, atol=0.1)


def stage_one(model, *tables):
    return fit_mixed_model(
        prepare(model, read_cohort(model, *tables), jm.FitOptions(method="plug-in", trust="years"))[0]
    )


@pytest.mark.parametrize(
    ("curve", "values", "written_out"),
    [
        ("decay", (4.0, 5.0, -3.0), lambda t, a, b, c: np.exp(a) + np.exp(b) * np.exp(-np.exp(c) * t)),
        (
            "biexponential",
            (4.0, -3.0, -5.0),
            lambda t, a, b, c: np.exp(a) * (np.exp(-np.exp(b) * t) + np.exp(np.exp(c) * t) - 1),
        ),
        ("emax", (-20.0, 300.0, 2.5), lambda t, a, b, c: a + b * t / (np.exp(c) + t)),
        ("logistic", (250.0, 45.0, 2.3), lambda t, a, b, c: a / (1 + np.exp((b - t) / np.exp(c)))),
    ],
)
def test_named_curves_are_found_without_starting_values(curve, values, written_out):
    rng, days = np.random.default_rng(1), np.array([0, 3, 7, 14, 28, 45, 60, 90, 120])
    first = values[0] + (0.2 if values[0] == 4 else 10) * rng.standard_normal(60)
    y = written_out(days, first[:, None], *values[1:]) + rng.normal(0, 2, (60, 9))
    visits = pd.DataFrame({"id": np.arange(60).repeat(9), "day": np.tile(days, 60), "y": y.ravel()})
    subjects = pd.DataFrame({"id": np.arange(60), "days": rng.uniform(120, 300, 60), "event": 1})
    marker = jm.Curve(f"y ~ {curve}(day, a, b, c)", {"a": "1 + (1 | id)", "b": "1", "c": "1"})
    summary = (
        jm.JointModel(marker, "Surv(days, event) ~ value(y)", "day", baseline="cox")
        .fit(visits, subjects, seed=1, draws=400)
        .summary()
    )
    assert (abs(summary["mean"].iloc[:3] - values) < 3.5 * summary.sd.iloc[:3]).all()


@pytest.mark.parametrize("baseline", ["weibull", "piecewise", "cox"])
def test_a_cohort_like_the_application_converges(baseline):
    model = jm.datasets.perfusion_model("age + donor + region", baseline=baseline)
    fit = model.fit(*jm.datasets.perfusion_application(), seed=1)
    assert fit.converged and 20 <= fit.counts["events"] <= 32


def test_stage_one_maximises_the_brute_force_likelihood():
    visits, subjects = jm.datasets.perfusion(40, 0.25)
    parameters = {"phi1": "1 + (1 | id)", "phi2": "1 + (1 | id)", "phi3": "1"}
    fit = stage_one(
        replace(COX, markers=replace(COX.markers, parameters=parameters), event="Surv(years, failure) ~ phi1"),
        visits,
        subjects,
    )
    axis = np.linspace(-4.5, 4.5, 241)
    first, second = (x.ravel() for x in np.meshgrid(axis, axis))
    y, hours = visits.rr.to_numpy().reshape(40, 7), np.array(jm.datasets.PERFUSION_HOURS)

    def log_likelihood(x):
        means = np.exp(first)[:, None] + np.exp(second[:, None] - np.exp(x[2]) * hours)
        squares = (y**2).sum(axis=1)[:, None] - 2 * y @ means.T + (means**2).sum(axis=1)
        prior = stats.multivariate_normal(x[:2], np.outer(x[4:6], x[4:6]) * [[1, x[6]], [x[6], 1]]).logpdf(
            np.c_[first, second]
        )
        cells = (
            prior - squares / (2 * x[3] ** 2) - 7 * np.log(x[3] * np.sqrt(2 * np.pi)) + 2 * np.log(axis[1] - axis[0])
        )
        return special.logsumexp(cells, axis=1).sum()

    ours = np.array([value[0] for value in fit.estimate.values()])
    errors = np.array([x.std() for x in fit.parameters(np.random.default_rng(1).standard_normal((20000, 7))).values()])
    assert fit.quadrature.by_subject(fit.quadrature.point).sum() == pytest.approx(log_likelihood(ours), abs=0.05)
    best = optimize.minimize(
        lambda u: -log_likelihood(ours + errors * u), np.zeros(7), options={"gtol": 1e-2, "eps": 1e-5}
    )
    assert abs(best.x).max() < 0.1


@pytest.mark.filterwarnings("ignore")
def test_a_linear_stage_one_agrees_with_statsmodels(pbc):
    marker = jm.Marker("log(bili) ~ year + I(year^2) + age + (year | id)", before_followup=True)
    fit = stage_one(pbc_model("effects(bili)", marker, baseline="cox"), *pbc)
    table = pbc[0].merge(pbc[1]).eval("y = log(bili)")
    theirs = sm.MixedLM.from_formula("y ~ year + I(year**2) + age", table, groups="id", re_formula="~year").fit(
        reml=False
    )
    assert fit.quadrature.by_subject(fit.quadrature.point).sum() == pytest.approx(theirs.llf, abs=0.01)
    np.testing.assert_allclose((fit.quadrature.point[:4] - theirs.fe_params) / theirs.bse_fe, 0, atol=0.06)
    np.testing.assert_allclose(np.linalg.norm(fit.root[:4], axis=1), theirs.bse_fe, rtol=0.02)


@pytest.mark.parametrize("outcome", ["cox", "tied cox", "logistic"])
def test_plug_in_is_an_outside_regression_on_the_modes(outcome):
    visits, subjects = jm.datasets.perfusion(150)
    subjects["years"] = np.ceil(subjects.years * 4) if outcome == "tied cox" else subjects.years
    model = replace(COX, event="failure ~ phi1 + phi2 + phi3", baseline="weibull") if outcome == "logistic" else COX
    first, cohort = stage_one(model, visits, subjects), read_cohort(model, visits, subjects)
    phi, rows = first.quadrature.modes + first.quadrature.point[:3], subjects.set_index("id").loc[cohort.ids]
    if outcome == "logistic":
        theirs, names = sm.Logit(rows.failure.to_numpy(), sm.add_constant(phi)).fit(disp=0), ["event.Intercept", *GAMMA]
    else:
        theirs, names = sm.PHReg(rows.years.to_numpy(), phi, rows.failure.to_numpy(), ties="breslow").fit(), GAMMA
    ours = (
        model.fit(visits, subjects, method="plug-in", seed=1, trust=["years"] * (outcome == "tied cox"))
        .summary()
        .loc[names]
    )
    np.testing.assert_allclose(ours[["mean", "sd"]].T, [theirs.params, theirs.bse], atol=1e-5)


def test_pooling_is_rubins_rule():
    mean, covariance = pool(np.array([[1.0], [2.0], [6.0]]), np.array([1.0, 2.0, 3.0]).reshape(3, 1, 1))
    assert (mean.item(), covariance.item()) == pytest.approx((3, 2 + (1 + 1 / 3) * 7))


def test_conditioning_removes_the_bias_of_the_published_scheme():
    tables = jm.datasets.perfusion(4000)
    published, ours = (
        COX.fit(*tables, method=method, seed=1, draws=60).summary().loc[GAMMA] for method in METHODS[:0:-1]
    )
    assert (abs(ours["mean"] - [0.5, 0.5, -0.2]) < 3 * ours.sd).all()
    assert published["mean"]["event.phi1"] < ours["mean"]["event.phi1"] - 0.07


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("binary", [False, True])
def test_two_stage_fits_predict_evaluate_save_and_simulate(method, binary, tmp_path):
    visits, subjects = jm.datasets.perfusion(200, 0.25)
    model = replace(COX, event="failure ~ phi1 + phi2", baseline="weibull") if binary else COX
    fit = model.fit(visits, subjects, method=method, seed=1, draws=200)
    fit.save(tmp_path / "fit.nc")
    evaluation = jm.load(tmp_path / "fit.nc").evaluate(visits, subjects, landmark=0, horizon=1, draws=32)
    table = evaluation.accuracy(0).calibration
    assert table.predicted.mean() == pytest.approx(table.observed.mean(), abs=0.04)
    simulated = jm.simulate(fit, subjects=500, times=[0, 1], seed=1, **{} if binary else {"follow_up": 1})[1]
    assert simulated.failure.mean() == pytest.approx(table.observed.mean(), abs=0.08)


@pytest.mark.parametrize("family", ["t", "bernoulli", "poisson", "negative-binomial"])
def test_other_families_serve_as_stage_one(family):
    model = jm.JointModel(
        jm.Marker("y ~ hour + (1 | id)", family=family, before_followup=True),
        "Surv(years, failure) ~ effects(y)",
        "hour",
    )
    truth = {"y.Intercept": 0.3, "y.hour": -0.1, "sd(y.Intercept)": 1.0, "event.effects(y)[Intercept]": 0.7}
    truth |= {"t": {"y.sigma": 0.5, "y.df": 4}, "negative-binomial": {"y.dispersion": 2}}.get(family, {})
    baseline = {"baseline.log_rate": 0, "baseline.shape": 1}
    tables = jm.simulate(model, truth | baseline, subjects=400, times=np.arange(8), follow_up=2, seed=1)
    with pytest.warns(UserWarning, match="stage II is a Cox model"):
        summary = model.fit(*tables, method="two-stage", seed=1).summary()
    assert ((summary["mean"] - pd.Series(truth)) / summary.sd).abs().max() < 3.5


@pytest.mark.parametrize("method", METHODS)
def test_markers_measured_during_follow_up_are_refused(method):
    with pytest.raises(jm.InputError, match="dropout would bias"):
        pbc_model().fit(*small_pbc(), method=method)
