"""Censoring weights, subjects' own landmarks and subgroups in evaluations, on simulated cohorts and PBC."""

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter

import jmstan as jm
from jmstan.assess.validation.landmarks import Schedule
from jmstan.data.reading import read_cohort
from tests.leaving import MODEL, TRUTH, WINDOW, leave, whole_cohort
from tests.models import QUICK, rich_pbc, small_pbc, with_parameters

ALONE = {"comparator": False, "draws": 16}


@pytest.fixture(scope="module")
def true_fit():
    return with_parameters(MODEL.fit(*whole_cohort(300, 0), **QUICK), TRUTH)


@pytest.fixture(scope="module")
def evaluation(normal_fit):
    return normal_fit.evaluate(*jm.datasets.pbc(), landmark=2, horizon=5, draws=16, censoring="kaplan-meier", by="sex")


def scored(evaluation, subjects, **options):
    rows = evaluation.predictions.query("model == 'joint'")
    table = subjects.set_index("id").loc[rows.id].reset_index()
    options = {name: table[column] for name, column in options.items()}
    return jm.accuracy(rows.risk.to_numpy(), table.years, table.death, rows.landmark, rows.horizon.iloc[0], **options)


@pytest.mark.parametrize("way", ["by the marker at the landmark", "by the last value", "late recruits"])
def test_the_default_weights_undo_leaving_that_follows_the_marker(true_fit, way):
    visits, subjects = whole_cohort(6000, 1)
    seen = leave(visits, subjects, way, 1)
    evaluation = true_fit.evaluate(*seen, **WINDOW, **ALONE, trust="y")
    ours, truth, plain = (
        x.summary() for x in (evaluation.accuracy(), *(scored(evaluation, t) for t in (subjects, seen[1])))
    )
    shown = ["auc", "brier", "observed_expected", "calibration_slope"]
    assert (abs(ours.estimate - truth.estimate) / ours.se)[shown].max() < 2.5
    assert (abs(plain.estimate - truth.estimate) / plain.se)[shown].max() > 3
    assert evaluation.frequencies().weights[0] == "Cox" and "They assume" in evaluation.notes[-1]
    assert ("one end of frail" in str(evaluation.notes)) == (way == "late recruits")
    assert "sure to leave" not in str(evaluation.notes)


def test_a_rule_that_makes_everyone_above_a_value_leave_is_pointed_out(true_fit):
    visits, subjects = whole_cohort(800, 1)
    leaving = subjects.id.map(visits.query("t > 2 and y > 1.2").groupby("id").t.min())
    subjects = subjects.assign(years=leaving.fillna(subjects.years), death=subjects.death * leaving.isna())
    visits = visits[visits.t <= visits.id.map(subjects.set_index("id").years)]
    assert "all but sure to leave" in str(true_fit.evaluate(visits, subjects, **WINDOW, **ALONE, trust="y").notes)


def test_leaving_at_random_keeps_kaplan_meier_unless_a_column_explains_it(true_fit):
    visits, subjects = leave(*whole_cohort(600, 2), "at random", 2)
    subjects["far"] = np.where((subjects.years < 6) & (subjects.death == 0) & (subjects.id % 2 == 0), "yes", "no")
    plain, named = (true_fit.evaluate(visits, subjects, **WINDOW, **ALONE, censoring=x) for x in ("auto", ["far"]))
    pd.testing.assert_frame_equal(plain.accuracy().summary(), scored(plain, subjects).summary())
    assert named.accuracy().window.weighting.fit.jumps.size and named.accuracy().brier != plain.accuracy().brier
    with pytest.raises(jm.InputError, match="same censoring"):
        jm.Evaluation.combine({"plain": plain, "named": named})


def test_given_weights_are_used_as_a_column_or_a_table(normal_fit, tmp_path):
    visits, subjects = small_pbc(100)
    subjects["w"] = 1 + subjects.age / 50
    subjects.to_csv(tmp_path / "subjects.csv", index=False)
    table = pd.DataFrame({"id": subjects.id, "landmark": 2, "horizon": 5, "weight": subjects.w})[::-1]
    for weights in ("w", table):
        ours = normal_fit.evaluate(visits, tmp_path / "subjects.csv", landmark=2, horizon=5, weights=weights, **ALONE)
        known = subjects.merge(ours.predictions).query("years > 7 or death == 1")
        assert ours.accuracy().brier == pytest.approx(
            np.average((known.risk - (known.years <= 7)) ** 2, weights=known.w)
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"censoring": "km"}, "Unknown censoring method"),
        ({"censoring": ["agee"]}, "Did you mean 'age'"),
        ({"censoring": "cox", "weights": "age"}, "not both"),
        ({"weights": "age", "horizon": [3, 5]}, "differ by landmark and horizon"),
        ({"weights": "age", "landmark": "last"}, "several visits"),
        ({"weights": pd.DataFrame({"id": [1], "landmark": 3, "horizon": 5, "weight": 2})}, "one row for each subject"),
        ({"by": "age"}, "Cut it into groups"),
        ({"landmark": "years"}, "Nobody is at risk"),
        ({"landmark": "lasst"}, "Unknown column"),
    ],
)
def test_mistaken_options_are_refused(normal_fit, pbc, options, message):
    with pytest.raises(jm.InputError, match=message):
        normal_fit.evaluate(*pbc, **{"landmark": 2, "horizon": 5, **options})


