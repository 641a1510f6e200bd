"""method="laplace" against other software, NUTS and brute force; its failures; and its fit as any other."""

import io
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest

import jmstan as jm
from jmstan.cli import main
from jmstan.inference.laplace import hazards, layout, method
from jmstan.inference.laplace.rules import LEVELS, rule_for
from tests import brute_force
from tests.inference.test_marginal_density import set_up
from tests.inference.test_references import POSTERIORS, fit_reference
from tests.models import LINE, one, pbc_model, small_pbc
from tests.serve.servers import ask, serving

LAPLACE = {"method": "laplace", "seed": 1}


@pytest.fixture(scope="module")
def fit():
    return pbc_model(priors="asar").fit(*jm.datasets.pbc(), **LAPLACE)


def assert_close(fit, theirs, shift=0.25, ratio=0.15):
    """For the coefficients of the markers and hazards."""
    parts = (*fit.frozen.trajectories, *fit.frozen.hazards)
    theirs = theirs[theirs.index.isin([name for part in parts for name in part.coefficients])]
    ours = fit.summary().loc[theirs.index]
    assert len(theirs) >= 3
    np.testing.assert_allclose((ours["mean"] - theirs["mean"]) / theirs.sd, 0, atol=shift)
    assert ratio is None or (ours.sd / theirs.sd - 1).abs().max() < ratio, ours.sd / theirs.sd


# `python -m benchmarks.laplace accuracy` has the dearer ones too.
@pytest.mark.parametrize("name", [name for name in POSTERIORS if name not in ("perfusion", "graft_tt_slope")])
def test_agrees_with_reference(name):
    theirs = pd.DataFrame(POSTERIORS[name]["estimates"], index=["mean", "sd"]).T
    loose = {} if POSTERIORS[name]["tolerance"] == "tight" else {"shift": 0.5, "ratio": None}
    assert_close(fit_reference(name, method="laplace"), theirs, **loose)


def test_risks_and_effects_agree_with_nuts(fit, normal_fit, pbc):
    assert_close(fit, normal_fit.summary())
    ours, theirs = (each.predict(*pbc, landmark=3, horizon=5).risk for each in (fit, normal_fit))
    assert (ours - theirs).abs().mean() < 0.01
    ours, theirs = fit.effects(), normal_fit.effects()
    assert ((ours["mean"] - theirs["mean"]) / theirs.sd).abs().max() < 0.25
    assert (ours.sd / theirs.sd - 1).abs().max() < 0.2


@pytest.mark.parametrize(
    "model",
    [
        pbc_model(baseline="cox"),
        jm.JointModel(f"{LINE} + (1 | site)", "Surv(entry, years, death) ~ age + value(bili)", "year"),
    ],
    ids=["cox", "centres and late entry"],
)
def test_agrees_with_nuts(model):
    visits, subjects = small_pbc(150)
    subjects = subjects.assign(site=subjects.id % 10, entry=np.where(subjects.id % 8, 0, subjects.years.clip(0, 4) / 2))
    ours = model.fit(visits, subjects, **LAPLACE)
    theirs = model.fit(visits, subjects, seed=1, chains=2, cores=1, mend=False, require_convergence=False)
    assert_close(ours, theirs.summary())
    if model.baseline == "cox":
        totals = [each.draws.flat["baseline.increments"][:, :50].sum(axis=1) for each in (ours, theirs)]
        assert totals[0].mean() == pytest.approx(totals[1].mean(), abs=0.25 * totals[1].std())
        assert totals[0].std() == pytest.approx(totals[1].std(), rel=0.15)


