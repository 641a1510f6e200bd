"""Calibration, decisions and censoring weights of plain vectors, against outside software and brute force."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.proportion import proportion_confint

import jmstan as jm
from jmstan.assess.validation.cox_regression import CoxFit, FineGray
from tests.models import REFERENCE

DATA = pd.read_csv(REFERENCE / "accuracy_input.csv")
OUTSIDE = json.loads((REFERENCE / "validation.json").read_text())
THRESHOLDS = [0.1, 0.2, 0.3]
REGRESSED = ("calibration_slope", "ici", "e50", "e90")
# dcurves 1.1.7, `dca` for death within five years of year 2: the model at THRESHOLDS, then treating all.
DCURVES = {
    "years": [0.24712373, 0.20749523, 0.18245836, 0.22332545, 0.12624114, 0.00141844],
    "years_tied": [0.24334401, 0.20251335, 0.17745471, 0.21908441, 0.12146996, -0.00403433],
}


@pytest.mark.parametrize("case", OUTSIDE["cases"], ids=lambda case: f"{case['time']} {case['status']}")
def test_measures_match_survival_pmcalibration_and_riskregression(case):
    outcome = DATA[case["time"]], DATA[case["status"]]
    ours = jm.accuracy(DATA.risk_a, *outcome, 2, 5)
    for name in ("observed_expected", *REGRESSED):
        assert getattr(ours, name) == pytest.approx(case[name], abs=1e-5)
    assert ours.calibration_slope_se == pytest.approx(case["calibration_slope_se"], rel=0.005)
    assert ours.net_benefit(0).se[0] == pytest.approx(case["observed_se"], rel=0.005)
    table = ours.net_benefit(THRESHOLDS).merge(ours.classification(THRESHOLDS))
    for name in ("net_benefit", "sensitivity", "specificity"):
        np.testing.assert_allclose(table[name], case[name], atol=1e-7)
    if case["status"] == "death":
        np.testing.assert_allclose([*table.net_benefit, *table.treat_all], DCURVES[case["time"]], atol=1e-7)
    if case["time"] == "years":
        # riskRegression does not rescale its weights, so the two agree only to a small part of the correction.
        weighted = jm.accuracy(DATA.risk_a, *outcome, 2, 5, censoring=DATA.risk_b)
        assert [weighted.auc, weighted.brier] == pytest.approx([case["cox_auc"], case["cox_brier"]], abs=1e-3)


def test_a_binary_outcome_is_calibrated_by_logistic_regression():
    known = DATA.query("years > 7 or death == 1")
    case = (known.years <= 7) * 1
    ours = jm.accuracy(known.risk_a, 2 - case, case, 0, 1)
    assert {name: getattr(ours, name) for name in OUTSIDE["binary"]} == pytest.approx(OUTSIDE["binary"], abs=3e-5)


def test_the_published_validation_of_rotterdam_on_gbsg():
    """The figures are in 01_predsurv_minimal_RMD.md of danielegiardiello/Prediction_performance_survival."""
    gbsg = pd.read_csv(REFERENCE / "gbsg_risks.csv")
    ours = jm.accuracy(gbsg.risk, gbsg.days / 365.25, gbsg.status, 0, 5)
    assert ours.observed_expected == pytest.approx(1.0173902, abs=1e-6)
    slope = ours.summary().loc["calibration_slope", ["estimate", "lower", "upper"]]
    assert list(slope) == pytest.approx([1.0562040, 0.8158872, 1.2965207], abs=1e-5)
    assert ours.net_benefit(0.23).net_benefit[0] == pytest.approx(0.3615002, abs=1e-6)
    # They take the curve's baseline from rms. That of survival's `survfit` gives the last figure.
    assert [ours.ici, ours.e50, ours.e90] == pytest.approx([0.03017958, 0.02627822, 0.07466548], abs=1e-4)
    assert ours.ici == pytest.approx(0.03012884, abs=1e-6)


def test_a_row_s_influence_is_the_derivative_by_its_log_weight():
    rng = np.random.default_rng(1)
    x, stop, status = rng.normal(size=(60, 2)), rng.permutation(60) + 1.0, rng.integers(3, size=60)

    def fitted(weight):
        rows = x, np.zeros(60), np.zeros(60), stop, status == 1, weight, 1e3
        cox = FineGray(*rows, competing=status == 2, uncensored=1 - stop / 100)
        return CoxFit(cox, cox.maximise())

    weight = rng.uniform(0.5, 2, 60)
    fit = fitted(weight)
    for row in range(0, 60, 7):
        up, down = (fitted(weight * np.exp(step * (np.arange(60) == row))) for step in (0.05, -0.05))
        np.testing.assert_allclose((up.estimate - down.estimate) / 0.1, fit.influence[row], atol=3e-4)
        assert (up.jumps.sum() - down.jumps.sum()) / 0.1 == pytest.approx(fit.hazard_influence(1.0)[row], abs=3e-4)


def simulated(size, rng):
    """Two causes, risks that are too high and too spread, and the sickest leaving sooner."""
    x = rng.normal(size=size)
    ends = rng.exponential(size=(3, size)) / [0.5 * np.exp(0.8 * x), np.full(size, 0.2), 0.4 * np.exp(0.7 * x)]
    table = pd.DataFrame({"x": x, "risk": -np.expm1(-0.8 * np.exp(1.2 * x)), "time": ends.min(axis=0)})
    table["weight"] = np.exp(0.4 * np.exp(0.7 * x) * table.time.clip(upper=1))
    return table.assign(
        status=(ends.argmin(axis=0) + 1) % 3, whole=ends[:2].min(axis=0), end=ends[:2].argmin(axis=0) + 1
    )


def every_measure(scores):
    benefit, shares = scores.net_benefit(0.4).iloc[0], scores.classification(0.4).iloc[0]
    table = scores.summary()[["estimate", "se"]].copy()
    table.loc["net_benefit"] = benefit.net_benefit, benefit.se
    middles = {"gain": benefit} | dict.fromkeys(("sensitivity", "specificity", "ppv", "npv"), shares)
    for name, row in middles.items():
        table.loc[name] = row[name], (row[f"{name}_upper"] - row[f"{name}_lower"]) / 3.92
    return table


@pytest.mark.parametrize("kind", ["kaplan-meier", "censoring", "weights"])
def test_standard_errors_match_the_spread_between_cohorts(kind):
    rng, tables = np.random.default_rng(1), []
    for _ in range(80):
        data = simulated(1000, rng)
        options = {"censoring": {kind: data.x}, "weights": {kind: data.weight}}.get(kind, {})
        tables.append(every_measure(jm.accuracy(data.risk, data.time, data.status, 0, 1, **options)))
    by_measure = pd.concat(tables).groupby(level=0)
    # The SD of 80 values is itself uncertain by 8%.
    np.testing.assert_allclose(by_measure.se.mean() / by_measure.estimate.std(), 1, atol=0.3)


def test_weights_undo_the_leaving_of_the_sickest():
    data = simulated(20_000, np.random.default_rng(2))
    truth = every_measure(jm.accuracy(data.risk, data.whole, data.end, 0, 1, cause=1)).estimate
    plain, modelled, known = (
        every_measure(jm.accuracy(data.risk, data.time, data.status, 0, 1, **options))
        for options in ({}, {"censoring": data[["x"]]}, {"weights": data.weight})
    )
    assert (abs(plain.estimate - truth) / plain.se).max() > 5
    for ours in (modelled, known):
        assert (abs(ours.estimate - truth) / ours.se).max() < 2.5


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 2)), max_size=30), st.sampled_from([0, 0.25, 0.4]))
def test_without_censoring_decisions_are_counts(pairs, threshold):
    risk, status = np.array([*pairs, (3, 1), (2, 0)]).T
    risk, case = risk / 4, status == 1
    ours, positive = jm.accuracy(risk, np.where(status, 1 + risk, 3), status, 0, 2), risk >= threshold
    benefit = np.mean(positive & case) - np.mean(positive & ~case) * threshold / (1 - threshold)
    assert ours.net_benefit(threshold).net_benefit[0] == pytest.approx(benefit)
    row = ours.classification(threshold).iloc[0]
    assert [row.sensitivity, row.ppv] == pytest.approx([positive[case].mean(), case[positive].mean()])
    assert row.npv == pytest.approx(1 - case[~positive].mean()) if (~positive).any() else np.isnan(row.npv)
    wilson = proportion_confint((positive & case).sum(), case.sum(), method="wilson")
    assert [row.sensitivity_lower, row.sensitivity_upper] == pytest.approx(wilson, abs=1 / len(risk))
    events = ours.risk_distribution().set_index("outcome").loc["event"]
    assert [events.share, events["mean"]] == pytest.approx([case.mean(), risk[case].mean()])
    assert ours.observed_expected == pytest.approx(case.mean() / risk.mean())


def test_landmarks_by_subject_restart_the_clock_and_late_entrants_are_not_at_risk():
    age, entry = 20 + DATA.id % 47 * 1.1, DATA.id % 3 * 1.5
    ours = jm.accuracy(DATA.risk_a, age + DATA.years_tied, DATA.cause, age + 2, 5, entry=age + entry)
    theirs = jm.accuracy(*DATA.loc[entry <= 2, ["risk_a", "years_tied", "cause"]].to_numpy().T, 2, 5)
    pd.testing.assert_frame_equal(ours.summary(), theirs.summary(), rtol=1e-6)


def test_equal_or_separating_risks_have_no_slope_but_keep_their_other_scores():
    flat = jm.accuracy(np.full(len(DATA), 0.3), DATA.years, DATA.death, 2, 5)
    oracle = jm.accuracy(1 / DATA.years.clip(lower=1), DATA.years, DATA.death, 2, 5)
    assert np.isnan([flat.calibration_slope, flat.ici, oracle.calibration_slope]).all()
    assert "all the same" in flat.remark and "separate" in repr(oracle)
    assert (flat.auc, oracle.auc) == pytest.approx((0.5, 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": DATA.risk_b.clip(0.1, 0.9)}, "Give their inverses"),
        ({"weights": DATA.years.where(DATA.id != 3)}, "1 are missing"),
        ({"weights": DATA.years, "censoring": DATA.risk_b}, "not both"),
        ({"censoring": DATA[["risk_b"]][::-1]}, "different orders"),
        ({"censoring": DATA.risk_b.where(DATA.id != 3)}, "finite value"),
        ({"censoring": "cox"}, "one length"),
    ],
)
def test_unusable_weights_are_refused(options, message):
    with pytest.raises(jm.InputError, match=message):
        jm.accuracy(DATA.risk_a, DATA.years, DATA.death, 2, 5, **options)


@pytest.mark.parametrize("thresholds", [20, [0.1, 1], [], "high", [np.nan]])
def test_a_threshold_must_be_a_risk(thresholds):
    with pytest.raises(jm.InputError, match="thresholds must be risks"):
        jm.accuracy(DATA.risk_a, DATA.years, DATA.death, 2, 5).net_benefit(thresholds)
