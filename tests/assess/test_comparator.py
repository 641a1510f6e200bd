"""The landmark Cox comparator against outside fits, and evaluations side by side."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter
from scipy import stats
from statsmodels.duration.hazard_regression import PHReg

import jmstan as jm
from jmstan.assess.validation.cox_regression import NotEstimableError, PartialLikelihood
from jmstan.assess.validation.landmark_cox import landmark_predictions
from jmstan.assess.validation.landmarks import Schedule
from jmstan.assess.validation.leaving import Leaving
from jmstan.data.reading import Rules, read_cohort
from jmstan.model.frozen import freeze
from tests.models import LINE, QUICK, pbc_model, rich_pbc, shared_table, start_stop
from tests.options import CAUSES

SHARED = Schedule((0.0,), np.ones(1), np.inf)


def comparator(model, visits, subjects, landmark, horizon, trust=()):
    cohort = read_cohort(model, visits, subjects, Rules(trust=trust))
    return landmark_predictions(freeze(model, cohort), cohort, cohort, SHARED, landmark, horizon).set_index("id")


def landmark_table(visits, subjects, landmark, end):
    last = np.log(visits[visits.year <= landmark].groupby("id").bili.last())
    table = subjects[subjects.years > landmark].join(last, on="id").set_index("id")
    return table.assign(death=table.death * (table.years <= end), years=table.years.clip(upper=end))


def lifelines_risks(table, **options):
    cox = CoxPHFitter().fit(table, "years", "death", fit_options={"step_size": 0.2}, **options)
    return 1 - cox.predict_survival_function(table).iloc[-1]


def assert_close(ours, theirs, tolerance):
    np.testing.assert_allclose(*ours.align(theirs), atol=tolerance, equal_nan=False)


@pytest.mark.parametrize("seed", range(3))
def test_coefficients_match_statsmodels_under_ties_strata_and_late_entry(seed):
    rng = np.random.default_rng(seed)
    x, stratum, start = rng.normal(size=(400, 3)), rng.integers(3, size=400), rng.integers(4, size=400)
    stop = start + np.ceil(rng.exponential(3 * np.exp(-x @ [0.8, -0.4, 0])))
    event = rng.random(400) < 0.7
    # statsmodels counts a row at risk at its own entry time.
    theirs = PHReg(stop, x, event, entry=start + 0.5, strata=stratum, ties="efron").fit().params
    np.testing.assert_allclose(PartialLikelihood(x, stratum, start, stop, event).maximise(), theirs, atol=2e-4)


def test_it_converges_with_wild_covariates_unless_they_separate():
    for seed in range(300):
        rng = np.random.default_rng(seed)
        size = rng.integers(15, 200)
        x = stats.zscore(rng.standard_t(1.5, size=(size, 4)))
        stop, event = rng.exponential(np.exp(-2 * x[:, 0])), rng.random(size) < 0.3
        try:
            PartialLikelihood(x, rng.integers(2, size=size), np.zeros(size), stop, event).maximise()
        except NotEstimableError as error:
            assert "separate" in str(error) and event.sum() < 15


def test_it_converges_on_every_subset_of_the_renal_cohort():
    names = {"gfr": "gfr", "haematocrit": "haem", "proteinuria": "prot"}
    last = {
        name: shared_table(f"renal_{file}.csv.gz").query("years <= 8").groupby("id").tail(1)
        for name, file in names.items()
    }
    last["gfr"] = last["gfr"].assign(gfr=np.log(last["gfr"].gfr))
    subjects = shared_table("renal_subjects.csv").query("fuyears > 8")
    event = "Surv(fuyears, failure) ~ age + weight + " + " + ".join(f"value({name})" for name in names)
    model = jm.JointModel([f"{name} ~ 1 + (1 | id)" for name in names], event, "years")
    table = subjects.set_index("id").join([rows.set_index("id")[[name]] for name, rows in last.items()])
    table = table.assign(years=table.fuyears.clip(upper=13), death=table.failure * (table.fuyears <= 13))
    for seed in range(20):
        some = table[["years", "death", "age", "weight", *names]].sample(frac=0.8, random_state=seed)
        visits = pd.concat(last.values()).query("id in @some.index")
        ours = comparator(model, visits, subjects[subjects.id.isin(some.index)], 8, 5)
        assert_close(ours.risk, lifelines_risks(some.fillna(some.mean())), 2e-3)


def test_each_stratum_has_its_own_baseline_as_far_as_it_is_followed():
    visits, subjects = rich_pbc(312)
    model = pbc_model("strata(site) + value(bili)")
    table = landmark_table(visits, subjects, 2, 7)[["years", "death", "trt", "age", "bili", "site"]]
    assert_close(comparator(model, visits, subjects, 2, 5).risk, lifelines_risks(table, strata="site"), 1e-3)

    cut = (subjects.site == "west") & (subjects.years > 5)
    subjects.loc[cut, ["years", "death"]] = 5.0, 0
    visits = visits[visits.year <= visits.id.map(subjects.set_index("id").years)]
    ours = comparator(model, visits, subjects, 2, 5)
    assert set(ours.index[ours.risk.isna()]) == set(table.index[table.site == "west"])
    assert set(ours.flag[ours.risk.isna()]) == {"no training subject of the stratum is followed to the horizon"}


def test_start_stop_rows_give_those_at_risk_and_their_covariates_at_the_landmark():
    visits, subjects = rich_pbc(312)
    model = jm.JointModel(LINE, "Surv(entry, years, death) ~ exposed + value(bili)", "year")
    table = landmark_table(visits, subjects[subjects.entry <= 3], 3, 7).eval("exposed = switch <= 3")
    theirs = lifelines_risks(table[["years", "death", "exposed", "bili"]])
    assert_close(comparator(model, visits, start_stop(subjects), 3, 4).risk, theirs, 1e-3)


@pytest.mark.parametrize("step", [1e-9, 5])
def test_without_features_the_risks_are_the_shares_with_each_cause(pbc, step):
    """Also when all events are tied, where Breslow's baseline would be a fifth too low."""
    visits, subjects = pbc
    time = np.where(subjects.status == "censored", 20, np.ceil(subjects.years / step) * step)
    causes = {name: formula.replace("age + ", "") for name, formula in CAUSES.items()}
    visits = visits[visits.year == 0].assign(bili=2.0)
    cohort = read_cohort(jm.JointModel(LINE, causes, "year"), visits, subjects.assign(years=time))
    frozen = freeze(jm.JointModel(LINE, causes, "year"), cohort)
    ours = landmark_predictions(frozen, cohort, cohort, SHARED, 0, 5).groupby("cause").risk.mean()
    shares = subjects.status[time <= 5].value_counts() / len(subjects)
    assert_close(ours, shares, 0.003 if step < 1 else 0.01)


