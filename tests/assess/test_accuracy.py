import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import CoxPHFitter, KaplanMeierFitter

import jmstan as jm
from jmstan.assess.validation.leaving import Leaving
from tests.models import LINE, QUICK, REFERENCE, pbc_model, small_pbc
from tests.options import CAUSES

DATA = pd.read_csv(REFERENCE / "accuracy_input.csv")


@pytest.mark.parametrize(
    "case", json.loads((REFERENCE / "accuracy.json").read_text())["cases"], ids=lambda c: f"{c['time']} {c['status']}"
)
def test_measures_match_riskregression(case):
    scores = {
        name: jm.accuracy(DATA[name], DATA[case["time"]], DATA[case["status"]], landmark=2, horizon=5)
        for name in case["auc"]
    }
    for name, ours in scores.items():
        assert [ours.auc, ours.brier, ours.r2] == pytest.approx(
            [case[m][name] for m in ("auc", "brier", "r2")], abs=1e-6
        )
        assert ours.brier_null == pytest.approx(case["brier"]["null"], abs=1e-6)
        assert ours.auc_se == pytest.approx(case["auc_se"][name], rel=0.02)
        assert np.trapezoid(ours.roc.true_positive, ours.roc.false_positive) == pytest.approx(ours.auc)
    difference = scores["risk_b"].difference(scores["risk_a"]).loc["auc"]
    assert difference.estimate == pytest.approx(case["auc_b_minus_a"], abs=1e-6)
    assert difference.se == pytest.approx(case["auc_b_minus_a_se"], rel=0.02)


def test_standard_errors_match_the_bootstrap():
    def score(rows):
        return jm.accuracy(*DATA[["risk_a", "years", "cause"]].to_numpy()[rows].T, 2, 5)

    rng, whole = np.random.default_rng(1), score(slice(None))
    resampled = [score(rng.integers(len(DATA), size=len(DATA))) for _ in range(400)]
    for measure in ("brier", "r2", "decile_slope"):
        assert getattr(whole, f"{measure}_se") == pytest.approx(
            np.std([getattr(x, measure) for x in resampled]), rel=0.15
        )


def test_calibration_is_kaplan_meier_by_decile():
    ours = jm.accuracy(DATA.risk_a, DATA.years_tied, DATA.death, 2, 5)
    at_risk = DATA[DATA.years_tied > 2]
    deciles = [rows for _, rows in at_risk.groupby(pd.qcut(at_risk.risk_a, 10), observed=True)]
    observed = [1 - KaplanMeierFitter().fit(rows.years_tied, rows.death).predict(7) for rows in deciles]
    np.testing.assert_allclose(ours.calibration.observed, observed, atol=1e-12)
    assert ours.decile_slope == pytest.approx(np.polyfit([rows.risk_a.mean() for rows in deciles], observed, 1)[0])
    assert ours.frequencies.events == ((at_risk.years_tied <= 7) & (at_risk.death == 1)).sum()


@given(st.lists(st.tuples(st.integers(0, 4), st.booleans()), max_size=30))
def test_without_censoring_the_measures_are_the_plain_ones(pairs):
    risk, case = np.array([*pairs, (1, True), (2, False)]).T / [[4], [1]]
    ours = jm.accuracy(risk, np.where(case, 1, 3), case, 0, 2)
    assert ours.auc == pytest.approx(np.mean((np.sign(risk[case == 1][:, None] - risk[case == 0]) + 1) / 2))
    assert ours.brier == pytest.approx(np.mean((risk - case) ** 2))


@pytest.mark.parametrize("stragglers", [0, 1])
def test_those_followed_to_the_last_day_of_a_study_are_controls(stragglers):
    rng = np.random.default_rng(1)
    risk = rng.uniform(0.05, 0.6, 200)
    case = rng.random(200) < risk
    time = np.where(case, rng.integers(20, 29, 200), 28)
    time[np.flatnonzero(~case)[:stragglers]] = 29
    ours = jm.accuracy(risk, time, case, 0, 28)
    assert ours.auc == pytest.approx(np.mean(risk[case][:, None] > risk[~case]))
    assert ours.brier == pytest.approx(np.mean((risk - case) ** 2))
    assert ours.frequencies.survivors == (~case).sum()


