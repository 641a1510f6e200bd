"""Imputed subject tables, pooled into one fit."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jmstan as jm
from jmstan.api.batches import pooling
from jmstan.assess.checks.imputations import majority
from jmstan.inference.diagnostics import Diagnostics, mixing_table
from jmstan.inference.draws import Draws
from jmstan.inference.imputations import Imputed
from jmstan.inference.pooled import pool_draws, worst_diagnostics
from jmstan.model.frozen import place_knots
from tests.models import QUICK, pbc_model, small_pbc

pytestmark = pytest.mark.filterwarnings("ignore:with only . imputations")
MODEL = pbc_model("scale(x) + value(bili)", "log(bili) ~ year + x + (1 | id)")
OPTIONS = QUICK | {"cores": 1}
WINDOW = {"landmark": 2, "horizon": 5}


def imputed(count=3, size=90):
    """Part of PBC with a simulated covariate. A third is imputed, and so differently that the tables' fits disagree."""
    visits, subjects = small_pbc(size)
    rng = np.random.default_rng(2)
    x = np.log(visits.groupby("id").bili.mean().to_numpy()) + rng.normal(0, 0.5, size)
    is_missing = subjects.id % 3 == 0
    return visits, [subjects.assign(x=np.where(is_missing, x + 1.5 * k, x)) for k in range(count)]


@pytest.fixture(scope="module")
def fit():
    visits, tables = imputed()
    tables[1] = tables[1][::-1].astype({"id": str})
    return MODEL.fit(visits, tables, **OPTIONS | {"draws": 250, "warmup": 90})


def test_an_imputation_has_the_posterior_of_its_own_table_on_the_first_tables_scale(fit):
    visits, tables = imputed()
    alone = MODEL.fit(visits, tables[2], **OPTIONS | {"draws": 250, "warmup": 90}).summary()
    ours, first = fit.imputation(3).summary(), fit.imputation(1).summary()
    assert abs(first["mean"] - ours["mean"])["bili.x"] > 3 * ours.sd["bili.x"]
    alone.loc["event.scale(x)", ["mean", "sd"]] *= tables[0].x.std() / tables[2].x.std()
    shift = ((ours["mean"] - alone["mean"]) / alone.sd).drop("baseline.log_rate")  # which the centring moves
    assert shift.abs().max() < 0.25
    np.testing.assert_allclose(ours.sd.drop("baseline.log_rate"), alone.sd[shift.index], rtol=0.2)


def test_all_imputations_share_the_first_tables_knots_levels_and_priors():
    visits, tables = imputed(2)
    tables = [
        table.assign(sex=pd.Categorical(table.sex, order))
        for table, order in zip(tables, ([*"fm"], [*"mf"]), strict=True)
    ]
    model, options = pbc_model("sex + ns(x, 2) + value(bili)", baseline="spline"), jm.FitOptions()
    first, second = (Imputed.read(model, visits, order, options) for order in (tables, tables[::-1]))
    assert first.shared.table.described != second.shared.table.described
    assert first.shared.frozen.event_designs != second.shared.frozen.event_designs
    posterior = first.shared.posterior(first.shared.read(first.tables[1], options), options)
    assert posterior.table.rows == first.shared.table.rows and "event.sex[m]" in posterior.reported
    assert posterior.frozen.event_designs == first.shared.frozen.event_designs


def test_convergence_is_judged_within_each_imputation(fit):
    each = [fit.imputation(k).summary() for k in (1, 2, 3)]
    assert mixing_table(fit.draws.parameters).r_hat["bili.x"] > 1.3 and fit.summary().r_hat.max() < 1.05
    np.testing.assert_allclose(fit.summary().r_hat, np.max([table.r_hat for table in each], axis=0))
    np.testing.assert_allclose(fit.summary().ess_bulk, np.min([table.ess_bulk for table in each], axis=0))
    assert fit.diagnostics.r_hat == fit.summary().r_hat.max()
    np.testing.assert_array_equal(
        fit.idata.posterior["bili.x"].sel(imputation=2), fit.imputation(2).idata.posterior["bili.x"]
    )
    theirs = pytest.importorskip("arviz").rhat(fit.to_arviz())["bili.x"]
    np.testing.assert_allclose(theirs, [table.r_hat["bili.x"] for table in each])