def test_each_subgroup_is_scored_as_a_cohort_of_its_own(evaluation, pbc):
    subjects = pbc[1]
    table = evaluation.subgroups().query("model == 'joint'").set_index(["group", "measure"])
    for sex, own in subjects.groupby("sex"):
        risk = evaluation.predictions.query("model == 'joint'").set_index("id").risk.reindex(own.id).to_numpy()
        theirs = jm.accuracy(risk, own.years, own.death, 2, 5)
        np.testing.assert_allclose(table.loc[sex, ["estimate", "se", "lower", "upper"]], theirs.summary())
        assert table.events[sex, "auc"] == theirs.frequencies.events
    pd.testing.assert_frame_equal(evaluation.subgroups(subjects.set_index("id").sex), evaluation.subgroups())
    sparse = evaluation.subgroups(dict(zip(subjects.id, subjects.years < 2, strict=True)))
    assert sparse[sparse.group.astype(bool)].note.str.contains("nobody is at risk").all()


def test_plots_draw_the_tables(evaluation):
    scores, plots = evaluation.accuracy(), jm.plots
    drawn = plots.decision_curve(evaluation, [0.1, 0.3])[0].lines[0].get_ydata()
    np.testing.assert_allclose(drawn, scores.net_benefit([0.1, 0.3]).net_benefit)
    np.testing.assert_allclose(plots.calibration(scores)[0].lines[1].get_ydata(), scores.calibration_curve.observed)
    assert [step.get_data().values.sum() for step in plots.risk_distribution(scores)[0].patches] == pytest.approx(
        [1] * 4
    )
    aucs = evaluation.subgroups().query("model == 'joint' and measure == 'auc'").estimate
    np.testing.assert_allclose(plots.subgroups(evaluation)[0, 0].lines[0].get_xdata(), aucs)


def test_an_age_scale_model_is_scored_on_everyone_at_entry():
    visits, subjects = jm.datasets.pbc()
    visits["at"], subjects["out"] = (
        visits.year + visits.id.map(subjects.set_index("id").age),
        subjects.age + subjects.years,
    )
    model = jm.JointModel("log(bili) ~ 1 + (1 | id)", "Surv(age, out, death) ~ trt + value(bili)", "at")
    fit = model.fit(visits, subjects, **QUICK)
    options = {"horizon": 5, "draws": 16, "censoring": "kaplan-meier"}
    ours = fit.evaluate(visits, subjects, landmark="entry", **options)
    risk = fit.predict(visits, subjects, landmark="age", horizon=5, draws=16).risk
    theirs = jm.accuracy(risk, subjects.years, subjects.death, 0, 5)
    assert ours.frequencies().at_risk[0] == 312
    pd.testing.assert_frame_equal(ours.accuracy("entry").summary(), theirs.summary(), rtol=1e-6)
    by_column = fit.evaluate(visits, subjects, landmark="age", comparator=False, **options)
    assert by_column.accuracy("age").auc == pytest.approx(theirs.auc)

    table = subjects.assign(
        bili=np.log(visits.groupby("id").bili.first().to_numpy()), years=subjects.years.clip(upper=5)
    )
    table = table.assign(death=table.death * (subjects.years <= 5))[["years", "death", "trt", "age", "bili"]]
    cox = 1 - CoxPHFitter().fit(table, "years", "death").predict_survival_function(table, [5]).iloc[0]
    np.testing.assert_allclose(ours.predictions.query("model != 'joint'").risk, cox, atol=2e-3)


def test_the_latest_visit_is_scored_without_hindsight(true_fit):
    visits, subjects = whole_cohort(1200, 3)
    visits = visits[(visits.t == 0) | (np.random.default_rng(3).random(len(visits)) < 0.6)]
    options = {"horizon": 1.5, "trust": "y", **ALONE}
    ours = true_fit.evaluate(visits, subjects, landmark="last", **options)
    scores = ours.accuracy("last")
    assert scores.observed_expected == pytest.approx(1, abs=3 * scores.observed_expected_se)
    # Nobody is censored, so the Brier score is a ratio of sums over subjects.
    rows = ours.predictions.merge(subjects).eval("loss = (death * (years <= landmark + 1.5) - risk) ** 2")
    assert len(rows) == (visits.t <= 5).sum() and scores.brier == pytest.approx(rows.loss.mean())
    by_subject = (rows.loss - scores.brier).groupby(rows.id).sum() / len(rows)
    assert scores.brier_se == pytest.approx(np.sqrt((by_subject**2).sum()), rel=0.01)

    final = true_fit.evaluate(visits, subjects, landmark=visits.query("t <= 5").groupby("id").t.max(), **options)
    assert final.accuracy().observed_expected > 1 + 3 * final.accuracy().observed_expected_se
    final = visits.groupby("id").t.max()
    assert (
        "hindsight" in Schedule.read(MODEL, (visits, subjects), read_cohort(MODEL, visits, subjects), final, 2).notes[0]
    )


def test_leaving_out_a_centre_scores_each_centre():
    model = jm.JointModel("log(bili) ~ year + (1 | id)", "Surv(entry, years, death) ~ value(bili)", "year")
    visits, subjects = rich_pbc(120)
    ours = jm.cross_validate(model, visits, subjects, landmark="entry", horizon=4, folds="site", workers=1, **QUICK)
    table = ours.subgroups().query("model == 'joint' and measure == 'auc'").set_index("group")
    events = (subjects.death * (subjects.years <= subjects.entry + 4)).groupby(subjects.site).sum()
    assert table.events.to_dict() == events.to_dict() and (table.at_risk == 40).all() and (table.estimate > 0.6).all()