def test_a_level_without_events_is_estimable_but_perfect_separation_is_not(pbc):
    visits, subjects = pbc
    spared = (subjects.years > 7) & (subjects.id % 3 == 0)
    ours = comparator(pbc_model("spared + value(bili)"), visits, subjects.assign(spared=spared * 1), 2, 5).risk
    table = landmark_table(visits, subjects[~spared], 2, 7)[["years", "death", "trt", "age", "bili"]]
    assert_close(ours[table.index], lifelines_risks(table), 2e-3)
    assert ours[subjects.id[spared]].max() < 0.01

    subjects["oracle"] = -subjects.years.rank()
    ours = comparator(pbc_model("oracle + value(bili)"), visits, subjects, 9, 0.5, trust=("oracle",))
    assert ours.risk.isna().all() and "separate the training events" in ours.flag.iloc[0]


def test_round_off_moves_nobody_across_the_landmark_or_the_horizon(pbc):
    visits, subjects = pbc[0].query("year == 0"), pbc[1].assign(years=np.ceil(pbc[1].years))
    noise = 1 + np.random.default_rng(1).choice([-1e-7, 0, 1e-7], len(subjects))
    exact, noisy = (
        comparator(pbc_model(), visits, subjects.assign(years=subjects.years * x), 2, 5) for x in (1, noise)
    )
    assert_close(noisy.risk, exact.risk, 1e-6)