@pytest.mark.parametrize("laws", [{}, {"effects": "t", "errors": "t"}])
def test_marginal_likelihood_agrees_with_a_grid(laws):
    marginal, top = set_up(pbc_model("value(bili) + slope(bili)", **laws), 8)
    marginal = marginal.with_nodes(30, marginal.layout.guide).at_level(5)
    top, position = marginal.settle(top.point, top), marginal.coordinates.at(top.point)
    p, (visits, subjects), total = {name: x.item() for name, x in position.parameters.items()}, small_pbc(8), 0
    for who in subjects.id:
        own, subject = one(visits, who), one(subjects, who)
        offset, end, y = brute_force.offset_of(p, subject), subject.years.item(), np.log(own.bili)
        level, slope, area = brute_force.grid(p, (y.iloc[0], 0.2), np.array([0.5, 0.1]))
        log_density = brute_force.log_markers_and_effects(p, own.year, y, level, slope)
        log_density -= brute_force.weibull_cumulative(p, level, slope, offset, end)
        shape, linked = p["baseline.shape"], p["event.value(bili)"] * (level + slope * end)
        log_hazard = p["baseline.log_rate"] + np.log(shape * end ** (shape - 1)) + offset + linked
        log_density += subject.death.item() * (log_hazard + p["event.slope(bili)"] * slope)
        total += np.log((area * np.exp(log_density)).sum())
    assert top.height - position.log_prior == pytest.approx(total, abs=0.01)