def test_one_imputations_failure_fails_the_fit():
    good, bad = Diagnostics(1.0, 900, 800, 0, 0.9), Diagnostics(1.2, 30, 950, 2, 0.8, problems=("R-hat is 1.2",))
    assert worst_diagnostics([good, bad, bad]) == replace(
        bad, ess_tail=800, divergences=4, problems=("R-hat is 1.2 (imputations 2, 3)",)
    )
    with pytest.raises(jm.ConvergenceError, match=r"\(imputation 2\)") as raised:
        MODEL.fit(*imputed(2, 40), **OPTIONS | {"require_convergence": True})
    assert len(raised.value.fit.imputations) == 2


def test_a_fit_that_ran_longer_has_no_more_weight():
    pooled = pool_draws([Draws({"a": np.full((2, count), value)}) for count, value in [(100, 0.0), (350, 1.0)]])
    assert pooled.size == 400 and pooled.flat["a"].mean() == 0.5


def test_rubins_rules_and_the_note_on_too_few_imputations(fit):
    each = pd.DataFrame([fit.imputation(k).summary().loc["bili.x"] for k in (1, 2, 3)])
    within, between = (each.sd**2).mean(), each["mean"].var()
    total, df = within + 4 / 3 * between, 2 * (1 + within / (4 / 3 * between)) ** 2
    expected = [each["mean"].mean(), np.sqrt(total), *stats.t(df, each["mean"].mean(), np.sqrt(total)).interval(0.95)]
    np.testing.assert_allclose(fit.rubins_rules().loc["bili.x", ["mean", "sd", "lower", "upper"]], expected)
    pooled = fit.summary().loc["bili.x", ["mean", "sd"]]
    np.testing.assert_allclose(pooled, [expected[0], np.sqrt(within + 2 / 3 * between)], rtol=2e-3)
    assert "only 3 imputations" in fit.notes[-1]
    assert fit.counts["imputations"] == 3 and fit.counts["x: subjects whose imputations differ"] == 30


def test_risks_are_the_mean_of_the_imputations_risks(fit):
    visits, (subjects,) = imputed(1, 12)
    each = np.array([fit.imputation(k).predict(visits, subjects, **WINDOW).risk for k in (1, 2, 3)])
    assert np.ptp(each, axis=0).max() > 0.04
    np.testing.assert_allclose(fit.predict(visits, subjects, **WINDOW, draws=512).risk, each.mean(axis=0), atol=0.012)


def test_checks_pair_each_imputations_draws_with_its_own_covariates(fit):
    visits, tables = imputed()
    fitted = 0
    for number, table in enumerate(tables, 1):
        means, rows = fit.imputation(number).summary()["mean"], visits.merge(table, on="id")
        fitted += (means["bili.Intercept"] + means["bili.year"] * rows.year + means["bili.x"] * rows.x) / 3
    np.testing.assert_allclose(fit.residuals("marginal").fitted, fitted)
    effects = [fit.imputation(k).effects() for k in (1, 2, 3)]
    np.testing.assert_allclose(fit.effects()["mean"], np.mean([each["mean"] for each in effects], axis=0), atol=1e-6)
    between = np.var([each["mean"] for each in effects], axis=0)
    np.testing.assert_allclose(fit.effects().sd ** 2, np.mean([x.sd**2 for x in effects], axis=0) + between, rtol=1e-4)
    assert list(fit.subject_outliers().id) == list(tables[0].id)
    for table in (fit.check_markers(), fit.check_survival(by="trt")):
        assert table.observed.between(table.lower, table.upper).mean() > 0.5
    for verb in (fit.characteristics, lambda: jm.plots.qq(fit), lambda: fit.to_arviz(log_likelihood=True)):
        with pytest.raises(jm.InputError, match=r"fit.imputation\(1\)"):
            verb()


