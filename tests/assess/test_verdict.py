"""`check_model` on simulated cohorts with planted faults, and on real ones. studies/verdict.py has its error rates."""

from dataclasses import replace
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter
from scipy import stats

import jmstan as jm
from jmstan.assess.checks.errors import variogram_table
from jmstan.assess.validation.coverage import Coverage
from jmstan.assess.verdict import remedies
from jmstan.assess.verdict.finding import Departure
from jmstan.assess.verdict.table import describe_verdict
from jmstan.predict.later import rank_later_values
from tests.kinds import LEVEL, LINE, surv
from tests.misfits import MISFITS, PLAIN, Misfit, bend, varied
from tests.models import QUICK, shared_table, with_parameters
from tests.predict.test_drift import TRUTH as DRIFT
from tests.predict.test_drift import model as drifting
from tests.predict.test_drift import stated

BRIEF = QUICK | {"chains": 1, "warmup": 60}


@cache
def fitted(name):
    return MISFITS[name].fitted.model.fit(*MISFITS[name].cohort(400, 1), **BRIEF)


def failures(fit):
    return fit.check_model().query("not passes").set_index("check").remedy


@pytest.mark.parametrize("name", MISFITS)
def test_a_planted_fault_is_found_with_its_remedy(name):
    found = failures(fitted(name))
    assert MISFITS[name].remedy in found[MISFITS[name].check]
    assert ("serial correlation" in found) == (MISFITS[name].check == "serial correlation")


def test_forecasts_fail_where_slopes_vary_and_that_remedy_comes_first():
    found = failures(fitted("slopes that vary"))
    assert found["forecast coverage"] == found["serial correlation"]
    assert failures(fitted("overdispersed counts"))["forecast coverage"].startswith("If this remains")


def test_a_straight_line_fails_on_bilirubin(normal_fit, robust_fit):
    assert list(normal_fit.check_model()) == ["check", "passes", "finding", "remedy"]
    assert "drift()" in failures(normal_fit)["serial correlation"]
    assert 'errors="t"' in failures(normal_fit)["heavy tails"]
    assert "drift()" in failures(robust_fit)["serial correlation"] and '="t"' not in failures(robust_fit).sum()


def test_a_straight_line_fails_on_gfr():
    visits, subjects = shared_table("renal_gfr.csv.gz"), shared_table("renal_subjects.csv")[::4]
    model = jm.JointModel("log(gfr) ~ years + (years | id)", "Surv(fuyears, failure) ~ value(gfr)", "years")
    found = failures(model.fit(visits[visits.id.isin(subjects.id)], subjects, **BRIEF))
    assert "drift()" in found["serial correlation"] and "forecast coverage" in found


def test_a_large_cohort_passes_despite_slight_faults_and_heavy_dropout():
    kind = varied({"event.value(y)": 1.5}, errors="t(40)")
    fit = PLAIN.model.fit(*Misfit("", "", kind, bend(0.1)).cohort(5000, 1), **BRIEF | {"draws": 32})
    assert fit.check_model().passes.tolist() == [True] * 5


@pytest.mark.parametrize("seed", range(3))
def test_the_test_holds_its_level_when_subjects_have_many_like_rows(seed):
    rng = np.random.default_rng(seed)
    subject = np.repeat(np.arange(80), rng.integers(1, 40, 80))
    rows = (rng.normal(size=80)[subject] + rng.normal(size=len(subject)) for _ in range(400))
    assert stats.kstest([Departure.of(subject, x, 0).p_value for x in rows], "uniform").pvalue > 1e-3