@pytest.mark.parametrize("options", [{"transient": "TRUE"}, {"range": "Inf"}])
def test_slope_of_a_drift_model(options):
    """Without an association everything is Gaussian, so the coarsest rule is exact."""
    term = ", ".join(["knots = 4", *(f"{name} = {value}" for name, value in options.items())])
    marginal, top = set_up(jm.JointModel(f"{LINE} + drift({term})", "Surv(years, death) ~ age", "year"))
    marginal = marginal.at_level(0)
    here = marginal.evaluate(top.point, top)
    steps = 1e-6 * np.diag(marginal.coordinates.units)
    differences = [marginal.evaluate(top.point + step, top).height - here.height for step in steps]
    np.testing.assert_allclose(np.divide(differences, 1e-6), steps @ here.slope / 1e-6, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("width", [1, 2, 3, 4, 7])
def test_every_rule_has_a_gaussians_moments(width):
    for rule in (rule_for(width, level, heavy) for level in range(LEVELS) for heavy in (False, True)):
        weights = np.exp(rule.log_weights - (rule.nodes**2 + np.log(2 * np.pi)).sum(axis=0) / 2)
        both = np.vstack([np.ones(len(rule)), rule.nodes])
        np.testing.assert_allclose(both * weights @ both.T, np.eye(width + 1), atol=1e-9)


@pytest.mark.parametrize("baseline", ["weibull", "cox"])
def test_the_size_of_blocks_changes_nothing(baseline, monkeypatch):
    whole = set_up(pbc_model(baseline=baseline, errors="t"))
    monkeypatch.setattr(layout, "BLOCK_CELLS", 2000)
    monkeypatch.setattr("jmstan.inference.laplace.marginal.KEPT_CELLS", 0)
    cut = set_up(pbc_model(baseline=baseline, errors="t"))
    assert len(cut[0].layout.blocks) > 2
    slopes = [marginal.evaluate(whole[1].point, whole[1]).slope for marginal, _ in (whole, cut)]
    np.testing.assert_allclose(*slopes, rtol=1e-5, atol=1e-5)


def test_a_posterior_far_from_gaussian_fails_and_names_nuts():
    """Simulated: the slopes do not vary, so their association has a funnel."""
    rng = np.random.default_rng(1)
    level = rng.normal(size=100)
    life = rng.exponential(6 * np.exp(-0.7 * level))
    visits = pd.DataFrame([(i, t) for i in range(100) for t in range(5) if t < life[i]], columns=["id", "year"])
    visits["y"] = level[visits.id] + rng.normal(0, 0.4, len(visits))
    subjects = pd.DataFrame({"id": range(100), "years": life.clip(0, 5), "event": (life < 5) * 1})
    model = jm.JointModel("y ~ year + (year | id)", "Surv(years, event) ~ value(y) + slope(y)", "year")
    with pytest.raises(jm.ConvergenceError, match=r'Gaussian.*method="nuts"') as caught:
        model.fit(visits, subjects, **LAPLACE)
    assert not caught.value.fit.converged
    assert "did not converge" in caught.value.fit.predict(visits, subjects[:5], landmark=0, horizon=1).flag[0]


def test_few_centres_fail():
    visits, subjects = small_pbc()
    with pytest.raises(jm.ConvergenceError, match=r'under 6 centres.*method="nuts"'):
        pbc_model("value(bili) + (1 | site)").fit(visits, subjects.assign(site=subjects.id % 3), **LAPLACE)


def test_what_it_does_not_know_is_refused(monkeypatch):
    @dataclass(frozen=True, eq=False)
    class Wider(jm.JointModel):
        cure_fraction: bool = False

    arguments = LINE, "Surv(years, death) ~ value(bili)", "year"
    method.adapt(Wider(*arguments))
    with pytest.raises(jm.InputError, match=r'cure fraction. Use method="nuts"'):
        method.adapt(Wider(*arguments, cure_fraction=True))
    # A term that the integrand gets wrong: here it leaves out the events.
    real = hazards.CauseTerm.of
    monkeypatch.setattr(hazards.CauseTerm, "of", lambda *a: replace(term := real(*a), is_event=term.is_event & False))
    with pytest.raises(jm.InputError, match=r'likelihood. Use method="nuts"'):
        pbc_model().fit(*small_pbc(), **LAPLACE)


def test_a_seed_fixes_the_draws_and_a_refit_keeps_the_method(fit, pbc):
    pd.testing.assert_frame_equal(fit.model.fit(*pbc, **LAPLACE).summary(), fit.summary())
    again = fit.refit(*pbc)
    assert again.approximate and again.changes["shift"].abs().max() < 0.1


def test_it_is_marked_wherever_it_is_shown(fit, normal_fit, pbc, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert "approximate" in repr(fit) and fit.summary().attrs["approximate"]
    assert "approximate" not in repr(normal_fit) and not normal_fit.approximate
    for table, name in zip(pbc, ("v.csv", "s.csv"), strict=True):
        table.to_csv(name, index=False)
    fit.model.to_toml("m.toml")
    for line in ("fit m.toml --visits v.csv --subjects s.csv --method laplace --seed 1 -o fit.nc", "summary fit.nc"):
        assert main(line.split()) == 0
        shown = capsys.readouterr()
        assert "approximate" in shown.err
        np.testing.assert_allclose(pd.read_csv(io.StringIO(shown.out), index_col=0), fit.summary())
    loaded = jm.load("fit.nc")
    loaded.report("report.html")
    assert "approximate" in (tmp_path / "report.html").read_text()
    with serving(loaded) as port:
        assert "approximate" in ask(port, "/")[1]


def test_it_cross_validates(pbc):
    scores = jm.cross_validate(pbc_model(), *pbc, landmark=2, horizon=5, folds=2, workers=1, **LAPLACE).summary()
    assert 0.75 < scores.estimate[scores.measure == "auc"].iloc[0] < 0.92


def test_a_large_cohorts_sigma_has_its_sd_when_the_errors_have_heavy_tails():
    """The scores' spread then overstates the curvature many times over, and is a poor first guess of it."""
    model = jm.JointModel("y ~ 1 + (1 | id)", "Surv(years, died) ~ value(y)", "t")
    truth = {"y.Intercept": 0, "y.sigma": 0.2, "y.df": 2.2, "sd(y.Intercept)": 1.5, "event.value(y)": 0.3}
    truth |= {"baseline.log_rate": -3, "baseline.shape": 1}
    visits, subjects = jm.simulate(
        replace(model, errors="t"), truth, subjects=3000, times=range(8), follow_up=8, seed=1
    )
    sigma = model.fit(visits, subjects, method="laplace", seed=1).summary().loc["y.sigma"]
    assert sigma.sd == pytest.approx(sigma["mean"] / np.sqrt(2 * (len(visits) - len(subjects))), rel=0.1)