def test_loo_and_the_verdict_are_those_of_the_imputations(fit):
    each = [fit.imputation(k) for k in (1, 2, 3)]
    assert fit.loo().elpd == pytest.approx(np.mean([part.loo().elpd for part in each]))
    np.testing.assert_array_equal(fit.loo().pointwise.pareto_k, np.max([x.loo().pointwise.pareto_k for x in each], 0))
    table = jm.compare({"pooled": fit, "first": each[0]})
    assert table.elpd["pooled"] == pytest.approx(fit.loo().elpd) and table.prognosis.notna().all()
    assert list(fit.check_model().passes) == list(sum(part.check_model().passes for part in each) >= 2)


def test_a_check_fails_unless_most_imputations_pass():
    verdicts = [
        pd.DataFrame({"check": ["b", "a"], "passes": passes, "finding": f"in {k}"})
        for k, passes in enumerate([[False, True], [True, False], [True, False], [True, True]])
    ]
    assert majority(verdicts).to_numpy().tolist() == [["b", True, "in 1"], ["a", False, "in 1"]]


def test_it_saves_whole_and_takes_its_tables_back_in_any_order(fit, tmp_path):
    visits, tables = imputed()
    fit.save(tmp_path / "bare.nc")
    fit.save(tmp_path / "whole.nc", patient_data=True)
    bare, whole = jm.load(tmp_path / "bare.nc"), jm.load(tmp_path / "whole.nc")
    pd.testing.assert_frame_equal(bare.summary(), fit.summary())
    pd.testing.assert_frame_equal(bare.imputation(2).summary(), fit.imputation(2).summary())
    assert repr(bare) == repr(fit) and not bare.subject_tables
    pd.testing.assert_frame_equal(bare.check_model(), fit.check_model())
    with pytest.raises(jm.InputError, match="with_data"):
        bare.effects()
    for others in (tables[0], tables[:2], [*tables[:2], tables[0]]):
        with pytest.raises(jm.InputError, match="not the 3 imputed tables"):
            bare.with_data(visits, others)
    for loaded in (whole, bare.with_data(visits, tables[::-1])):
        pd.testing.assert_frame_equal(loaded.visit_outliers(), fit.visit_outliers())
        pd.testing.assert_frame_equal(loaded.imputation(3).residuals(), fit.imputation(3).residuals())


def test_verbs_that_need_only_the_draws(fit, tmp_path):
    visits, tables = imputed()
    risks = [each.standardise(tables[0][:10], times=5).risks.risk.item() for each in map(fit.imputation, (1, 2, 3))]
    assert fit.standardise(tables[0][:10], times=5).risks.risk.item() == pytest.approx(np.mean(risks), abs=0.01)
    assert len(jm.simulate(fit, subjects=tables[0], times=[0, 1], follow_up=5, seed=1)[1]) == 90
    assert any("training cohort" in note for note in fit.evaluate(visits, tables[2], **WINDOW, draws=16).notes)
    fit.recalibrate(visits, tables[0]).save(tmp_path / "local.nc")
    local = jm.load(tmp_path / "local.nc")
    assert local.summary().r_hat.max() < 1.05 and "recalibration.level" in local.summary().index
    for verb in (local.residuals, local.check_model, lambda: local.with_data(visits, tables)):
        with pytest.raises(jm.InputError, match="the original fit"):
            verb()
    with pytest.raises(jm.InputError, match="each table by itself"):
        jm.cross_validate(MODEL, visits, tables, **WINDOW)


def test_a_rerun_fits_only_what_changed_and_gives_the_same_draws(tmp_path, monkeypatch):
    (visits, tables), fitted, fit_one = imputed(3, 40), [], pooling._fit_one
    model = replace(MODEL, baseline="cox", errors="t(4)")
    monkeypatch.setattr(pooling, "_fit_one", lambda *task: fitted.append(task[1][1].x.sum()) or fit_one(*task))
    options = OPTIONS | {"checkpoint": tmp_path / "run", "seed": None}
    first, longer = (model.fit(visits, some, **options) for some in (tables[:2], tables))
    np.testing.assert_allclose(fitted, [table.x.sum() for table in tables])
    for name in ("event.age", "baseline.increments"):
        np.testing.assert_array_equal(longer.draws.parameters[name][:4], first.draws.parameters[name])
    assert jm.read_batch(tmp_path / "run").cohort.nunique() == 3
    assert longer.predict(visits, tables[0], **WINDOW, draws=16).risk.notna().all()
    # The first table sets the design, so the other's stored fit is out of date too.
    again = first.refit(visits, [tables[2], tables[1]], **options)
    assert len(fitted) == 5 and "shift" in again.changes