def test_the_interval_of_coverage_respects_subjects():
    rng, ids = np.random.default_rng(1), pd.Series(np.arange(450) // 3)
    latent = (0.95 * rng.normal(size=150)[ids] + 0.0975**0.5 * rng.normal(size=450) for _ in range(400))
    found = [Coverage.of(ids, pd.Series(x < stats.norm.ppf(0.9), dtype=float)).interval for x in latent]
    assert 0.91 < np.mean([lower <= 0.9 <= upper for lower, upper in found]) < 0.99


def test_the_variogram_of_autoregressive_errors():
    rng, noise = np.random.default_rng(1), np.zeros((60, 200))
    for visit in range(-40, 200):
        noise[:, visit] = 0.6 * noise[:, visit - 1] + rng.normal(size=60)
    visits = pd.DataFrame({"id": np.arange(12000) // 200, "t": np.arange(12000) % 200 / 100})
    visits["y"] = (noise + rng.normal(size=(60, 1))).ravel()
    subjects = pd.DataFrame({"id": range(60), "years": 2 + rng.exponential(5, 60), "died": np.arange(60) % 2})
    fit = jm.JointModel("y ~ 1 + (1 | id)", "Surv(years, died) ~ value(y)", "t").fit(visits, subjects, **BRIEF)
    table = variogram_table(fit)
    np.testing.assert_allclose(table.observed, 1 - 0.6 ** (100 * table.lag), atol=0.06)
    np.testing.assert_allclose(table.replicated, 1, atol=0.02)
    np.testing.assert_allclose(jm.plots.variogram(fit)[0].lines[1].get_ydata(), table.observed)
    plt.close("all")


def test_a_later_value_is_ranked_given_survival_to_it():
    """Against a sum over a grid of the one effect."""
    fit = fitted("slopes that vary")
    truth = {"y.Intercept": 0, "y.t": 0.1, "y.sigma": 0.8, "sd(y.Intercept)": 1, "event.x": 0, "event.value(y)": 1.5}
    held = with_parameters(fit, truth | {"baseline.log_rate": -1.5, "baseline.shape": 1})
    visits = fit.cohort.markers[0]
    later, data = np.flatnonzero(visits.time == 4), visits.measurements
    found = rank_later_values(held, fit.cohort, 0, later, np.full(len(later), 0.5), 1)[:, 0]
    effect, first = np.linspace(-6, 6, 601)[:, None], data.response[later - 4]
    prior = stats.norm.pdf(effect) * stats.norm.pdf(first, effect, 0.8)
    alive = np.exp(-np.exp(-1.5 + 1.5 * effect) * np.expm1(0.15 * 4) / 0.15)
    below = stats.norm.cdf(data.response[later], effect + 0.4, 0.8)
    exact, naive = ((weight * below).sum(axis=0) / weight.sum(axis=0) for weight in (prior * alive, prior))
    assert abs(found - exact).mean() < 0.03 and abs((found - exact).mean()) < 0.01 < 0.05 < (exact - naive).mean()


def test_no_remedy_proposes_what_the_model_has():
    fit = fitted("a bathtub hazard")

    def having(markers=LINE, **options):
        model = jm.JointModel(markers, surv(), "t", **options)
        return replace(fit, frozen=replace(fit.frozen, model=model, knots=(0.0, 4.0, 9.0) * model.has_drift))

    assert "drift()" not in remedies.serial_correlation(having(LINE + " + drift()"), 0)
    assert "(t | id)" not in remedies.serial_correlation(having(), 0)
    assert "(t | id)" in remedies.serial_correlation(having(LEVEL), 0)
    assert '"t"' not in remedies.error_tails(having(errors="t"), 0) + remedies.effect_tails(having(effects="t"))
    assert "ns(t, 5)" in remedies.mean_over_time(
        jm.JointModel("y ~ ns(t, 3) + x + (1 | id)", surv(), "t").fit(*fit.tables, prior_only=True, draws=10), 0
    )


def test_survival_by_group_shows_a_covariate_that_the_model_lacks():
    visits, subjects = Misfit("", "", varied({"event.x": 1.0})).cohort(400, 1)
    fit = jm.JointModel(LINE, "Surv(years, died) ~ value(y)", "t").fit(visits, subjects, **BRIEF)
    subjects = subjects.set_index("id")
    groups = pd.cut(subjects.x, [-np.inf, 0, np.inf], labels=["low", "high"])
    table = fit.check_survival(by=groups)
    for group, rows in table.groupby("group"):
        own = subjects[groups == group]
        np.testing.assert_allclose(rows.observed, KaplanMeierFitter().fit(own.years, own.died).predict(rows.time))
        assert (rows.observed > rows.upper if group == "low" else rows.observed < rows.lower).mean() > 0.4
    assert [ax.get_title().split()[0] for ax in jm.plots.survival_check(fit, by=groups)] == ["low", "high"]
    plt.close("all")
    with pytest.raises(jm.InputError, match=r'set_index\("id"\)\["group"\]'):
        fit.check_survival(by="group")


def test_the_report_leads_with_the_verdict_and_survives_without_it(tmp_path, monkeypatch):
    monkeypatch.setattr("jmstan.output.page._figure", lambda *figure: "")
    fit = fitted("a random walk")
    fit.report(tmp_path / "report.html")
    top = (tmp_path / "report.html").read_text(encoding="utf-8").partition("<h2>")[0]
    assert "does not fit" in top and "drift()" in top and "drift()" in describe_verdict(fit)

    fit.save(tmp_path / "bare.nc")
    pd.testing.assert_frame_equal(jm.load(tmp_path / "bare.nc").check_model(), fit.check_model())

    monkeypatch.setattr("jmstan.assess.verdict.table.gather_findings", lambda fit: 1 / 0)
    replace(fit).report(tmp_path / "report.html")
    replace(fit).save(tmp_path / "fit.nc")
    assert "was not checked" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert jm.load(tmp_path / "fit.nc").summary().equals(fit.summary())


@pytest.mark.parametrize("fall", [0, 1.0])
def test_a_drift_and_its_short_lived_errors_are_expected_but_cannot_hide_a_wrong_mean(fall):
    times = [0, 0.02, 0.04, 0.08, *range(1, 8)]
    visits, subjects = jm.simulate(drifting(knots=8), DRIFT, subjects=150, times=times, follow_up=8, seed=1)
    tables = visits.assign(y=visits.y + fall * np.expm1(-visits.t)), subjects
    table = stated(drifting(knots=8), DRIFT, tables)[0].with_data(*tables).check_model().query("not passes")
    assert "drifts of y average -" in table.finding.sum() if fall else table.empty


def test_evaluate_scores_the_coverage_of_held_out_values():
    fit = fitted("t(3) effects")
    visits, subjects = MISFITS["t(3) effects"].cohort(400, 2)
    options = {"landmark": 2, "horizon": 3, "draws": 16, "comparator": False}
    row = fit.evaluate(visits, subjects, **options).coverage().iloc[0]
    later = visits.query("2 < t <= 5")
    assert (row.marker, row.subjects, row["values"]) == ("y", later.id.nunique(), len(later))
    assert 0.92 < row.coverage < 0.98 and row.lower < row.coverage < row.upper
    # Against the bands of `forecast`, which dropout moves only a little.
    noisy = visits.assign(y=visits.y + (visits.t > 2) * np.random.default_rng(1).normal(0, 0.8, len(visits)))
    bands = fit.forecast(noisy, subjects, landmark=2, times=[3, 4, 5], draws=16).rename(columns={"time": "t"})
    held = bands.merge(noisy).eval("predicted_lower < y < predicted_upper").mean()
    assert held < 0.85 and fit.evaluate(noisy, subjects, **options).coverage().coverage[0] == pytest.approx(
        held, abs=0.02
    )
