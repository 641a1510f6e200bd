from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import jmstan as jm
from jmstan.inference.diagnostics import Diagnostics
from tests import brute_force
from tests.models import QUICK, one, pbc_model, rich_pbc, small_pbc, start_stop, with_parameters
from tests.options import CAUSES, MODELS

NEW = pd.DataFrame({"id": ["new"], "trt": [1], "age": [45.0]})
LONG = np.linspace(0, 4, 500)
HISTORIES = {
    "none": ([], []),
    "one visit": ([0], [1.8]),
    "steady": ([0, 1, 2, 3, 4], [0.1, 0.3, 0.2, 0.6, 0.5]),
    "last value an outlier": ([0, 1, 2, 4], [0.0, 0.1, 0.05, 2.6]),
    "two modes": ([0, 0.3, 0.6, 4], [0.0, 0.0, 0.0, 2.8]),
    "a ridge": ([0, 0.1, 4], [0.0, 0.0, 3.4]),
    "500 visits": (LONG, 0.3 + 0.2 * LONG + 0.22 * np.random.default_rng(1).standard_t(3, 500)),
}


def history(name):
    time, y = HISTORIES[name]
    return pd.DataFrame({"id": "new", "year": np.array(time, float), "bili": np.exp(y)})


def on_the_grid(p, name):
    near = {"centre": (0.3, 0.2), "width": (0.02, 0.01), "points": 101} if name == "500 visits" else {}
    return brute_force.conditional(p, *HISTORIES[name], brute_force.offset_of(p, NEW), 4, **near)


@pytest.fixture(scope="module", params=["normal", "robust"])
def fixed_fit(request):
    """Fixed parameters, so that the grid is the exact answer. The robust one has heavy tails in both distributions."""
    fit = request.getfixturevalue(f"{request.param}_fit")
    return with_parameters(fit, {"effects.df": 3.0, "bili.sigma": 0.1} if request.param == "robust" else {})


@pytest.mark.parametrize("name", HISTORIES)
def test_risk_matches_the_grid_within_its_monte_carlo_error(fixed_fit, name):
    p = brute_force.draw_of(fixed_fit)
    level, slope, weight = on_the_grid(p, name)
    density = weight / np.outer(np.gradient(level[:, 0]), np.gradient(slope[0]))
    for row in fixed_fit.predict(history(name), NEW, landmark=4, horizon=[1, 5]).itertuples():
        risks = brute_force.risks(p, level, slope, brute_force.offset_of(p, NEW), 4, row.horizon)
        assert row.risk == pytest.approx((weight * risks).sum(), abs=3 * row.mcse + 2e-4)
        assert row.mcse <= 0.008
        cautions = {"none": "a marker has no value yet", "500 visits": "bili is outside the training range"}
        runs_off = (level + slope * (4 + row.horizon)).flat[density.argmax()] > 5.2  # a quarter of the range past it
        expected = "the forecast of bili leaves" if runs_off else cautions.get(name, "")
        flag = "; ".join(reason for reason in row.flag.split("; ") if "a leap" not in reason)
        assert flag.startswith(expected) and bool(flag) == bool(expected)
        for level_asked, value in [(0.025, row.lower), (0.5, row.median), (0.975, row.upper)]:
            assert weight[risks < value - 1e-3].sum() - 0.03 < level_asked < weight[risks <= value + 1e-3].sum() + 0.03


@pytest.mark.parametrize("name", ["none", "steady", "a ridge"])
def test_the_sampler_for_many_effects_matches_the_grid(normal_fit, name, monkeypatch):
    monkeypatch.setattr("jmstan.predict.particles.MANY_EFFECTS", 2)
    fit = with_parameters(normal_fit, {})
    p, row = brute_force.draw_of(fit), fit.predict(history(name), NEW, landmark=4, horizon=5).iloc[0]
    level, slope, weight = on_the_grid(p, name)
    risks = brute_force.risks(p, level, slope, brute_force.offset_of(p, NEW), 4, 5)
    assert row.risk == pytest.approx((weight * risks).sum(), abs=3 * row.mcse + 2e-4)


def test_the_two_modes_history_has_two_modes(robust_fit):
    p = brute_force.draw_of(with_parameters(robust_fit, {"effects.df": 3.0, "bili.sigma": 0.1}))
    _level, slope, weight = on_the_grid(p, "two modes")
    density = weight / brute_force.grid(p, (0.5, 0.2), np.array((1, 0.2)))[2]
    peaks = (density == ndimage.maximum_filter(density, 5)) & (density > 0.01 * density.max())
    assert peaks.sum() == 2
    assert 0.1 < weight[slope > 0.35].sum() < 0.9


