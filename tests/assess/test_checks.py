"""Effects, outlier scores, residuals, predictive checks and LOO."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter
from scipy import special, stats

import jmstan as jm
from jmstan.assess.checks.loo import leave_one_out, prognosis, subject_densities
from jmstan.model.likelihood import Likelihood
from jmstan.predict.proposal import propose
from jmstan.support.arrays import select_draws
from tests import brute_force
from tests.models import QUICK, one, pbc_model, small_pbc, with_parameters
from tests.predict.test_simulation import TRUTH, WEIBULL, model


def subject_on_the_grid(p, pbc, subject, points=401):
    """Levels, slopes and the log of each cell's joint probability with the subject's data."""
    visits, row = one(pbc[0], subject), one(pbc[1], subject)
    level, slope, area = brute_force.grid(p, (0.5, 0.2), np.array((1, 0.2)), points)
    offset, time, shape = brute_force.offset_of(p, row), row.years.item(), p["baseline.shape"]
    links = p["event.value(bili)"] * (level + slope * time) + p["event.slope(bili)"] * slope
    event = p["baseline.log_rate"] + np.log(shape) + (shape - 1) * np.log(time) + offset + links
    markers = brute_force.log_markers_and_effects(p, visits.year, np.log(visits.bili), level, slope)
    return (
        level,
        slope,
        markers
        + row.death.item() * event
        - brute_force.weibull_cumulative(p, level, slope, offset, time)
        + np.log(area),
    )


@pytest.mark.parametrize("subject", [3, 82])
def test_effects_scores_and_densities_match_the_grid(robust_fit, pbc, subject):
    p, visits = brute_force.draw_of(robust_fit), one(pbc[0], subject)
    level, slope, log_mass = subject_on_the_grid(p, pbc, subject)
    weight = special.softmax(log_mass)
    effects = one(robust_fit.effects(), subject).set_index("effect")
    for name, values in [("bili.Intercept", level), ("bili.year", slope)]:
        assert effects["mean"][name] == pytest.approx((weight * values).sum() - p[name], abs=0.25 * effects.sd[name])
    squares = [(weight * (np.log(v.bili) - level - slope * v.year) ** 2).sum() for v in visits.itertuples()]
    scores = (p["bili.df"] + np.array(squares) / p["bili.sigma"] ** 2) / (p["bili.df"] - 1)
    np.testing.assert_allclose(one(robust_fit.visit_outliers(), subject).score, scores, rtol=0.2)

    cohort, means = robust_fit.training(), {name: np.array([x]) for name, x in p.items()}
    likelihood = Likelihood.of_outcomes(robust_fit.frozen, cohort.take(cohort.ids.get_indexer([subject])), 8, means)
    densities = subject_densities(likelihood, propose(likelihood, means), select_draws(means, [0] * 500), 1)[0]
    assert special.logsumexp(densities) - np.log(500) == pytest.approx(special.logsumexp(log_mass), abs=0.02)


def test_an_outlying_subject_gets_the_highest_score():
    visits, subjects = small_pbc()
    visits.loc[visits.id == 2, "bili"] *= 1e4
    scores = pbc_model(effects="t(4)").fit(visits, subjects, **QUICK).subject_outliers().set_index("id")
    assert scores.score.idxmax() == 2
    np.testing.assert_allclose(scores.score, (4 + scores.distance**2) / 4)


def test_marginal_residuals_are_whitened_by_their_cholesky_factor(normal_fit, pbc):
    p, visits = brute_force.draw_of(normal_fit), one(pbc[0], 2)
    design = np.column_stack([np.ones(len(visits)), visits.year])
    sd, rho = np.array([p["sd(bili.Intercept)"], p["sd(bili.year)"]]), p["cor(bili.Intercept, bili.year)"]
    covariance = design @ (np.outer(sd, sd) * [[1, rho], [rho, 1]]) @ design.T + p["bili.sigma"] ** 2 * np.eye(
        len(visits)
    )
    residual = np.log(visits.bili) - design @ [p["bili.Intercept"], p["bili.year"]]
    ours = one(normal_fit.residuals("marginal"), 2)
    np.testing.assert_allclose(ours.residual, residual)
    np.testing.assert_allclose(ours.standardised, np.linalg.solve(np.linalg.cholesky(covariance), residual))


def test_checks_pass_the_true_model_and_fail_a_wrong_one(normal_fit):
    tables = jm.simulate(
        model(), TRUTH | WEIBULL, subjects=600, times=np.arange(9), follow_up=np.linspace(2, 12, 600), seed=1
    )
    fit = model().fit(*tables, seed=1, draws=400)

    def inside(table):
        return table.observed.between(table.lower, table.upper).mean()

    survival = fit.check_survival()
    assert inside(survival) > 0.85 and inside(fit.check_markers()) > 0.85
    assert inside(normal_fit.check_markers()) < 0.75
    theirs = KaplanMeierFitter().fit(tables[1].years, tables[1].death).predict(survival.time)
    np.testing.assert_allclose(survival.observed, theirs)
    assert abs(fit.residuals("martingale").residual.sum()) < 3
    snell = fit.residuals("cox-snell")
    assert (
        stats.kstest(
            snell.residual + (1 - snell.event) * np.random.default_rng(1).exponential(size=600), "expon"
        ).pvalue
        > 1e-3
    )
    assert fit.residuals("subject").standardised.std() == pytest.approx(0.85, abs=0.1)


def test_baseline_hazard_is_the_weibull_formula(normal_fit):
    times, draws = np.linspace(0.1, 20, 150), normal_fit.draws.flat
    cumulative = np.exp(draws["baseline.log_rate"]) * times[:, None] ** draws["baseline.shape"]
    table = normal_fit.baseline_hazard(times, typical=False)
    np.testing.assert_allclose(table.cumulative, cumulative.mean(axis=1), rtol=1e-5)
    np.testing.assert_allclose(
        table.hazard_upper, np.quantile(cumulative * draws["baseline.shape"] / times[:, None], 0.975, axis=1)
    )


@pytest.mark.parametrize("baseline", ["cox", jm.Piecewise([2, 6]), "weibull"])
def test_a_baseline_has_no_value_where_only_its_prior_could_give_one(baseline):
    table = pd.DataFrame({"site": np.resize(["late", "short"], 600)})
    table = table.assign(entry=3.0 * (table.site == "late"), end=np.where(table.site == "late", 9, 5))
    flat = {name: x for name, x in TRUTH.items() if "event" not in name} | {
        "baseline.log_rate": -2,
        "baseline.shape": 1,
    }
    options = {"subjects": table, "times": np.arange(9), "follow_up": "end", "seed": 1, "truncate": False}
    tables = jm.simulate(model("Surv(entry, years, death) ~ 1"), flat, **options)
    fit = model("Surv(entry, years, death) ~ strata(site)", baseline=baseline).fit(*tables, **QUICK)
    ours = fit.baseline_hazard([1, 4, 7]).set_index(["stratum", "time"])
    nobody = [("late", 1), ("short", 7)]
    assert list(ours.index[ours.flag == "nobody was at risk"]) == nobody
    assert list(ours.index[ours.hazard.isna()]) == ([] if baseline == "weibull" else nobody)
    np.testing.assert_allclose(ours.hazard.drop(nobody), np.exp(-2), rtol=0.5)
    assert ours.cumulative["short", 4] == pytest.approx(4 * np.exp(-2), rel=0.3)
    assert ours.cumulative["late", 7] == pytest.approx((7 if baseline == "weibull" else 4) * np.exp(-2), rel=0.4)
    assert np.isnan(ours.cumulative["short", 7]) == (baseline != "weibull")


def test_loo_agrees_with_refitting_without_the_subject():
    visits, subjects = small_pbc()
    priors = dict.fromkeys(("event.value(bili)", "event.slope(bili)"), "student_t(3, 0, 3)")
    joint = pbc_model("value(bili) + slope(bili)", priors=priors)
    pointwise = joint.fit(visits, subjects, seed=1).loo().pointwise
    chosen = pointwise[pointwise.pareto_k < 0.5].nlargest(1, "p_loo").iloc[0]
    without = joint.fit(visits[visits.id != chosen.id], subjects[subjects.id != chosen.id], seed=1)
    cohort = joint.fit(visits, subjects, **QUICK).training()
    means = {name: x.mean(keepdims=True) for name, x in without.draws.flat.items()}
    likelihood = Likelihood.of_outcomes(without.frozen, cohort.take(cohort.ids.get_indexer([chosen.id])), 8, means)
    rng = np.random.default_rng(1)
    densities = subject_densities(likelihood, propose(likelihood, means), without.draws.flat, rng)[0]
    assert chosen.p_loo > 0.3
    assert chosen.elpd == pytest.approx(special.logsumexp(densities) - np.log(densities.size), abs=0.2)


def test_loo_with_few_draws_for_ordinary_subjects_equals_loo_with_all(robust_fit, monkeypatch):
    quick = robust_fit.loo()
    monkeypatch.setattr("jmstan.assess.checks.loo.SMALL_P_LOO", -np.inf)
    full = leave_one_out(replace(robust_fit))  # a fit keeps its result
    assert 0.3 < (quick.pointwise.elpd != full.pointwise.elpd).mean() < 1
    assert (quick.pointwise.elpd - full.pointwise.elpd).abs().max() < 0.1
    assert quick.elpd == pytest.approx(full.elpd, abs=1)


def test_the_subjects_monte_carlo_errors_in_loo_do_not_add_up(normal_fit):
    other = replace(normal_fit, options=replace(normal_fit.options, seed=2))
    errors = normal_fit.loo().pointwise.elpd - other.loo().pointwise.elpd
    assert 0 < abs(errors.sum()) < 4 * np.sqrt(len(errors)) * errors.std()


def test_compare_prefers_heavy_tails_on_pbc_and_refuses_other_data(normal_fit, robust_fit, pbc):
    table = jm.compare({"normal": normal_fit, "robust": robust_fit}, by="elpd")
    assert list(table.index) == ["robust", "normal"]
    np.testing.assert_allclose(table.markers + table.outcome, table.elpd)
    paired = normal_fit.loo().pointwise.outcome - robust_fit.loo().pointwise.outcome
    assert table.outcome_diff.min() == pytest.approx(-abs(paired.sum()))
    assert table.outcome_diff_se.max() == pytest.approx(paired.sem() * len(paired))
    assert table.elpd_diff["normal"] < -3 * table.diff_se["normal"]
    assert table.p_loo["normal"] == pytest.approx(len(normal_fit.names), abs=6)
    with pytest.raises(jm.InputError, match="same data"):
        jm.compare({"log": normal_fit, "root": pbc_model(markers="sqrt(bili) ~ year + (1 | id)").fit(*pbc, **QUICK)})


@pytest.mark.parametrize("subject", [3, 7])
def test_the_parts_of_loo_match_the_grid(robust_fit, pbc, subject):
    visits, joint, markers = one(pbc[0], subject), [], []
    for draw in np.arange(100) * robust_fit.draws.size // 100:
        p = brute_force.draw_of(robust_fit, draw)
        joint.append(special.logsumexp(subject_on_the_grid(p, pbc, subject, 81)[2]))
        level, slope, area = brute_force.grid(p, (0.5, 0.2), np.array((1, 0.2)), 81)
        density = brute_force.log_markers_and_effects(p, visits.year, np.log(visits.bili), level, slope)
        markers.append(special.logsumexp(density, b=area))
    # These weights turn the posterior into that without the subject.
    left_out = special.softmax(-np.array(joint))
    whole, part = special.logsumexp(joint, b=left_out), special.logsumexp(markers, b=left_out)
    ours = one(robust_fit.loo().pointwise, subject)
    assert ours.markers.item() == pytest.approx(part, abs=0.1)
    assert ours.outcome.item() == pytest.approx(whole - part, abs=0.06)


def test_the_prognosis_matches_the_grid(normal_fit, pbc):
    p, subjects = brute_force.draw_of(normal_fit), pbc[1]
    fixed = with_parameters(normal_fit, {"event.age": np.full(32, p["event.age"]) + 1e-9 * np.arange(32)})
    ours = prognosis(replace(fixed, draws=replace(fixed.draws, effects=normal_fit.draws.effects)))
    edges = [0, *subjects.years[subjects.death == 1].quantile([0.25, 0.5, 0.75]), np.inf]
    for subject in (2, 4, 10):
        visits, row, expected = one(pbc[0], subject), one(subjects, subject), 0
        offset, exit_time, shape = brute_force.offset_of(p, row), row.years.item(), p["baseline.shape"]
        for start, stop in itertools.takewhile(lambda span, end=exit_time: span[0] < end, itertools.pairwise(edges)):
            known = visits[visits.year <= start]
            level, slope, weight = brute_force.conditional(p, known.year, np.log(known.bili), offset, start, points=121)
            chance = 1 - brute_force.risks(p, level, slope, offset, start, min(stop, exit_time) - start)
            if row.death.item() and exit_time <= stop:
                steady = p["baseline.log_rate"] + offset + p["event.value(bili)"] * (level + slope * exit_time)
                chance *= np.exp(steady) * shape * exit_time ** (shape - 1)
            expected += np.log((weight * chance).sum())
        assert ours[subject] == pytest.approx(expected, abs=0.15)


def test_compare_ranks_by_the_outcome_however_much_the_markers_gain():
    truth = TRUTH | WEIBULL
    tables = jm.simulate(model(), truth, subjects=200, times=np.arange(0, 8, 0.25), follow_up=8, seed=1)
    fits = {
        "better markers": model("Surv(years, death) ~ 1").fit(*tables, **QUICK),
        "better outcome": jm.JointModel("log(bili) ~ year + (1 | id)", "Surv(years, death) ~ value(bili)", "year").fit(
            *tables, **QUICK
        ),
    }
    table = jm.compare(fits)
    assert table.index[0] == table.outcome.idxmax() == "better outcome"
    assert table.markers.idxmax() == table.elpd.idxmax() == "better markers"
    with pytest.raises(jm.InputError, match="outcome"):
        jm.compare(fits, by="event")


def test_compare_finds_the_right_baseline():
    steps = jm.Piecewise([2, 4])
    rates = {f"baseline.log_rate[{k + 1}]": x for k, x in enumerate([-5.5, -2.5, -5.5])}
    tables = jm.simulate(model(baseline=steps), TRUTH | rates, subjects=300, times=np.arange(6), follow_up=8, seed=1)
    fits = {
        name: model(baseline=b).fit(*tables, **QUICK)
        for name, b in [("weibull", "weibull"), ("true", steps), ("cox", "cox")]
    }
    assert list(jm.compare(fits).index) == ["true", "cox", "weibull"]


def test_a_loaded_fit_gets_its_effects_back_from_its_data(normal_fit, pbc, tmp_path):
    normal_fit.save(tmp_path / "fit.nc")
    loaded = jm.load(tmp_path / "fit.nc")
    with pytest.raises(jm.InputError, match="patient_data=True"):
        loaded.effects()
    with pytest.raises(jm.InputError, match="not the data"):
        loaded.with_data(*small_pbc())
    before, after = normal_fit.effects(), loaded.with_data(*pbc).effects()
    pd.testing.assert_series_equal(before.id, after.id)
    assert ((after["mean"] - before["mean"]) / before.sd).abs().max() < 0.5