@given(st.sampled_from([0.1, 1 / 12, 1 / 365.25, 7.3]), st.sampled_from([np.float32, np.float64]), st.integers(0, 99))
def test_no_score_changes_with_the_unit_or_round_off_of_time(unit, kind, seed):
    exact = jm.accuracy(DATA.risk_a, DATA.years_tied, DATA.cause, 3, 4)
    # Each time is a sum of two stored parts, so equal times differ in their last digits.
    part = np.random.default_rng(seed).random(len(DATA))
    time = (part * unit).astype(kind) + ((DATA.years_tied - part) * unit).astype(kind)
    ours = jm.accuracy(DATA.risk_a, time, DATA.cause, 3 * unit, 4 * unit)
    pd.testing.assert_series_equal(ours.frequencies, exact.frequencies)
    pd.testing.assert_frame_equal(ours.summary(), exact.summary(), rtol=1e-9)


@pytest.mark.parametrize(
    ("landmark", "horizon", "reason"),
    [(50, 1, "nobody is at risk"), (2, 50, "nobody to weight by"), (2, 1e-6, "no event")],
)
def test_what_cannot_be_estimated_says_why(landmark, horizon, reason):
    scores = jm.accuracy(DATA.risk_a, DATA.years, DATA.death, landmark, horizon)
    assert np.isnan(scores.auc) and scores.reason.startswith("not estimable") and reason in scores.reason


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"risk": DATA.risk_a * 100}, "from 0 to 1"),
        ({"risk": DATA.risk_a.where(DATA.id != 6)}, "missing for 1 of the 278 .* leave them out"),
        ({"risk": DATA.risk_a[::-1]}, "different orders"),
        ({"risk": DATA.risk_a[1:]}, "one length"),
        ({"status": DATA.death + 1}, "If 1 means censored"),
        ({"status": DATA.death.map({0: "alive", 1: "dead"})}, "Name the event"),
    ],
)
def test_ambiguous_input_is_refused(change, message):
    with pytest.raises(jm.InputError, match=message):
        jm.accuracy(**{"risk": DATA.risk_a, "time": DATA.years, "status": DATA.death, **change}, landmark=2, horizon=5)


def test_evaluate_scores_predict_and_a_landmark_cox_model(normal_fit, pbc):
    visits, subjects = pbc
    evaluation = normal_fit.evaluate(*pbc, landmark=[2, 13], horizon=5)
    evaluation = replace(evaluation, leaving=Leaving())
    joint = jm.accuracy(normal_fit.predict(*pbc, landmark=2, horizon=5).risk, subjects.years, subjects.death, 2, 5)
    rows = evaluation.summary().set_index(["model", "landmark", "measure"])
    assert rows.estimate["joint", 2, "auc"] == pytest.approx(joint.auc)
    assert rows.draws_mean["joint", 2, "auc"] < joint.auc
    assert "not estimable" in rows.note["joint", 13, "auc"]
    assert "optimistic" in evaluation.notes[0]

    last = np.log(visits[visits.year <= 2].groupby("id").bili.last())
    table = subjects[subjects.years > 2].join(last, on="id").eval("death = death * (years <= 7)")
    table = table.assign(years=table.years.clip(upper=7))[["years", "death", "trt", "age", "bili"]]
    theirs = 1 - CoxPHFitter().fit(table, "years", "death").predict_survival_function(table, [7]).iloc[0]
    np.testing.assert_allclose(
        evaluation.predictions.query("model != 'joint' and landmark == 2").risk, theirs, atol=2e-3
    )


def test_each_cause_is_scored(pbc):
    fit = jm.JointModel(LINE, CAUSES, "year").fit(*pbc, **QUICK)
    risks = fit.predict(*pbc, landmark=2, horizon=5, draws=16).query("cause == 'transplant'").risk.to_numpy()
    theirs = jm.accuracy(risks, pbc[1].years, pbc[1].status, 2, 5, cause="transplant", censored="censored")
    evaluation = replace(fit.evaluate(*pbc, landmark=2, horizon=5, draws=16), leaving=Leaving())
    assert evaluation.accuracy(2, cause="transplant").brier == pytest.approx(theirs.brier)
    assert evaluation.accuracy(2, cause="death", model="landmark Cox").auc > 0.8


def test_cross_validation_keeps_each_subject_out_of_its_own_fit():
    visits, subjects = small_pbc()

    def risks(table):
        evaluation = jm.cross_validate(pbc_model(), visits, table, landmark=2, horizon=3, folds=3, workers=1, **QUICK)
        return evaluation.predictions.set_index(["model", "id"]).risk

    # The folds follow the order of the exits, which a later exit for the last subject keeps.
    last = subjects.id[subjects.years.idxmax()]
    before, after = risks(subjects), risks(subjects.assign(years=subjects.years.where(subjects.id != last, 20)))
    assert len(before) == 2 * (subjects.years > 2).sum()
    assert before["joint", last] == pytest.approx(after["joint", last], rel=1e-9)
    assert 0.5 < (abs(before["joint"] - after["joint"]) > 1e-9).mean() < 0.8