def test_parameter_uncertainty_is_averaged_without_being_updated(robust_fit):
    """Two far-apart draws: the history favours one, but each must keep half the weight."""
    fit = with_parameters(robust_fit, {"bili.Intercept": np.array([-2.0, 1.5]), "event.age": np.array([0.04, 0.07])})
    expected = []
    for p in (brute_force.draw_of(fit, 0), brute_force.draw_of(fit, 1)):
        level, slope, weight = on_the_grid(p, "one visit")
        expected.append((weight * brute_force.risks(p, level, slope, brute_force.offset_of(p, NEW), 4, 3)).sum())
    assert fit.predict(history("one visit"), NEW, landmark=4, horizon=3).risk.item() == pytest.approx(
        np.mean(expected), abs=0.01
    )


def test_reported_error_covers_the_spread_over_seeds(robust_fit):
    rows = pd.concat(
        robust_fit.predict(history("last value an outlier"), NEW, landmark=4, horizon=5, seed=s) for s in range(30)
    )
    assert 0.3 < rows.risk.std() / rows.mcse.mean() < 1.3


def test_forecast_matches_the_grid(fixed_fit):
    p = brute_force.draw_of(fixed_fit)
    level, slope, weight = on_the_grid(p, "steady")
    for row in fixed_fit.forecast(history("steady"), NEW, landmark=4, times=[2, 7]).itertuples():
        course = level + slope * row.time
        assert row.mean == pytest.approx((weight * course).sum(), abs=3 * row.mcse)
        assert weight[(row.lower < course) & (course < row.upper)].sum() == pytest.approx(0.95, abs=0.02)
        errors = brute_force.stats.t(p.get("bili.df", np.inf), course, p["bili.sigma"])
        assert (weight * (errors.cdf(row.predicted_upper) - errors.cdf(row.predicted_lower))).sum() == pytest.approx(
            0.95, abs=0.02
        )


def test_a_subject_has_the_same_numbers_in_any_batch(robust_fit, pbc):
    visits, subjects = small_pbc()
    wild = pd.DataFrame({"id": 999, "year": [0, 1, 2, 3], "bili": [1e-30, 1e30, 1, 1e200]})
    tables = pd.concat([visits, wild]).sample(frac=1, random_state=1), pd.concat([subjects, NEW.assign(id=999)])
    times = {"landmark": [1, 4], "horizon": [2, 5], "trust": "bili"}
    for method in (robust_fit.predict, lambda *given, **more: robust_fit.risk_draws(*given, **more).reset_index()):
        together = method(*tables, **times)
        assert together.drop(columns="flag", errors="ignore").notna().all(axis=None)
        for subject in (7, 44):
            alone = method(one(visits, subject), one(subjects, subject), **times)
            pd.testing.assert_frame_equal(alone, one(together, subject).reset_index(drop=True), rtol=1e-9)


def test_neither_later_visits_nor_outcomes_leak(robust_fit):
    visits, subjects = small_pbc()
    expected = robust_fit.predict(visits[visits.year <= 3], subjects[["id", "trt", "age"]], landmark=3, horizon=2)
    spoiled = visits.assign(bili=visits.bili.where(visits.year <= 3, 0))
    for tables in [(spoiled, subjects.assign(death=1 - subjects.death, years=np.nan)), (visits.merge(subjects),)]:
        found = robust_fit.predict(*tables, landmark=3, horizon=2)
        pd.testing.assert_frame_equal(found.drop(columns="flag"), expected.drop(columns="flag"))


@pytest.mark.parametrize("name", ["changing covariate", "weibull, strata and start-stop rows"])
def test_later_covariates_do_not_leak(name):
    visits, subjects = rich_pbc()
    subjects = start_stop(subjects.assign(entry=0.0)) if "start-stop" in name else subjects
    fit = MODELS[name].fit(visits, subjects, **QUICK)
    known = visits[visits.year <= 2], subjects[subjects.entry <= 2] if "start-stop" in name else subjects
    pd.testing.assert_frame_equal(
        *(fit.predict(*tables, landmark=[1, 2], horizon=4) for tables in (known, (visits, subjects)))
    )


def test_one_landmark_for_each_subject(normal_fit):
    visits, subjects = small_pbc(5)
    last = visits.groupby("id").year.max()
    table = normal_fit.predict(visits, subjects, landmark=last[::-1], horizon=2)
    assert table.risk[2] == pytest.approx(normal_fit.predict(visits, subjects, landmark=last[3], horizon=2).risk[2])
    for landmark in (last.to_dict(), "seen"):
        pd.testing.assert_frame_equal(
            normal_fit.predict(visits, subjects.assign(seen=last.values), landmark=landmark, horizon=2), table
        )


def test_draws_average_to_the_risk_and_are_independent_between_subjects(normal_fit):
    fit, twins = with_parameters(normal_fit, {}), pd.concat([NEW.assign(id="a"), NEW.assign(id="b")])
    visits = pd.concat([history("one visit").assign(id=name) for name in "ab"])
    draws = fit.risk_draws(visits, twins, landmark=1, horizon=4, draws=1000)
    np.testing.assert_allclose(draws.mean(axis=1), fit.predict(visits, twins, landmark=1, horizon=4).risk, atol=0.03)
    assert abs(np.corrcoef(draws)[0, 1]) < 0.2


