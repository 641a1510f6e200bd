"""Models that the data cannot identify are refused, or given up on with the cause. All data are simulated."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jmstan as jm
from jmstan.inference.nuts.warmup import Sampler

LEVEL, LINE = "y ~ year + (1 | id)", "y ~ year + (year | id)"
EFFECTS = dict.fromkeys("abc", "1 + (1 | id)")
DECAY = jm.Curve("y ~ decay(year, a, b, c)", EFFECTS)


def cohort(times, *, slopes=0.2, noise=0.4, subjects=100, seed=1, value=None):
    """`times` are everyone's, or a function that draws one subject's. `value` maps the visits to another marker."""
    rng = np.random.default_rng(seed)
    rows = [(i, t) for i in range(subjects) for t in (times(rng) if callable(times) else times)]
    visits = pd.DataFrame(rows, columns=["id", "year"]).astype({"year": float})
    level, slope = rng.normal(size=subjects), rng.normal(0.2, slopes, subjects)
    visits["level"], visits["slope"] = level[visits.id], slope[visits.id]
    visits["y"] = visits.level + visits.slope * visits.year + rng.normal(0, noise, len(visits))
    visits["y"] = value(visits, rng) if value else visits.y
    life = visits.year.max() + rng.exponential(0.2 * np.exp(-0.5 * level))
    table = pd.DataFrame({"id": range(subjects), "years": life, "event": rng.integers(2, size=subjects)})
    return visits[["id", "year", "y"]], table.assign(arm=np.arange(subjects) % 2)


def model(marker, association="value(y)", **options):
    return jm.JointModel(marker, f"Surv(years, event) ~ {association}", "year", **options)


def decay(visits, rng):
    return np.exp(0.3 * visits.level) + np.exp(1 + visits.slope - visits.year)


def noisy_decay(visits, rng):
    return decay(visits, rng) + rng.normal(0, 0.2, len(visits))


def yes_or_no(visits, rng):
    return (visits.y + rng.logistic(size=len(visits)) > 0) * 1


def counts(visits, rng):
    return rng.poisson(np.exp(visits.level))


def one(rng):
    return rng.uniform(0, 3, 1)


def two(rng):
    return rng.uniform(0, 3, 2)


def mostly_one(rng):
    return rng.uniform(0, 3, rng.choice([1, 2, 4], p=[0.7, 0.2, 0.1]))


BINARY, FOUR = jm.Marker(LEVEL, family="bernoulli"), [0, 1, 2, 3]
# The marker, its cohort, the cause, and a parameter whose prior overrules the refusal.
HOPELESS = {
    "one visit": (LEVEL, cohort(one), "more than one visit", "y.sigma"),
    "one yes or no": (BINARY, cohort(one, value=yes_or_no), "more than one visit", "sd(y.Intercept)"),
    "two visits, two effects": (LINE, cohort([0, 1]), "more than 2 visits", "y.sigma"),
    "two irregular visits": (LINE, cohort(two), "more than 2 visits", "y.sigma"),
    "three visits, three effects": (DECAY, cohort([0, 1, 3], value=noisy_decay), "more than 3 visits", "y.sigma"),
    "replicates": (LINE, cohort(lambda rng: one(rng).repeat(3)), "two different times", "sd(y.year)"),
    "constant": (LINE, cohort(FOUR, value=lambda v, _: v.level), "constant within subjects", "y.sigma"),
    "constant curve": (DECAY, cohort(FOUR, value=lambda v, _: 9 + v.level), "constant within subjects", "y.sigma"),
    "constant yes or no": (BINARY, cohort(FOUR, value=lambda v, _: (v.level > 0) * 1), "constant within", "sd"),
    "mostly carried forward": (
        jm.Marker(LEVEL, family="t"),
        cohort(FOUR, value=lambda v, _: v.level.where(v.id < 80, v.y)),
        "constant within 80%",
        "y.sigma",
    ),
    "exact lines": (LINE, cohort(mostly_one, noise=0), "fits every value exactly", "y.sigma"),
    "exact parallel lines": (LEVEL, cohort(FOUR, noise=0, slopes=0), "fits every value exactly", "y.sigma"),
    "exact curves": (DECAY, cohort([0, 0.5, 1, 2, 4], value=decay), "fits every value exactly", "y.sigma"),
    "an effect of the arm": ("y ~ year + (arm | id)", cohort(FOUR), r"many values of .*sd\(y.arm\)", "sd(y.arm)"),
    "two times, three parameters": (
        jm.Curve(DECAY.formula, {"a": "1 + (1 | id)", "b": "1", "c": "1"}),
        cohort([0, 1], value=noisy_decay),
        "2 distinct times.*a.Intercept, b.Intercept, c.Intercept",
        "c.Intercept",
    ),
    "a product of parameters": (
        jm.Curve("y ~ a + b * c * year", {"a": "1 + (1 | id)", "b": "1", "c": "1"}),
        cohort(FOUR),
        "many values of b.Intercept, c.Intercept",
        "c.Intercept",
    ),
}
SOUND = {
    "mostly one visit": (LINE, cohort(mostly_one)),
    "two visits, one effect": (LEVEL, cohort([0, 1])),
    "three visits, two effects": (LINE, cohort([0, 1, 2])),
    "one count": (jm.Marker(LEVEL, family="poisson"), cohort(one, value=counts)),
    "one rare count": (jm.Marker(LEVEL, family="poisson"), cohort(one, value=lambda v, _: (v.level > 1) * 2)),
    "two of yes or no": (BINARY, cohort(two, value=yes_or_no)),
    "a rounded score": (jm.Marker(LINE, family="t"), cohort(FOUR, value=lambda v, _: v.y.round())),
    "a precise marker": (LINE, cohort(FOUR, noise=1e-3)),
    "an SD for each arm": ("y ~ year + (0 + factor(arm) | id)", cohort(FOUR)),
    "a sparse curve": (DECAY, cohort(mostly_one, value=noisy_decay)),
    "a precise curve": (DECAY, cohort([0, 0.5, 1, 2, 4], value=lambda v, r: decay(v, r) + r.normal(0, 1e-3, len(v)))),
}


@pytest.mark.parametrize("name", HOPELESS)
def test_what_the_visits_cannot_identify_is_refused_unless_a_prior_does(name):
    marker, tables, cause, parameter = HOPELESS[name]
    with pytest.raises(jm.InputError, match=f"{cause}.*priors="):
        model(marker).fit(*tables)
    with pytest.raises(jm.InputError, match=cause):
        model(marker, priors="asar").check(*tables)
    assert "100" in str(model(marker, priors={parameter: "lognormal(-1, 0.1)"}).check(*tables))


@pytest.mark.parametrize("name", SOUND)
def test_sparse_but_sound_cohorts_pass(name):
    marker, tables = SOUND[name]
    assert "100" in str(model(marker).check(*tables))


@settings(max_examples=15)
@given(seed=st.integers(0, 999), power=st.floats(-3, 3), origin=st.sampled_from([0, 70, 2000]))
def test_the_verdict_is_free_of_units_and_origins(seed, power, origin):
    def check(tables):
        visits, subjects = tables
        marker = jm.Marker(LINE, before_followup=True)
        moved = visits.assign(year=(visits.year + origin) * 10**power, y=visits.y / 10**power)
        return model(marker, "effects(y)").check(moved, subjects)

    assert "100" in str(check(cohort(mostly_one, seed=seed)))
    with pytest.raises(jm.InputError, match="more than 2 visits"):
        check(cohort([0, 1], seed=seed))


def test_a_known_error_of_measurement_makes_one_visit_enough():
    fit = model(LEVEL, priors={"y.sigma": "lognormal(-0.916, 0.02)"}).fit(*cohort(one, slopes=0), seed=1, cores=1)
    spread = fit.summary().loc["sd(y.Intercept)"]
    assert abs(spread["mean"] - 1) < 3 * spread.sd


def test_mending_stops_when_it_does_not_help_and_names_the_cause(monkeypatch):
    steps, run = [], Sampler.run

    def counted(self, target, tuning, draws, **adaptation):
        result = run(self, target, tuning, draws, **adaptation)
        steps.append(result[0].statistics["n_steps"].mean() * (draws + adaptation.get("warmup", 0)))
        return result

    monkeypatch.setattr(Sampler, "run", counted)
    hopeless = model(LINE, "value(y) + slope(y)")
    visits, subjects = cohort(np.arange(6), slopes=0, subjects=200)
    life = 30 * (subjects.years - 5)
    subjects = subjects.assign(years=life.clip(upper=6), event=(life < 6) * 1)
    visits = visits[visits.year < subjects.years[visits.id].to_numpy()]
    assert replace(hopeless, event="Surv(years, event) ~ value(y)").fit(visits, subjects, seed=1, cores=1).converged
    sound, steps[:] = sum(steps), []
    with pytest.raises(jm.ConvergenceError, match=r"differ in sd\(y.year\).*event.slope\(y\) rests on.*remove"):
        hopeless.fit(visits, subjects, seed=1, cores=1)
    assert sum(steps) < 12 * sound
