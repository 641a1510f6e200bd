"""Checks, mending, seeds, checkpoints and odd designs."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import jmstan as jm
from jmstan.inference.diagnostics import check_draws, mixing_table
from jmstan.inference.nuts import checkpoint, sampling, tuning
from jmstan.inference.nuts.whitening import Whitening
from tests.models import LINE, QUICK, pbc_model, small_pbc
from tests.options import MODELS, tables_for


def test_summary_has_the_documented_rows_and_columns(robust_fit):
    summary = robust_fit.summary()
    assert list(summary.columns) == ["mean", "sd", "q2.5", "q50", "q97.5", "ess_bulk", "ess_tail", "r_hat"]
    assert set(summary.index) == {
        *("bili.Intercept", "bili.year", "bili.sigma", "bili.df", "effects.df", "baseline.log_rate", "baseline.shape"),
        *("sd(bili.Intercept)", "sd(bili.year)", "cor(bili.Intercept, bili.year)"),
        *("event.trt", "event.age", "event.value(bili)", "event.slope(bili)"),
    }
    assert robust_fit.idata.posterior["event.age"].sizes == {"chain": 4, "draw": len(robust_fit.draws)}
    assert not robust_fit.idata.sample_stats["diverging"].any()
    assert robust_fit.hazard_ratios().loc["event.age", "ratio"] == pytest.approx(
        np.exp(summary.loc["event.age", "q50"])
    )


def test_one_seed_fixes_everything_whatever_the_cores():
    model, tables = pbc_model(baseline="cox"), small_pbc()
    first = model.fit(*tables, **QUICK | {"seed": None}, cores=1)
    again = model.fit(*tables, **QUICK | {"seed": first.settings["seed"]}, cores=2)
    np.testing.assert_equal(first.draws.flat, again.draws.flat)
    assert not model.fit(*tables, **QUICK | {"seed": first.settings["seed"] + 1}).summary().equals(first.summary())


def test_a_failed_fit_raises_and_carries_the_fit():
    with pytest.raises(jm.ConvergenceError, match=r"bulk ESS of .* \(needs 400\).*80 draws per chain") as caught:
        pbc_model().fit(*small_pbc(), seed=1, draws=10, chains=2)
    assert not caught.value.fit.converged
    assert "NOT CONVERGED" in repr(caught.value.fit)


def test_too_few_draws_and_nodes_are_mended(pbc):
    fit = pbc_model().fit(*pbc, seed=1, draws=100, nodes=2)
    assert fit.diagnostics.nodes > 2
    assert fit.diagnostics.quadrature_error < 0.05
    assert "nodes" in fit.diagnostics.mends[0] and "draws per chain" in fit.diagnostics.mends[-1]
    assert "quadrature error" in str(pbc_model().fit(*pbc, **QUICK, nodes=2).diagnostics.problems)


def test_divergences_are_mended_by_a_smaller_step():
    model, tables, options = pbc_model("slope(bili)"), small_pbc(40), {"seed": 1, "target_accept": 0.5, "draws": 500}
    assert model.fit(*tables, **options, mend=False, require_convergence=False).diagnostics.divergences > 0
    mended = model.fit(*tables, **options).diagnostics
    assert mended.divergences == 0 and any("a smaller step" in mend for mend in mended.mends)


def test_slow_mixing_lengthens_the_trajectories_and_keeps_the_posterior(normal_fit, pbc, monkeypatch):
    monkeypatch.setattr(sampling, "GOOD_MIXING", np.inf)
    fit = normal_fit.model.fit(*pbc, seed=2)
    steps, summary, expected = fit.draws.statistics["n_steps"], fit.summary(), normal_fit.summary()
    assert (steps[:, :250].max(), steps[:, 250:].max()) == (7, 15)
    assert ((summary["mean"] - expected["mean"]) / expected.sd).abs().max() < 0.1
    assert (summary.sd / expected.sd - 1).abs().max() < 0.1


def test_a_costly_fit_stops_once_it_passes_with_a_margin(normal_fit, pbc, monkeypatch, tmp_path):
    monkeypatch.setattr(sampling, "COSTLY", 0)
    model, options = normal_fit.model, {"seed": 3, "checkpoint": tmp_path / "run.npz"}
    fit = model.fit(*pbc, **options, cores=1)
    summary, expected, count = fit.summary(), normal_fit.summary(), len(fit.draws)
    assert count == fit.settings["draws"] < len(normal_fit.draws) and not fit.diagnostics.mends
    assert summary.r_hat.max() <= 1.008 and summary[["ess_bulk", "ess_tail"]].min(axis=None) >= 600
    assert ((summary["mean"] - expected["mean"]) / expected.sd).abs().max() < 0.15
    assert (summary.sd / expected.sd - 1).abs().max() < 0.1
    assert len(model.fit(*pbc, **options).draws) == count
    # Draws that are asked for are made, and begin with the same ones on any number of cores.
    longer = model.fit(*pbc, seed=3, draws=count + 130, cores=2).draws
    assert len(longer) == count + 130
    np.testing.assert_array_equal(longer.parameters["event.age"][:, :count], fit.draws.parameters["event.age"])


def test_very_many_parameters_get_enough_steps_to_cross_their_posterior():
    for size, depth in [(11, 3), (40, 3), (137, 4)]:
        whitening = Whitening.plain(np.zeros(size), np.eye(size), 300, 2)
        capped = tuning.Tuning(whitening, np.zeros((4, size + 600)), 0.15, 4, 4, {}).shortened(1.5, True, 10)
        assert capped.max_depth == depth and (2**depth - 1) * capped.step_size * capped.speed_up > 3.5


def test_a_change_of_pace_leaves_the_chains_where_they_are():
    rng = np.random.default_rng(1)
    whitening = replace(
        Whitening.plain(np.ones(3), rng.normal(size=(3, 3)), 5, 2), mean_slopes=rng.normal(size=(5, 2, 3))
    )
    before = tuning.Tuning(whitening, rng.normal(size=(4, 13)), 0.1, 3, 4, {})
    hasty = before.shortened(1.1, True, 10)
    for after in (hasty, hasty.lengthened(), hasty.lengthened(step=0.7)):
        assert after.speed_up > 1
        for name in ("scale", "mean_slopes"):
            moved, still = (getattr(each.whitening, name) @ each.positions[:, :3].T for each in (after, before))
            np.testing.assert_allclose(moved, still)


def test_a_large_cohort_gets_fewer_draws_unless_asked(monkeypatch):
    monkeypatch.setattr("jmstan.inference.options.MANY_SUBJECTS", 59)
    options = QUICK | {"draws": None}
    fit = pbc_model().fit(*small_pbc(60), **options)
    assert len(fit.draws) == fit.settings["draws"] == 500
    assert len(pbc_model().fit(*small_pbc(59), **options).draws) == 1000
    assert len(pbc_model().fit(*small_pbc(60), **QUICK).draws) == QUICK["draws"]


@pytest.mark.parametrize(
    ("spoiled", "message"),
    [
        ("nothing", ""),
        ("apart", "R-hat of x"),
        ("stuck", "R-hat of x"),
        ("energy", "E-BFMI"),
        ("diverging", "diverged"),
    ],
)
def test_each_check_fails_on_its_own_fault(spoiled, message):
    x, lp, energy = np.random.default_rng(1).standard_normal((3, 4, 500))
    x = x * (spoiled != "stuck") + (spoiled == "apart") * np.arange(4)[:, None]
    statistics = {
        "lp": lp,
        "energy": energy.cumsum(axis=1) if spoiled == "energy" else energy,
        "diverging": (x > 3) & (spoiled == "diverging"),
    }
    problems = "; ".join(check_draws(mixing_table({"x": x}), statistics, 0.0, 4).problems)
    assert message in problems and bool(problems) == bool(message)


def test_progress_goes_to_standard_error(capsys):
    pbc_model().fit(*small_pbc(), **QUICK, progress=True)
    shown = capsys.readouterr()
    assert "warm-up" in shown.err and "sampling" in shown.err and not shown.out


@pytest.mark.parametrize("baseline", ["weibull", "piecewise", "spline", "cox"])
@pytest.mark.parametrize("layout", ["everybody fails", "heavily tied"])
def test_odd_outcomes_converge(layout, baseline):
    visits, subjects = small_pbc(80)
    odd = (
        subjects.assign(death=1)
        if layout == "everybody fails"
        else subjects.assign(years=np.ceil(subjects.years / 5) * 5)
    )
    assert (
        jm.JointModel(LINE, "Surv(years, death) ~ value(bili)", "year", baseline=baseline)
        .fit(visits, odd, seed=1, draws=400, trust="years")
        .converged
    )


WHOLE_JOURNEY = [name for number, name in enumerate(MODELS) if number >= 36 or number % 4 == 0]


@pytest.mark.filterwarnings("ignore:.*has no events")
@pytest.mark.parametrize("name", WHOLE_JOURNEY)
def test_every_option_fits_predicts_checks_saves_and_simulates(name, tmp_path):
    model = MODELS[name]
    visits, subjects = tables_for(model, 40)
    fit = model.fit(visits, subjects, **QUICK | {"draws": 20, "warmup": 30})
    some = visits[visits.id <= 4], subjects[subjects.id <= 4]
    risks = fit.predict(*some, landmark=9, horizon=[1, 3], draws=16)
    assert (
        risks.risk.between(0, 1) ^ risks.flag.str.contains("a Cox baseline has no hazard")
    ).all() and risks.risk.any()
    assert fit.forecast(*some, landmark=9, times=[9, 10], draws=16).drop(columns="flag").notna().all(axis=None)
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(
        jm.load(tmp_path / "fit.nc").predict(*some, landmark=9, horizon=[1, 3], draws=16), risks, check_exact=True
    )
    assert np.isfinite(fit.loo().elpd)
    assert fit.check_survival().replicated.between(0, 1).all()
    assert fit.check_markers().replicated.notna().all()
    assert fit.residuals("marginal").standardised.abs().median() < 3
    assert abs(fit.residuals("martingale").residual.mean()) < 0.2
    assert (fit.baseline_hazard([1, 5]).cumulative >= 0).all()
    simulated = jm.simulate(
        fit, subjects=subjects.drop(columns=["years", "death", "status"]), times=visits, follow_up=15, seed=1
    )
    assert not fit.was_fitted_to(*simulated) and fit.was_fitted_to(visits, subjects)


def test_a_killed_fit_resumes_to_the_same_draws_and_extends(tmp_path, monkeypatch):
    model, tables, path = pbc_model(errors="t"), small_pbc(), tmp_path / "run.npz"
    options, write = QUICK | {"draws": 750}, checkpoint.Checkpoint.write

    def write_then_die(self, seed, rng, progress, is_last):
        write(self, seed, rng, progress, True)
        if len(progress.draws) == 250:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint.Checkpoint, "write", write_then_die)
        model.fit(*tables, **options, checkpoint=path)
    whole = model.fit(*tables, **options | {"draws": 1000}).draws
    resumed = model.fit(*tables, **options | {"seed": None}, checkpoint=path).draws
    np.testing.assert_equal(resumed.parameters, {name: x[:, :750] for name, x in whole.parameters.items()})
    np.testing.assert_equal(
        model.fit(*tables, **options | {"draws": 1000}, checkpoint=path).draws.effects, whole.effects
    )
    with pytest.raises(jm.InputError, match="another model"):
        replace(model, errors="normal").fit(*tables, **options, checkpoint=path)


def test_a_refit_has_the_cold_posterior_and_says_what_moved(normal_fit, pbc, tmp_path):
    visits, subjects = pbc
    drifted = visits.assign(bili=visits.bili * np.exp(0.15 * visits.year))
    warm, cold = normal_fit.refit(drifted, subjects), normal_fit.model.fit(drifted, subjects, seed=2).summary()
    assert ((warm.summary()["mean"] - cold["mean"]) / cold.sd).abs().max() < 0.1
    assert (warm.summary().sd / cold.sd - 1).abs().max() < 0.1
    assert warm.changes.moved["bili.year"] and not warm.changes.moved["bili.sigma"]
    warm.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(jm.load(tmp_path / "fit.nc").changes, warm.changes)
