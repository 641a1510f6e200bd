"""Delayed entry, against sums over a fine grid of the effects with the hazard in closed form."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jmstan as jm
from jmstan.data.reading import read_cohort
from jmstan.inference.entry_sample import EntrySample
from jmstan.model.entry import Entrants, draw_entrants
from jmstan.model.frozen import freeze
from jmstan.model.scores import effects_at
from jmstan.output import saving
from tests.models import QUICK, with_parameters

MODEL = jm.JointModel("y ~ t + (t | id)", "Surv(entry, years, died) ~ x + value(y)", "t")
TRUTH = {"y.Intercept": 0.5, "y.t": 0.15, "y.sigma": 0.4, "sd(y.Intercept)": 1.0, "sd(y.t)": 0.2}
TRUTH |= {"cor(y.Intercept, y.t)": 0.3, "event.x": 0.5, "event.value(y)": 1.2}
TRUTH |= {"baseline.log_rate": -4.0, "baseline.shape": 1.0}
AT_TRUTH = {name: np.array([value]) for name, value in TRUTH.items()}
ORIGIN = 1.0
SCORES = np.array(np.meshgrid(*[np.sinh(np.linspace(-5, 5, 300))] * 2)).reshape(2, -1)
B = np.linalg.cholesky([[1, 0.06], [0.06, 0.04]]) @ SCORES


def simulated(size, seed, truth=TRUTH):
    rng = np.random.default_rng(seed)
    entry = np.maximum(rng.uniform(0.5, 7, size), ORIGIN)
    subjects = pd.DataFrame({"id": range(size), "entry": entry, "x": rng.integers(2, size=size)})
    visits = subjects.merge(pd.DataFrame({"t": np.arange(4.0)}), how="cross").eval("t = t + entry")[["id", "t"]]
    return jm.simulate(MODEL, truth, subjects=subjects, times=visits, follow_up=entry + 5, seed=seed)


def mass(df=None):
    law = stats.multivariate_t(np.zeros(2), df=df) if df else stats.multivariate_normal(np.zeros(2))
    return special.softmax(law.logpdf(SCORES.T) + np.log1p(SCORES**2).sum(axis=0) / 2)


def survival(x, start, stop):
    level, slope = -4 + 0.5 * x + 1.2 * (0.5 + B[0]), 1.2 * (0.15 + B[1])
    return np.exp(
        -np.exp(np.minimum(level + slope * start, 50)) * (stop - start) * special.exprel(slope * (stop - start))
    )


@pytest.fixture(scope="module")
def tables():
    return simulated(150, 1)


@pytest.fixture(scope="module")
def fit(tables):
    return MODEL.fit(*tables, **QUICK, cores=1)


@pytest.mark.parametrize("df", [None, 3.0])
def test_the_chance_of_entry_away_from_the_guide(tables, df):
    model = replace(MODEL, effects="t" if df else "normal")
    cohort, truth = read_cohort(model, *tables), AT_TRUTH | {"effects.df": np.array([df or 0])}
    guide = truth | {"event.value(y)": np.array([1.1]), "effects.df": np.array([5.0])}
    found = Entrants.of(freeze(model, cohort), cohort, 6, guide).log_chance(truth)[:, 0]
    rows, weights = tables[1].set_index("id").loc[cohort.ids], mass(df)
    expected = np.log([weights @ survival(row.x, ORIGIN, row.entry) for row in rows.itertuples()])
    assert expected.min() < -0.4 and (found[rows.entry == ORIGIN] == 0).all()
    assert (found - expected).std() < 0.02  # each subject's rule is a random one
    assert found.sum() == pytest.approx(expected.sum(), rel=0.01)


def test_a_sample_of_entrants_stands_for_all():
    cohort, rng = read_cohort(MODEL, *simulated(2000, 3)), np.random.default_rng(1)
    given = freeze(MODEL, cohort), cohort, 5, AT_TRUTH
    sample, near = EntrySample.of(*given), {name: x + rng.normal(0, 0.02, 20) for name, x in TRUTH.items()}
    whole = Entrants.of(*given).log_chance(near).sum(axis=0)
    assert len(sample.weights) < 400 and whole.std() > 10
    assert (sample.total(near) - whole).std() < 0.05


@pytest.mark.parametrize("df", [1.0, 2.5, 40.0])
def test_scores_become_t_effects(tables, df):
    model, scores = replace(MODEL, effects="t"), np.random.default_rng(1).standard_normal((1, 2, 50))
    frozen = freeze(model, read_cohort(model, *tables))
    parameters = AT_TRUTH | {"effects.df": np.array([df])}
    squared = frozen.effects.distance(parameters, effects_at(frozen, scores, parameters))[0][0, :, 0]
    np.testing.assert_allclose(
        stats.f(2, df).cdf(squared / 2), stats.chi2(2).cdf((scores[0] ** 2).sum(axis=0)), atol=1e-4
    )


def test_new_effects_are_those_of_entrants(fit):
    last = fit.cohort.take(np.argsort(fit.cohort.follow_up.entry)[-1:])
    many = {name: x.repeat(4000) for name, x in AT_TRUTH.items()}
    drawn = draw_entrants(fit.frozen, last, many, np.random.default_rng(1))[0, :, 0]
    weights = mass() * survival(last.event_covariates.tracks["x"].values[0], ORIGIN, last.follow_up.entry[0])
    expected = B @ weights / weights.sum()
    assert expected[0] < -0.2
    assert (abs(drawn.mean(axis=1) - expected) < 4 * stats.sem(drawn, axis=1)).all()


def test_a_risk_is_given_survival_from_the_origin(fit):
    visits, subject = pd.DataFrame({"id": [1], "t": 6.0, "y": 2.0}), pd.DataFrame({"id": [1], "entry": 6.0, "x": 1})
    found = with_parameters(fit, TRUTH).predict(visits, subject, landmark=6, horizon=3).iloc[0]
    weights = mass() * stats.norm(0.5 + B[0] + 6 * (0.15 + B[1]), 0.4).pdf(2.0)
    risks = [1 - np.average(survival(1, 6, 9), weights=weights * survival(1, start, 6)) for start in (ORIGIN, 6)]
    assert found.risk == pytest.approx(risks[0], abs=0.004)
    assert risks[1] - risks[0] > 0.02


def test_a_population_after_the_origin_is_one_of_survivors(fit):
    found = with_parameters(fit, TRUTH).standardise(pd.DataFrame({"x": [0, 1]}), start=6, times=[9], draws=16)
    weights = [mass() * survival(x, ORIGIN, 6) for x in (0, 1)]
    risk = np.mean([1 - np.average(survival(x, 6, 9), weights=weights[x]) for x in (0, 1)])
    assert found.risks.risk.item() == pytest.approx(risk, abs=0.004)
    mean = np.mean([np.average(0.5 + B[0] + 6 * (0.15 + B[1]), weights=each) for each in weights])
    assert found.marker_curves.query("time == 6")["mean"].item() == pytest.approx(mean, abs=0.02)


def test_recalibration_to_the_same_population_changes_nothing(fit):
    fixed = with_parameters(fit, {name: np.full(64, value) for name, value in TRUTH.items()})
    row = fixed.recalibrate(*simulated(1500, 2), seed=1).summary().filter(like="recalibration", axis=0).iloc[0]
    assert abs(row["mean"]) < 3 * row.sd < 0.2


def test_a_cox_baseline_needs_the_conditional_likelihood(tables):
    with pytest.raises(jm.InputError, match='entry="conditional"'):
        replace(MODEL, baseline="cox").check(*tables)
    unrelated = replace(MODEL, baseline="cox", event="Surv(entry, years, died) ~ x")
    for model in (unrelated, replace(MODEL, baseline="cox", entry="conditional")):
        assert model.check(*tables)["subjects"] == len(tables[1])


def test_a_population_that_runs_off_is_refused_in_warm_up(pbc):
    visits, subjects = pbc
    on_age = (
        visits.assign(at=visits.year + visits.id.map(subjects.set_index("id").age)),
        subjects.eval("out = age + years"),
    )
    model = jm.JointModel("log(bili) ~ I(at - 50) + (I(at - 50) | id)", "Surv(age, out, death) ~ value(bili)", "at")
    with pytest.raises(jm.InputError, match="would live to enter"):
        model.fit(*on_age, seed=1, cores=1)


def test_a_stored_fit_keeps_its_likelihood(fit, tmp_path, monkeypatch):
    fit.save(tmp_path / "now.nc")
    assert jm.load(tmp_path / "now.nc").frozen.origin == ORIGIN
    write = saving._as_bytes

    def without_the_option(dimension, record):
        return write(
            dimension, json.loads(write(dimension, record)[1].tobytes().replace(b', "entry": "marginal"', b""))
        )

    monkeypatch.setattr(saving, "_as_bytes", without_the_option)
    fit.save(tmp_path / "earlier.nc")
    earlier = jm.load(tmp_path / "earlier.nc")
    assert earlier.model.entry == "conditional" and earlier.frozen.origin is None
