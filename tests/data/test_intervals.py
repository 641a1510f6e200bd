"""Interval and left censoring: R's spellings, what is refused, and the likelihood against its closed form."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special

import jmstan as jm
from jmstan.assess.checks.loo import log_likelihood
from jmstan.data.reading import read_cohort
from tests import brute_force
from tests.models import LINE, QUICK, inspected_yearly, one, small_pbc, with_parameters
from tests.options import INTERVALS

VISITS, SUBJECTS = small_pbc(60)
SUBJECTS = inspected_yearly(SUBJECTS)
NAN, INF = np.nan, np.inf


def model(outcome=INTERVALS, terms="trt + age + value(bili)", **options):
    return jm.JointModel(LINE, f"{outcome} ~ {terms}", "year", **options)


def bounds(outcome, dates=None, **columns):
    """Of subjects who each have one visit, at time zero."""
    subjects = pd.DataFrame(columns).rename_axis("id").reset_index()
    visits = subjects[["id"]].assign(year=0.0, bili=1.0 + subjects.id)
    cohort = read_cohort(model(outcome, "value(bili)", dates=dates), visits, subjects)
    rows = cohort.follow_up
    return np.column_stack([rows.survived, rows.stop, rows.cause])[np.argsort(cohort.ids)].tolist()


def test_every_spelling_gives_the_same_bounds():
    right, exact, left, between = [2, 2, 0], [3, 3, 1], [0, 4, 1], [1, 5, 1]
    for low, high in [(NAN, NAN), (0, INF), (-INF, "Inf")]:
        assert bounds(INTERVALS, lo=[2, 3, low, 1], hi=[high, 3, 4, 5]) == [right, exact, left, between]
    coded = {"a": [2, 3, 4, 1], "b": [NAN, 3, NAN, 5], "how": [0, 1, 2, 3]}
    assert bounds('Surv(a, b, how, type = "interval")', **coded) == [right, exact, left, between]
    assert bounds('Surv(a, seen, type = "left")', a=[3, 4], seen=[1, 0]) == [exact, left]
    assert bounds("Surv(time2 = hi / 7, time = lo / 7, type = 'interval2')", lo=[14, 7], hi=[NAN, 35]) == [
        right,
        between,
    ]
    dated = {"start": "2020-01-01", "lo": ["2020-01-03", "2020-01-02"], "hi": [None, "2020-01-06"]}
    assert bounds(INTERVALS, {"origin": "start", "unit": "days"}, **dated) == [right, between]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bounds(INTERVALS, lo=[1, NAN], hi=[2, NAN]), "lo is missing for subject 1"),
        (lambda: bounds(INTERVALS, lo=[1, 3], hi=[2, 2]), "lo is after hi for subject 1"),
        (lambda: bounds(INTERVALS, lo=[1, -2], hi=[2, 2]), "negative for subject 1"),
        (lambda: bounds(INTERVALS, lo=[1, 0], hi=[2, INF]), "never at risk"),
        (lambda: bounds('Surv(a, b, how, type = "interval")', a=[1, 2], b=[2, NAN], how=3), "b is missing"),
        (lambda: bounds('Surv(a, b, how, type = "interval")', a=[1, 2], b=3, how=[3, 4]), r"2 \(left-censored\)"),
        (lambda: read_cohort(model(), VISITS, SUBJECTS.assign(lo=0, hi=SUBJECTS.hi / 1.5).fillna(20)), "after_exit"),
        (lambda: model('Surv(lo, hi, type = "interval")'), "time, time2, status"),
        (lambda: model('Surv(lo, hi, type = "mstate")'), "Valid: .*interval2"),
        (lambda: model(baseline="cox"), "Cox baseline jumps"),
        (lambda: model(terms="hi + value(bili)"), "is the outcome"),
        (lambda: jm.JointModel(LINE, dict.fromkeys("ab", f"{INTERVALS} ~ 1"), "year"), "one cause"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(jm.InputError, match=message):
        make()


@pytest.fixture(scope="module")
def fit():
    return model().fit(VISITS, SUBJECTS, **QUICK)


def test_each_subjects_density_matches_the_closed_form(fit):
    p = brute_force.draw_of(fit)
    fixed = with_parameters(fit, {"event.age": np.full(64, p["event.age"])}).draws.parameters
    ours = np.exp(log_likelihood(replace(fit, draws=replace(fit.draws, parameters=fixed))))
    assert (one(VISITS, 3).year > one(SUBJECTS, 3).lo.item()).any(), "a visit within the interval"
    for subject in (1, 2, 3, 4, 6, 10):
        row, own = one(SUBJECTS, subject), one(VISITS, subject)
        (lo, hi), offset = row[["lo", "hi"]].iloc[0], brute_force.offset_of(p, row)
        level, slope, area = brute_force.grid(p, (np.log(own.bili).mean(), 0.2), np.array([1, 0.2]), 201)
        low, high, just_after = (
            brute_force.weibull_cumulative(p, level, slope, offset, t) for t in (lo, hi, lo + 1e-6)
        )
        chance = (just_after - low) / 1e-6 if lo == hi else 1.0 if np.isnan(hi) else -np.expm1(low - high)
        markers = brute_force.log_markers_and_effects(p, own.year, np.log(own.bili), level, slope)
        theirs = special.logsumexp(markers - low, b=area * chance)
        assert np.log(ours.loc[subject].mean()) == pytest.approx(theirs, abs=0.05)


def test_scores_that_need_times_are_refused(fit):
    with pytest.raises(jm.InputError, match="intervals hide"):
        fit.evaluate(VISITS, SUBJECTS, landmark=2, horizon=3)
    with pytest.raises(jm.InputError, match="intervals hide"):
        jm.cross_validate(fit.model, VISITS, SUBJECTS, landmark=2, horizon=3)
    with pytest.raises(jm.InputError, match='by="outcome"'):
        jm.compare({"a": fit, "b": fit})
    assert "prognosis" not in jm.compare({"a": fit, "b": fit}, by="outcome")
    assert not fit.was_fitted_to(VISITS, SUBJECTS.assign(lo=SUBJECTS.lo.mask(SUBJECTS.id == 3, 1.0)))


@pytest.mark.parametrize("outcome", [INTERVALS, 'Surv(a, b, how, type = "interval")', 'Surv(a, how, type = "left")'])
def test_simulated_bounds_hold_the_time_that_an_exact_model_draws(outcome):
    truth = {
        "bili.Intercept": 0.5,
        "bili.year": 0.1,
        "bili.sigma": 0.3,
        "sd(bili.Intercept)": 0.5,
        "sd(bili.year)": 0.02,
    }
    truth |= {
        "cor(bili.Intercept, bili.year)": 0,
        "baseline.log_rate": -2,
        "baseline.shape": 1.5,
        "event.value(bili)": 1,
    }
    plan = {"subjects": 80, "times": [0, 1, 2.5], "follow_up": 30 if "left" in outcome else 3, "seed": 1}
    exact, joint = jm.simulate(model("Surv(T, d)", "value(bili)"), truth, **plan)[1], model(outcome, "value(bili)")
    cohort = read_cohort(joint, *jm.simulate(joint, truth, **plan))
    rows, exact = cohort.follow_up, exact.set_index("id").loc[cohort.ids]
    after = np.array([1, 2.5, 3, INF])[np.searchsorted([1, 2.5, 3], exact["T"])]
    expected = np.maximum(exact["T"], 1) if "left" in outcome else after
    np.testing.assert_array_equal([rows.stop, rows.cause], [expected, exact.d])
    assert rows.has_intervals and (rows.survived <= exact["T"]).all()


def test_without_an_association_the_weibull_is_survregs():
    """From `python -m studies.intervals`, with survival's survreg."""
    visits, subjects = jm.datasets.pbc()
    start = np.floor(subjects.years / 2) * 2
    subjects = subjects.assign(
        lo=subjects.years.mask(subjects.death == 1, start), hi=(start + 2).where(subjects.death == 1)
    )
    names = ["baseline.log_rate", "event.trt", "event.age", "baseline.shape"]
    ours = model(terms="trt + age").fit(visits, subjects, seed=1, chains=2).summary().loc[names]
    mean, sd = np.array([[-5.281, -0.158, 0.046, 1.164], [0.511, 0.173, 0.008, 0.098]])
    np.testing.assert_allclose((ours["mean"] - mean) / sd, 0, atol=0.15)
    np.testing.assert_allclose(ours.sd, sd, rtol=0.12)