def test_reasons_for_caution_are_flagged(normal_fit, monkeypatch):
    def flags(fit=normal_fit, visits=None, horizon=1):
        return fit.predict(
            history("steady") if visits is None else visits, NEW, landmark=4, horizon=horizon
        ).flag.tolist()

    assert flags(horizon=[5, 50]) == ["", "past the training follow-up"]
    assert "outside the training range" in flags(visits=history("steady").assign(bili=500))[0]
    for unseen in (history("steady").assign(bili=np.nan), history("one visit").assign(year=4.5)):
        assert flags(visits=unseen) == ["a marker has no value yet"]
        assert normal_fit.forecast(unseen, NEW, landmark=4, times=[5]).flag.tolist() == ["a marker has no value yet"]
    assert flags(replace(normal_fit, diagnostics=Diagnostics(problems=("R-hat",)))) == ["the fit did not converge"]
    # Draws that disagree wildly on sigma leave no proposal that suits them all.
    torn = with_parameters(normal_fit, {"bili.sigma": np.geomspace(1e-6, 3, 64)})
    assert flags(torn) == ["poor resampling"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "positive"),
        ({"landmark": -1}, "non-negative"),
        ({"landmark": {"other": 1}}, "landmark has no value for subject new"),
        ({"horizons": 1}, "Did you mean 'horizon'"),
        ({"visits": history("steady").eval("year = year * 365")}, "different units"),
    ],
)
def test_bad_requests_are_named(normal_fit, options, message):
    with pytest.raises(jm.InputError, match=message):
        normal_fit.predict(**{"visits": history("steady"), "subjects": NEW, "landmark": 4, "horizon": 1, **options})


def test_incidences_match_integration_and_sum_with_survival_to_one(pbc):
    fit = jm.JointModel("log(bili) ~ year + (year | id)", CAUSES, "year").fit(*pbc, **QUICK)
    # No spread in the effects, so that the trajectory is known.
    fit = with_parameters(fit, {"sd(bili.Intercept)": 1e-6, "sd(bili.year)": 1e-6, "transplant.baseline.shape": 2.0})
    p = brute_force.draw_of(fit)

    def hazard(cause, t):
        shape, marker = p[f"{cause}.baseline.shape"], p["bili.Intercept"] + p["bili.year"] * t
        return (
            shape
            * t ** (shape - 1)
            * np.exp(p[f"{cause}.baseline.log_rate"] + 45 * p[f"{cause}.age"] + p[f"{cause}.value(bili)"] * marker)
        )

    def survival(t):
        return np.exp(-brute_force.integral(lambda s: sum(hazard(cause, s) for cause in CAUSES), 1, t))

    table = fit.predict(history("none"), NEW, landmark=1, horizon=[3, 9])
    for row in table.itertuples():
        assert row.risk == pytest.approx(
            brute_force.integral(lambda t, c=row.cause: hazard(c, t) * survival(t), 1, 1 + row.horizon), abs=4e-4
        )
    for horizon, total in table.groupby("horizon").risk.sum().items():
        assert total + survival(1 + horizon) == pytest.approx(1, abs=1e-4)


def test_the_true_model_is_calibrated_on_a_fresh_cohort():
    fit = with_parameters(jm.datasets.GRAFT_MODEL.fit(*jm.datasets.graft(200), **QUICK), jm.datasets.GRAFT_TRUTH)
    scores = fit.evaluate(*jm.datasets.graft(8000, seed=2), landmark=2, horizon=4, comparator=False, draws=32).accuracy(
        2
    )
    table = scores.calibration
    assert (((table.observed - table.predicted) / table.se) ** 2).sum() < 27.9  # chi-square(10) at 0.998
    assert scores.decile_slope == pytest.approx(1, abs=3 * scores.decile_slope_se)


def test_workers_give_the_same_numbers(normal_fit, pbc):
    times = {"landmark": np.arange(8), "horizon": 2, "draws": 16}
    pd.testing.assert_frame_equal(normal_fit.predict(*pbc, workers=2, **times), normal_fit.predict(*pbc, **times))


def test_new_subjects_use_the_frozen_bases():
    visits, subjects = small_pbc()
    fit = pbc_model("scale(age):trt + slope(bili)", "log(bili) ~ ns(year, 3) + sex + (year | id)").fit(
        visits, subjects, **QUICK
    )
    alone = fit.predict(one(visits, 3), one(subjects, 3), landmark=2, horizon=30)
    assert alone.risk.item() == pytest.approx(one(fit.predict(visits, subjects, landmark=2, horizon=30), 3).risk.item())
