"""Fitting a drift. The cohorts are simulated here, by none of jmstan's code."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import stanli

import jmstan as jm
from jmstan.inference.diagnostics import Diagnostics
from jmstan.inference.drift.knots import KNOT_ERROR, LADDER, knot_error
from jmstan.inference.fitting import prepare, read_training
from jmstan.inference.options import FitOptions
from tests.models import QUICK

LINE, EVENT, END = "y ~ t + (1 | id)", "Surv(years, event) ~ value(y)", 4.0
TRUTH = {"y.Intercept": 1, "y.t": 0.1, "y.sigma": 0.3, "y.drift": 0.4, "y.drift_range": 3, "sd(y.Intercept)": 0.7}
TRUTH |= {"y.transient_share": 0.7, "y.transient_range": 0.02, "event.value(y)": 0.8}


def model_with(term="drift()", **options):
    return jm.JointModel(f"{LINE} + {term}", EVENT, "t", **options)


def cohort(size=60, visits=40, knots=8, changes=None, seed=1):
    """Visits come in clusters."""
    truth, rng = TRUTH | (changes or {}), np.random.default_rng(seed)
    at, fine, rho = np.linspace(0, END, knots + 1), np.linspace(0, END, 2001), truth["y.drift_range"]
    walk = truth["y.drift"] ** 2 * rho / 2 * (np.exp(-abs(at - at[:, None]) / rho) - np.exp(-(at + at[:, None]) / rho))
    tables, subjects = [], []
    for i in range(size):
        course = rng.normal(truth["y.Intercept"], truth["sd(y.Intercept)"]) + truth["y.t"] * at
        course += rng.multivariate_normal(0 * at, walk)
        hazard = 0.04 * np.exp(truth["event.value(y)"] * np.interp(fine, at, course))
        stop = np.interp(rng.exponential(), np.cumsum(hazard) * fine[1], fine)
        t = np.sort(np.r_[0, rng.uniform(0, END, visits // 4).repeat(4) + rng.uniform(0, 0.05, visits)])
        t, share = t[t <= stop], truth["y.transient_share"]
        near = share * np.exp(-abs(t - t[:, None]) / truth["y.transient_range"]) + (1 - share) * np.eye(len(t))
        errors = truth["y.sigma"] * rng.multivariate_normal(0 * t, near)
        tables.append(pd.DataFrame({"id": i, "t": t, "y": np.interp(t, at, course) + errors}))
        subjects.append({"id": i, "years": stop, "event": int(stop < END)})
    return pd.concat(tables, ignore_index=True), pd.DataFrame(subjects)


def posterior_of(model, visits, subjects):
    return prepare(model, read_training(model, visits, subjects, FitOptions()), FitOptions())[0]


@pytest.fixture(scope="module")
def fit():
    return model_with("drift(knots = 8)").fit(*cohort(), seed=1, draws=400, cores=1)


@pytest.fixture(scope="module")
def posterior():
    return posterior_of(model_with(), *cohort())


def test_the_fit_finds_the_truth(fit):
    truth = pd.Series(TRUTH | {"y.transient": 0.3 * 0.7**0.5})
    found = fit.estimates.loc[truth.index]
    assert (abs(found["mean"] - truth) < 3.5 * found.sd).all()
    assert (found.sd < 0.2 * truth)[["y.drift", "y.sigma", "y.transient", "y.transient_range"]].all()
    assert fit.diagnostics.knots == 8 and 0 < fit.diagnostics.interpolation_error < 0.02


def test_paths_go_on_by_the_prior_after_an_exit(fit):
    parameters, effects = fit.draws.with_effects()
    (drift,), early = fit.frozen.drifts, fit.cohort.follow_up.exit < 3
    path, rho = effects[early, drift.effects, 0], parameters["y.drift_range"]
    steps = path[:, -1] - np.exp(-0.5 / rho) * path[:, -2]
    assert np.std(steps / parameters["y.drift"] / np.sqrt(rho / 2 * -np.expm1(-1 / rho))) == pytest.approx(1, abs=0.03)


def test_a_saved_fit_is_whole(fit, tmp_path):
    fit.save(tmp_path / "fit.nc", patient_data=True)
    loaded = jm.load(tmp_path / "fit.nc")
    assert loaded.frozen.knots == fit.frozen.knots == tuple(np.linspace(0, END, 9))
    assert loaded.diagnostics == fit.diagnostics
    pd.testing.assert_frame_equal(loaded.estimates, fit.estimates)
    np.testing.assert_array_equal(loaded.draws.effects, fit.draws.effects)


def test_there_is_no_drift_in_straight_lines_with_a_transient():
    tables = cohort(changes={"y.drift": 0})
    found = model_with("drift(knots = 8)").fit(*tables, **QUICK).estimates
    assert found.q50["y.drift"] < 0.08
    # The trap: with independent errors the drift takes up the transient.
    assert model_with("drift(knots = 8, transient = FALSE)").fit(*tables, **QUICK).estimates["q2.5"]["y.drift"] > 0.1


def test_a_checkpoint_resumes_to_the_same_draws(tmp_path):
    model, tables = model_with("drift(knots = 3)"), cohort(20, 8)
    first, again = (model.fit(*tables, **QUICK, checkpoint=tmp_path / "run") for _ in range(2))
    model.fit(*tables, **QUICK | {"draws": 70}, checkpoint=tmp_path / "run")
    np.testing.assert_array_equal(first.draws.effects, again.draws.effects)


def test_units_change_neither_the_priors_nor_the_knots(posterior):
    visits, subjects = cohort()
    other = posterior_of(
        model_with(), visits.assign(t=visits.t * 365, y=visits.y * 10), subjects.eval("years = years * 365")
    )
    np.testing.assert_allclose(other.frozen.knots, np.multiply(posterior.frozen.knots, 365))
    rows, scaled = ({row.name: row for row in each.table.rows} for each in (posterior, other))
    assert scaled["y.drift"].prior.arguments[2] == pytest.approx(rows["y.drift"].prior.arguments[2] * 10 / 365**0.5)
    for name in ("y.drift_range", "y.transient_range"):
        assert scaled[name].prior.arguments[0] == pytest.approx(rows[name].prior.arguments[0] + np.log(365))
        assert other.pilot.parameters[name] == pytest.approx(posterior.pilot.parameters[name] * 365, rel=0.02)
    assert scaled["y.transient_range"].upper == pytest.approx(scaled["y.drift_range"].lower)


def test_the_prior_keeps_the_ranges_apart():
    drawn = model_with().fit(*cohort(20, 8), prior_only=True, seed=1).draws.flat
    assert drawn["y.transient_range"].max() < drawn["y.drift_range"].min()
    np.testing.assert_allclose(drawn["y.transient"], drawn["y.sigma"] * drawn["y.transient_share"] ** 0.5)


@pytest.mark.parametrize("rho", [0.2, 1e6])
def test_the_knot_error_is_the_variance_about_the_lines(posterior, rho):
    values = posterior.pilot.parameters | {"y.drift_range": np.array([rho])}
    gap, omega = END / LADDER[0], values["y.drift"][0]
    missed = []
    for x in (np.arange(200) + 0.5) / 200:
        t, weights = gap * np.array([0, x, 1]), np.array([x - 1, 1, -x])
        missed.append(weights @ np.expm1(-abs(t - t[:, None]) / rho) @ weights * omega**2 * rho / 2)
    times = np.maximum(posterior.cohort.markers[0].time, gap)
    between = values["sd(y.Intercept)"][0] ** 2 - omega**2 * rho / 2 * np.expm1(-2 * times / rho).mean()
    assert knot_error(posterior.frozen, posterior.markers, values) == pytest.approx(np.mean(missed) / between, rel=1e-3)


def test_a_rougher_walk_gets_more_knots(posterior):
    rough = cohort(knots=80, changes={"y.drift": 1.5, "y.drift_range": 0.3, "sd(y.Intercept)": 0.3})
    assert len(posterior.frozen.drifts[0]) == LADDER[0] < len(posterior_of(model_with(), *rough).frozen.drifts[0])


def test_draws_that_contradict_the_rough_fit_are_caught_and_mended(posterior):
    drifts, values = posterior.drifts, posterior.pilot.parameters
    effects = drifts.pilots[0].draws(1)[:, :, None]

    def problems(draws):
        return " ".join(drifts.checked(Diagnostics(), draws, draws, effects).problems)

    assert not problems(values) and posterior.widened(values) is None
    rough = values | {"y.drift": np.array([2.0]), "y.drift_range": np.array([0.5])}
    assert drifts.knot_error(rough) > KNOT_ERROR and "drift(knots = )" in problems(rough)
    assert len(posterior.widened(rough).frozen.knots) > len(posterior.frozen.knots)
    (anchors,) = drifts.anchors
    pressed = values | {"y.transient_range": anchors.box[1, :1] * 1.001}
    assert "y.transient_range lies far" in problems(pressed)
    np.testing.assert_array_equal(posterior.widened(pressed).drifts.anchors[0].box, anchors.bounds)


def test_a_poor_interpolation_is_caught(posterior):
    drifts, (anchors,) = posterior.drifts, posterior.drifts.anchors
    draws = {name: values.repeat(8) for name, values in posterior.pilot.parameters.items()}
    draws["y.transient_range"] = draws["y.transient_range"] * np.linspace(0.9, 1.1, 8)
    poor = replace(drifts, anchors=(replace(anchors, polynomials=anchors.polynomials[:, :2, :2]),))
    effects = drifts.pilots[0].draws(8)[:, :, None]
    assert not drifts.checked(Diagnostics(), draws, draws, effects).problems
    assert "interpolation error" in poor.checked(Diagnostics(), draws, draws, effects).problems[0]


def test_knots_begin_where_the_cohort_is_first_seen():
    visits, subjects = cohort(20, 8)
    model = jm.JointModel(f"{LINE} + drift(knots = 4)", "Surv(entry, years, event) ~ value(y)", "t")
    found = posterior_of(model, visits.assign(t=visits.t + 50), subjects.assign(entry=50, years=subjects.years + 50))
    assert found.frozen.knots == (0, 50, 51, 52, 53, 54)


def test_the_fast_program_is_exported_and_runs(tmp_path):
    files = model_with("drift(knots = 3, range = Inf)").to_stan(tmp_path, *cohort(20, 8))
    assert files.lacking == "a drift with a fixed range or without a transient" and "y.drift" in files.names.values()
    program = stanli.Model(stan_file=tmp_path / "model.stan", data=tmp_path / "data.json")
    assert np.isfinite(program.log_prob_grad(program.unconstrain(tmp_path / "inits.json"))[1]).all()


def test_the_rough_fit_of_a_binary_marker_with_long_runs_stays_near_the_truth():
    model = jm.JointModel(jm.Marker(f"{LINE} + drift(knots = 10, range = 8)", family="bernoulli"), EVENT, "t")
    truth = {"y.Intercept": -6, "y.t": 0.2, "sd(y.Intercept)": 3, "y.drift": 2.5, "event.value(y)": 0.2}
    truth |= {"baseline.log_rate": -3, "baseline.shape": 1}
    tables = jm.simulate(model, truth, subjects=100, times=np.arange(0, 10, 0.15), follow_up=10, seed=1)
    found = posterior_of(model, *tables).pilot.parameters
    for name in ("y.Intercept", "y.drift", "sd(y.Intercept)"):
        assert 0.5 < found[name].item() / truth[name] < 1.5, name


def test_without_a_transient_the_answer_does_not_depend_on_repeats():
    visits, subjects = cohort(30, 8)
    model, window = model_with("drift(knots = 2)", errors="t"), {"landmark": 2, "horizon": 1, "draws": 16}
    with pytest.warns(UserWarning, match=r"are not used.*drift\(transient = FALSE\)"):
        fit = model.fit(visits, subjects, **QUICK | {"chains": 1, "draws": 20}, cores=1)
    used = fit.residuals("subject").sort_values(["id", "time"])
    assert used.groupby("id").time.diff().min() >= subjects.years.mean() / 100 > visits.groupby("id").t.diff().min()
    assert (used.groupby("id").time.max() == visits.groupby("id").t.max()).all()
    assert len(fit.visit_outliers()) == len(used) and len(fit.check_markers()) and len(fit.check_model())

    history, subject = pd.DataFrame({"id": 1, "t": [0, 1, 2], "y": [0.0, 0.3, 1.0]}), pd.DataFrame({"id": [1]})
    repeats = pd.DataFrame({"id": 1, "t": np.linspace(1.99, 1.999, 30), "y": np.linspace(0.99, 1.01, 30)})
    once, often = (fit.predict(table, subject, **window).risk for table in (history, pd.concat([history, repeats])))
    assert once.item() == often.item() > fit.predict(history[:2], subject, **window).risk.item()
    everything = posterior_of(model_with("drift(knots = 2, transient = FALSE)", errors="t"), visits, subjects)
    assert len(everything.markers.markers[0].time) == len(visits)


@pytest.mark.parametrize(
    ("markers", "message"),
    [
        (f"{LINE} + drift():t", "a term of its own"),
        (f"{LINE} + drift(t)", "a term of its own"),
        (f"{LINE} + drift() + drift(knots = 3)", "add the drift once"),
        ("y ~ t + (1 + drift() | id)", "a term of its own"),
        (f"{LINE} + drift(knot = 3)", "Valid: knots, range, transient"),
        (f"{LINE} + drift(knots = 2.5)", "whole number"),
        (f"{LINE} + drift(range = 0)", "positive time"),
        (f"{LINE} + drift(transient = 1)", "TRUE or FALSE"),
        ([f"{LINE} + drift(knots = 3)", "z ~ t + drift(knots = 4)"], "share their knots"),
        (jm.Marker(f"{LINE} + drift(transient = TRUE)", family="poisson"), 'needs the family "normal"'),
        (jm.Marker(f"{LINE} + drift()", before_followup=True), "before follow-up"),
        (jm.Curve("y ~ a * exp(-t)", {"a": "1 + (1 | id) + drift()"}), "is a Curve"),
    ],
)
def test_mistakes_are_named(markers, message):
    with pytest.raises(jm.InputError, match=message):
        jm.JointModel(markers, EVENT, "t")