def test_when_one_drift_needs_more_knots_all_get_them(monkeypatch):
    fit_one, knots = pooling._fit_one, []

    def with_a_finer_second(shared, tables, options, *rest):
        if len(knots) == 1:
            shared = shared.with_finest([place_knots(shared.read(tables, options), 40)])
        outcome = fit_one(shared, tables, options, *rest)
        knots.append(len(outcome[0].frozen.knots) - 1)
        return outcome

    monkeypatch.setattr(pooling, "_fit_one", with_a_finer_second)
    model = pbc_model("x + value(bili)", "log(bili) ~ year + (1 | id) + drift(transient = FALSE)")
    fit = model.fit(*imputed(2, 30), **OPTIONS | {"draws": 20})
    assert knots[0] < 40 and knots[1:] == [40, 40] and len(fit.frozen.knots) == 41


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: pd.concat([t, t[-1:].assign(id=99)]), "imputation 2: .* subject 99 in this one alone"),
        (lambda t: t[1:], "imputation 2: .*subject 1"),
        (lambda t: t.assign(death=t.death.mask(t.id == 2, 1)), "imputation 2: The outcome.* of subject 2 differ"),
        (lambda t: t.assign(years=t.years + (t.id == 7) / 1000), "follow-up .* of subject 7 differ"),
        (lambda t: t.assign(x=t.x.mask(t.id == 4)), "imputation 2: x is missing for subject 4"),
        (lambda t: t.assign(x=t.x / t.x.std()), 'for every subject.*trust="x"'),
        (lambda t: t.assign(sex=t.sex.mask(t.id == 5, "unknown")), "imputation 2: sex is 'unknown'"),
        (lambda t: t.assign(sex="f"), "imputation 2: .*constant"),
        (lambda t: t.assign(trt=t.trt.mask(t.id == 1, 1 - t.trt)), "another stratum"),
        (lambda t: t.drop(columns="x"), "imputation 2: Unknown column 'x'"),
        (lambda t: None, "imputation 2: There is no table"),
    ],
)
def test_tables_that_are_not_imputations_of_one_are_refused(change, message):
    visits, tables = imputed(2, 40)
    model = jm.JointModel(MODEL.markers, "Surv(years, death) ~ x + sex + strata(trt)", "year", baseline="cox")
    with pytest.raises(jm.InputError, match=message):
        model.check(visits, [tables[0], change(tables[1])])


def test_other_mistakes_are_refused_and_tables_that_do_not_differ_are_noted():
    visits, tables = imputed(2, 40)
    with pytest.raises(jm.InputError, match="Remove x from the visit table"):
        MODEL.check(visits.merge(tables[0][["id", "x"]]), tables)
    blank = visits.merge(tables[0][["id", "x"]]).eval("x = x.mask(id % 3 == 0)")
    assert MODEL.check(blank, tables)["x: subjects whose imputations differ"] == 13
    with pytest.raises(jm.InputError, match=r"x is missing .* a list of imputed subject tables"):
        MODEL.check(visits, tables[0].eval("x = x.mask(id == 3)"))
    sites = [table.assign(site=(table.id % 5).mask(table.id == 3, k * 9)) for k, table in enumerate(tables)]
    with pytest.raises(jm.InputError, match="imputation 2: The centre of subject 3 is not"):
        pbc_model("(1 | site)").check(visits, sites)
    with pytest.raises(jm.InputError, match="without a list"):
        MODEL.fit(visits, tables[:1])
    with pytest.raises(jm.InputError, match="set cores"):
        MODEL.fit(visits, tables[0], workers=2)
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="do not differ"):
        pbc_model().check(visits, tables)
