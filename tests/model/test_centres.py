"""Centres: estimates against lme4 and coxph, and risks in a new centre against a sum over a grid."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jmstan as jm
from jmstan.predict.support import NEW_CENTRE
from tests.models import QUICK, with_parameters

MARKER = "y ~ t + (1 | id) + (1 | site)"
MODEL = jm.JointModel(MARKER, "Surv(years, died) ~ x + value(y) + (1 | site)", "t")
TRUTH = {"y.Intercept": 0.0, "y.t": 0.0, "y.sigma": 0.8, "sd(y.Intercept)": 0.4, "sd(y.Intercept | site)": 0.9}
TRUTH |= {"event.x": 0.5, "event.value(y)": 0.8, "sd(event.Intercept | site)": 0.8}
TRUTH |= {"baseline.log_rate": -2.5, "baseline.shape": 1.0}
# Each estimate and its standard error, for `unrelated()`. lme4 1.1-31: lmer(y ~ t + (1 | id) + (1 | site)), and
# survival 3.5-3: coxph(Surv(years, died) ~ x + frailty.gaussian(site, sparse = FALSE), ties = "breslow").
THEIRS = {
    "y.Intercept": (0.1776, 0.1541),
    "y.t": (0.20597, 0.00676),
    "y.sigma": (0.4975, None),
    "sd(y.Intercept)": (0.9573, None),
    "sd(y.Intercept | site)": (0.8188, None),
    "y.Intercept[0]": (-0.3497, None),
    "y.Intercept[9]": (0.3070, None),
    "y.Intercept[29]": (0.9513, None),
    "event.x": (0.4599, 0.0808),
    "sd(event.Intercept | site)": (0.5719, None),
    "event.Intercept[0]": (-0.0719, 0.1621),
    "event.Intercept[9]": (0.2054, 0.2328),
    "event.Intercept[29]": (-0.0622, 0.2717),
}


def unrelated(size=900, count=30):
    """A simulated cohort in centres of unequal size, whose marker has no bearing on the event."""
    rng = np.random.default_rng(1)
    site, x = (count * rng.random(size) ** 1.5).astype(int), rng.integers(2, size=size)
    years = rng.exponential(8 * np.exp(-0.5 * x - rng.normal(0, 0.5, count)[site]))
    subjects = pd.DataFrame({"id": range(size), "site": site, "x": x, "years": years.clip(max=8), "died": years < 8})
    level = rng.normal(0, 0.6, count)[site] + rng.normal(0, 1, size)
    visits = subjects.assign(level=level).merge(pd.DataFrame({"t": range(5)}), how="cross").query("t < years")
    return visits.assign(y=visits.level + 0.2 * visits.t + rng.normal(0, 0.5, len(visits)))[["id", "t", "y"]], subjects


@pytest.fixture(scope="module")
def tables():
    subjects = pd.DataFrame(
        {"id": range(120), "x": np.arange(120) % 2, "site": np.repeat(["North", "South", "West"], 40)}
    )
    return jm.simulate(MODEL, TRUTH, subjects=subjects, times=range(5), follow_up=9, seed=1)


@pytest.fixture(scope="module")
def fit(tables):
    return MODEL.fit(*tables, **QUICK, cores=1)


def test_estimates_agree_with_lme4_and_coxph():
    model = jm.JointModel(MARKER, "Surv(years, died) ~ x + (1 | site)", "t", baseline="cox")
    fit = model.fit(*unrelated(), seed=1, chains=2, draws=500, cores=1)
    summary, centres = fit.summary(), fit.centres().set_index(["effect", "centre"])
    ours = pd.concat([summary, centres.set_axis([f"{effect}[{centre}]" for effect, centre in centres.index])])
    for name, (estimate, error) in THEIRS.items():
        assert abs(ours.loc[name, "mean"] - estimate) < 0.4 * ours.sd[name], name
        assert error is None or ours.sd[name] == pytest.approx(error, rel=0.15), name
    assert list(fit.hazard_ratios().index) == ["event.x"]


@pytest.mark.parametrize("site", ["North", "Elsewhere"])
def test_a_risk_is_given_what_the_history_says_of_the_centre(fit, site):
    visits, subject = pd.DataFrame({"id": [1], "t": 3.0, "y": 1.5}), pd.DataFrame({"id": [1], "x": 0, "site": site})
    held = with_parameters(fit, TRUTH | {"y.site[North]": 0.5, "event.site[North]": -0.7})
    found = held.predict(visits, subject, landmark=3, horizon=3).iloc[0]
    forecast = held.forecast(visits, subject, landmark=3, times=[4], draws=1024).iloc[0]
    scores = np.meshgrid(*[np.linspace(-6, 6, 121)] * 2)
    level, frailty = (
        (0.5 + 0.4 * scores[0], -0.7) if site == "North" else (np.hypot(0.4, 0.9) * scores[0], 0.8 * scores[1])
    )
    rate = np.exp(-2.5 + 0.8 * level + frailty)
    weights = stats.norm.pdf(scores).prod(axis=0) * stats.norm(level, 0.8).pdf(1.5) * np.exp(-3 * rate)
    assert found.risk == pytest.approx(np.average(-np.expm1(-3 * rate), weights=weights), abs=0.008)
    assert forecast["mean"] == pytest.approx(np.average(level, weights=weights), abs=0.02)
    held_share = np.diff(
        stats.norm(level[..., None], 0.8).cdf(forecast[["predicted_lower", "predicted_upper"]].astype(float))
    )
    assert np.average(held_share[..., 0], weights=weights) == pytest.approx(0.95, abs=0.015)
    assert (NEW_CENTRE in found.flag) == (site != "North")


def test_another_spelling_is_no_new_centre(fit, tables):
    with pytest.raises(jm.InputError, match=r"site is 'north'.*Known levels: North"):
        fit.predict(tables[0].query("id == 0"), tables[1].query("id == 0").assign(site="north"), landmark=0, horizon=1)


def test_each_centre_can_be_held_out(tables):
    options = QUICK | {"chains": 1, "draws": 20}
    result = jm.cross_validate(MODEL, *tables, landmark=1, horizon=3, folds="site", workers=1, **options)
    risks = result.predictions.query("model == 'joint'").dropna(subset="risk")
    assert len(risks) > 0.8 * (tables[1].years > 1).sum() and risks.flag.str.contains(NEW_CENTRE).all()


def test_simulated_new_centres_differ_by_their_sd(fit):
    subjects = pd.DataFrame({"id": range(4000), "x": 0, "site": np.arange(4000) // 50})
    visits, _ = jm.simulate(fit, TRUTH, subjects=subjects, times=[0], follow_up=1, seed=2)
    assert visits.groupby(visits.id // 50).y.mean().std() == pytest.approx(0.9, rel=0.25)


@pytest.mark.parametrize("marker", ["y ~ (1 | site) + (t | patient)", "y ~ (1 | patient) + (1 | site)"])
def test_the_subject_is_told_from_the_centre(marker):
    model = replace(MODEL, markers=marker)
    assert (model.id, model.centre_columns) == ("patient", ("site",))


@pytest.mark.parametrize(
    ("marker", "event", "message"),
    [
        ("y ~ (t | id) + (t | site)", "x", "only the subject's bracket takes slopes"),
        ("y ~ (1 | site / id)", "x", "within centres"),
        ("y ~ site + (1 | id) + (1 | site)", "x", "a term and a group"),
        ("y ~ (1 | id)", "(1 | id)", "none for subjects"),
        ("y ~ (1 | id)", "(x | site)", "takes slopes"),
    ],
)
def test_what_is_refused(marker, event, message):
    with pytest.raises(jm.InputError, match=message):
        jm.JointModel(marker, f"Surv(years, died) ~ {event}", "t")


def test_recalibration_refuses_a_new_centre(fit, tables):
    with pytest.raises(jm.InputError, match="Refit with these subjects"):
        fit.recalibrate(tables[0], tables[1].assign(site="East"))


def test_a_centre_written_first_is_named_as_the_cause(tables):
    visits, subjects = (table.rename(columns={"id": "patient"}) for table in tables)
    model = jm.JointModel("y ~ t + (1 | site) + (1 | patient)", "Surv(years, died) ~ value(y)", "t")
    with pytest.raises(jm.InputError, match="write the subject's bracket first"):
        model.check(visits.merge(subjects[["patient", "site"]]), subjects)
