"""Recalibration against a closed form, against the truth of simulated centres, and on PBC."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import jmstan as jm
from jmstan.assess.validation.recalibration import PRIORS
from tests.leaving import MODEL, TRUTH, whole_cohort
from tests.models import LINE, QUICK, pbc_model, small_pbc, with_parameters
from tests.options import CAUSES

WINDOW = {"landmark": 2, "horizon": 4, "draws": 16}
LEVEL, STRENGTH = "recalibration.level", "recalibration.strength"


@pytest.fixture(scope="module")
def fit():
    return MODEL.fit(*whole_cohort(300, 0), **QUICK)


def test_without_an_association_the_level_is_that_of_a_poisson_count(fit):
    """Also for so few events that it is skewed, and for each draw of the fit's own level."""
    visits, subjects = whole_cohort(15, 1)
    rates = TRUTH["baseline.log_rate"] + 0.1 * stats.norm.ppf((np.arange(1000) + 0.5) / 1000)
    known = with_parameters(fit, TRUTH | {"event.value(y)": 0.0, "baseline.log_rate": rates})
    ours = jm.Fit.recalibrate(known, visits, subjects).draws.flat
    expected = (np.exp(TRUTH["baseline.log_rate"] + 0.7 * subjects.frail) * subjects.years**1.1).sum()
    grid = np.linspace(-6, 6, 2001)
    density = stats.poisson.pmf(subjects.death.sum(), expected * np.exp(grid)) * stats.norm.pdf(grid, *PRIORS["level"])
    shares, levels = integrate.cumulative_trapezoid(density, initial=0), [0.025, 0.5, 0.975]
    theirs = TRUTH["baseline.log_rate"] + np.interp(levels, shares / shares[-1], grid)
    np.testing.assert_allclose(np.quantile(ours["baseline.log_rate"], levels), theirs, atol=0.02)
    np.testing.assert_allclose(ours["baseline.log_rate"], rates + ours[LEVEL])


def test_a_simulated_centre_s_level_and_strength_are_recovered(fit):
    there = TRUTH | {"baseline.log_rate": -2.4, "event.frail": 0.35, "event.value(y)": 0.4}
    known = with_parameters(fit, TRUTH | {"y.sigma": np.full(200, 0.3)})
    ours = jm.Fit.recalibrate(known, *whole_cohort(1000, 1, there), strength=True, trust="y")
    table = ours.summary()
    for name, value in {STRENGTH: 0.5, "baseline.log_rate": -2.4, "event.value(y)": 0.4}.items():
        assert table["mean"][name] == pytest.approx(value, abs=3 * table.sd[name]) and table.sd[name] < 0.1
    assert table["mean"]["baseline.shape"] == pytest.approx(1.1)


def test_a_large_centre_replaces_the_fit_s_uncertainty_about_the_level(fit):
    rates = TRUTH["baseline.log_rate"] + 0.1 * np.random.default_rng(1).normal(size=200)
    visits, subjects = whole_cohort(1500, 2)
    known = with_parameters(fit, TRUTH | {"baseline.log_rate": rates})
    ours = jm.Fit.recalibrate(known, visits, subjects, trust="y").summary().loc["baseline.log_rate"]
    # A Poisson count gives the least SD; the unknown effects add a little.
    assert 0.9 < ours.sd * np.sqrt(subjects.death.sum()) < 1.25
    assert ours["mean"] == pytest.approx(TRUTH["baseline.log_rate"], abs=3 * ours.sd)


@pytest.mark.parametrize("baseline", [jm.Cox(), jm.Piecewise(), jm.Spline()], ids=lambda baseline: baseline.kind)
def test_every_baseline_moves_by_the_level_which_follows_the_number_of_events(baseline, pbc):
    fit = pbc_model(markers="log(bili) ~ year + (1 | id)", baseline=baseline).fit(*small_pbc(120), **QUICK)
    assert fit.recalibrate(*small_pbc(120)).summary()["mean"][LEVEL] == pytest.approx(0, abs=0.1)
    visits, subjects = (table[table.id > 120] for table in pbc)
    fewer = subjects.eval("death = death * (id % 3 == 0)")
    whole, ours = (fit.recalibrate(visits, table) for table in (subjects, fewer))
    level, hazard = ours.draws.flat[LEVEL], fit.frozen.hazards[0]
    change = level.mean() - whole.draws.flat[LEVEL].mean()
    assert change == pytest.approx(np.log(fewer.death.sum() / subjects.death.sum()), abs=0.1)
    basis, stratum = hazard.baseline.basis(np.array([0.5, 3, 9])), np.zeros(3, int)
    before, after = (hazard.log_baseline(basis, stratum, each.draws.flat) for each in (fit, ours))
    np.testing.assert_allclose(after - before, np.tile(level, (3, 1)), atol=1e-9)
    assert (ours.predict(*small_pbc(5), **WINDOW).risk < whole.predict(*small_pbc(5), **WINDOW).risk).all()


def test_each_cause_has_its_own_level_and_the_fit_saves_and_says_so(pbc, tmp_path):
    visits, subjects = small_pbc(200)
    fit = jm.JointModel(LINE, CAUSES, "year").fit(visits, subjects, **QUICK)
    fewer = subjects.assign(
        status=subjects.status.mask((subjects.status == "death") & (subjects.id % 2 == 0), "censored")
    )
    ours = fit.recalibrate(visits, fewer)
    means = ours.summary()["mean"]
    assert means["recalibration.death.level"] == pytest.approx(np.log(0.5), abs=0.25)
    assert means["recalibration.transplant.level"] == pytest.approx(0, abs=0.25)
    ours.save(tmp_path / "fit.nc")
    loaded = jm.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(*(each.predict(*small_pbc(5), **WINDOW) for each in (loaded, ours)))
    assert "recalibrated in level to 200 new subjects" in repr(loaded) and "recalibrated" not in repr(fit)
    with pytest.raises(jm.InputError, match="recalibrated already"):
        loaded.recalibrate(visits, fewer)


def test_data_that_cannot_recalibrate_are_refused(fit):
    visits, subjects = whole_cohort(40, 1)
    with pytest.raises(jm.InputError, match="no event"):
        fit.recalibrate(visits, subjects.assign(death=0))
    with pytest.raises(jm.InputError, match="units probably differ"):
        fit.recalibrate(visits.eval("t = t * 365"), subjects.eval("years = years * 365"))
    with pytest.raises(jm.InputError, match="y holds 400, far outside"):
        fit.recalibrate(visits.assign(y=visits.y.mask(visits.id == 3, 400)), subjects)