@pytest.fixture(scope="module")
def evaluation(normal_fit):
    return replace(normal_fit.evaluate(*jm.datasets.pbc(), landmark=2, horizon=5, draws=16), leaving=Leaving())


def without(evaluation, model, ids, flag):
    table = evaluation.predictions.copy()
    table.loc[(table.model == model) & table.id.isin(ids), ["risk", "flag"]] = np.nan, flag
    return replace(evaluation, predictions=table)


def test_combine_keeps_each_different_comparator_in_any_row_order(evaluation, pbc):
    other = pbc_model("value(albumin)", "albumin ~ year + (1 | id)").fit(*pbc, **QUICK)
    other = replace(other.evaluate(*pbc, landmark=2 + 1e-9, horizon=5, draws=16), leaving=Leaving())
    shuffled = replace(
        evaluation,
        predictions=evaluation.predictions.sample(frac=1, random_state=1),
        outcomes=evaluation.outcomes.sample(frac=1, random_state=2),
    )
    assert jm.Evaluation.combine({"a": evaluation, "b": shuffled}).models == ["a", "b", "landmark Cox"]
    combined = jm.Evaluation.combine({"a": evaluation, "albumin": other, "b": shuffled})
    sources = {"a": evaluation, "albumin": other, "b": evaluation}
    expected = {name: each.accuracy(2, model="joint").auc for name, each in sources.items()}
    expected["landmark Cox (a, b)"] = evaluation.accuracy(2, model="landmark Cox").auc
    expected["landmark Cox (albumin)"] = other.accuracy(2, model="landmark Cox").auc
    assert {name: combined.accuracy(2, model=name).auc for name in combined.models} == pytest.approx(expected)
    assert combined.summary().query("model in @sources and measure == 'auc'").draws_mean.notna().all()
    with pytest.raises(jm.InputError, match="same cohort"):
        jm.Evaluation.combine({"a": evaluation, "b": replace(evaluation, outcomes=evaluation.outcomes[1:])})
    with pytest.raises(jm.InputError, match="share a name"):
        jm.Evaluation.combine({"landmark Cox": evaluation})


def test_all_models_are_scored_on_the_subjects_who_have_every_risk(evaluation, pbc):
    some = without(without(evaluation, "joint", [2, 3, 4], "age is too high"), "landmark Cox", [4, 5], "no stratum")
    rest = pbc[1].query("years > 2 and id > 5").set_index("id")
    for model, rows in evaluation.predictions.groupby("model"):
        theirs = jm.accuracy(rows.set_index("id").risk[rest.index], rest.years, rest.death, 2, 5)
        pd.testing.assert_frame_equal(some.accuracy(2, model=model).summary(), theirs.summary())
    counts = some.frequencies().iloc[0]
    assert (counts.at_risk, counts.left_out) == (len(rest), 4)
    assert counts.reason == "age is too high (3 subjects); no stratum (1 subject)"
    assert "4 of 278" in some.notes[-1] and counts.reason in repr(some)


@pytest.mark.parametrize(("lacking", "whole"), [("joint", "landmark Cox"), ("landmark Cox", "joint")])
def test_a_model_that_lacks_many_risks_is_not_estimable_and_costs_the_other_nothing(evaluation, lacking, whole):
    some = without(evaluation, lacking, range(60), "too late")
    assert some.accuracy(2, model=lacking).reason.startswith("not estimable")
    assert "too late" in some.accuracy(2, model=lacking).reason
    assert some.accuracy(2, model=whole).auc == evaluation.accuracy(2, model=whole).auc
    assert some.differences().estimate.isna().all()
