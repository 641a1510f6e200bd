import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jmstan as jm
from tests import brute_force
from tests.models import LINE, QUICK, small_pbc

TRUTH = {
    **{"bili.Intercept": 0.5, "bili.year": 0.2, "bili.sigma": 0.3, "sd(bili.Intercept)": 1.0, "sd(bili.year)": 0.2},
    **{"cor(bili.Intercept, bili.year)": 0.4, "event.value(bili)": 1.2},
}
WEIBULL = {"baseline.log_rate": -4.0, "baseline.shape": 0.7}


def model(event="Surv(years, death) ~ value(bili)", **options):
    return jm.JointModel(LINE, event, "year", **options)


def test_simulated_parts_follow_their_distributions():
    truth = TRUTH | WEIBULL | {"effects.df": 4.0, "bili.df": 3.0, "event.slope(bili)": 1.0}
    robust = model("Surv(years, death) ~ value(bili) + slope(bili)", effects="t", errors="t")
    visits, subjects = jm.simulate(
        robust, truth, subjects=4000, times=[0, 1, 3], follow_up=6, seed=1, keep_effects=True
    )
    level, slope = 0.5 + subjects["bili.Intercept"], 0.2 + subjects["bili.year"]
    assert stats.kstest(subjects["bili.year"], stats.t(4, scale=0.2).cdf).pvalue > 1e-3
    errors = np.log(visits.bili) - level.to_numpy()[visits.id - 1] - slope.to_numpy()[visits.id - 1] * visits.year
    assert stats.kstest(errors, stats.t(3, scale=0.3).cdf).pvalue > 1e-3
    # The cumulative hazard at the event is exponential; past a censoring time, what is left of it is too.
    reached = brute_force.weibull_cumulative(truth, level, slope, 0, subjects.years)
    assert (
        stats.kstest(reached + (1 - subjects.death) * np.random.default_rng(2).exponential(size=4000), "expon").pvalue
        > 1e-3
    )
    assert (visits.year <= subjects.years.to_numpy()[visits.id - 1]).all()


@pytest.mark.parametrize(
    ("options", "more"),
    [
        ({"errors": "subject-t", "effects": "t(5)"}, WEIBULL | {"bili.df": 4.0}),
        ({"baseline": jm.Piecewise([3])}, {"baseline.log_rate[1]": -4.5, "baseline.log_rate[2]": -3.5}),
        (
            {"baseline": jm.Spline([4, 8])},
            {f"baseline.spline[{k + 1}]": x for k, x in enumerate([-5, -4.5, -4, -4, -4.2])},
        ),
        ({"baseline": jm.Cox(np.arange(1, 401) / 50)}, {"baseline.increments": np.full(400, 0.0004)}),
    ],
)
def test_a_fit_recovers_the_simulated_values(options, more):
    tables = jm.simulate(model(**options), TRUTH | more, subjects=500, times=np.arange(8), follow_up=8, seed=1)
    summary = model(**options).fit(*tables, seed=1, draws=400).summary()
    truth = pd.Series(TRUTH | more).reindex(summary.index).dropna()
    assert ((summary["mean"] - truth) / summary.sd).abs().max() < 3.5


@pytest.mark.parametrize(
    ("options", "more"),
    [
        ({"family": "binomial", "trials": 5}, {}),
        ({"family": "poisson"}, {}),
        ({"family": "negative-binomial"}, {"y.dispersion": 2.0}),
        ({"lower_limit": 0.0}, {"y.sigma": 0.5}),
    ],
)
def test_each_family_is_recovered(options, more):
    joint = jm.JointModel(jm.Marker("y ~ year + (1 | id)", **options), "Surv(years, death) ~ value(y)", "year")
    truth = pd.Series(
        {
            "y.Intercept": 0.3,
            "y.year": 0.1,
            "sd(y.Intercept)": 0.8,
            "event.value(y)": 0.8,
            "baseline.log_rate": -3,
            "baseline.shape": 1.1,
            **more,
        }
    )
    summary = joint.fit(
        *jm.simulate(joint, truth, subjects=200, times=np.arange(6), follow_up=8, seed=1), seed=1, draws=400
    ).summary()
    assert ((summary["mean"] - truth) / summary.sd).abs().max() < 3.5


def test_delayed_entry_leaves_out_those_who_failed_before_it():
    table = pd.DataFrame({"entry": np.full(4000, 5.0)})
    flat = TRUTH | {"event.value(bili)": 0.0, "baseline.log_rate": np.log(0.1), "baseline.shape": 1.0}
    subjects = jm.simulate(
        model("Surv(entry, years, death) ~ value(bili)"), flat, subjects=table, times=[5], follow_up=9, seed=1
    )[1]
    assert len(subjects) / 4000 == pytest.approx(np.exp(-0.5), abs=0.025)
    assert subjects.death.mean() == pytest.approx(1 - np.exp(-0.4), abs=0.03)


def test_without_truncation_everyone_enters_and_the_hazard_runs_from_entry():
    table = pd.DataFrame({"entry": np.linspace(1, 8, 4000)})
    late = model("Surv(entry, years, death) ~ value(bili)")
    subjects = jm.simulate(
        late, TRUTH | WEIBULL, subjects=table, times=[8], follow_up=12, seed=1, keep_effects=True, truncate=False
    )[1]
    level, slope = 0.5 + subjects["bili.Intercept"], 0.2 + subjects["bili.year"]
    before, reached = (
        brute_force.weibull_cumulative(TRUTH | WEIBULL, level, slope, 0, subjects[name]) for name in ("entry", "years")
    )
    rest = (1 - subjects.death) * np.random.default_rng(2).exponential(size=4000)
    assert stats.kstest(reached - before + rest, "expon").pvalue > 1e-3


@pytest.mark.parametrize(
    ("status", "codes"),
    [
        ('status != "censored"', ["censored", "event"]),
        ('status != "alive"', ["alive", "event"]),
        ('status %in% c("died", "lost graft")', ["censored", "died"]),
        ("status == 0", [1, 0]),
        ("status == 2", [0, 2]),
        ("status >= 3", [0, 3]),
        ("1 - status", [1, 0]),
        ("!status", [1, 0]),
    ],
)
def test_any_condition_can_be_a_status_or_a_binary_marker(status, codes):
    def simulated(response, status):
        marker = jm.Marker(f"{response} ~ 1 + (1 | id)", family="bernoulli")
        joint = jm.JointModel(marker, f"Surv(years, {status}) ~ value(y)", "year")
        truth = {"y.Intercept": 0, "sd(y.Intercept)": 1, "event.value(y)": 1, **WEIBULL, "baseline.log_rate": -1}
        return jm.simulate(joint, truth, subjects=50, times=[0, 1], follow_up=2, seed=1)

    plain, coded = simulated("y", "status"), simulated('I(y == "Yes")', status)
    assert list(coded[0].y) == ["Yes" if y else "other" for y in plain[0].y]
    assert list(coded[1].status) == [codes[event] for event in plain[1].status]


def test_a_fit_simulates_the_labels_and_codes_that_it_was_trained_on():
    visits, subjects = small_pbc()
    visits, subjects = visits.assign(fluid=np.where(visits.bili > 3, "Yes", "No")), subjects.eval("code = death + 1")
    marker = jm.Marker('I(fluid != "No") ~ 1 + (1 | id)', family="bernoulli")
    fit = jm.JointModel(marker, "Surv(years, code == 2) ~ value(fluid)", "year").fit(visits, subjects, **QUICK)
    visits, subjects = jm.simulate(fit, subjects=100, times=[0, 1, 2, 4], follow_up=8, seed=1)
    assert set(visits.fluid) == {"Yes", "No"} and set(subjects.code) == {1, 2}
    assert fit.evaluate(visits, subjects, landmark=2, horizon=4, draws=16).accuracy(2).auc > 0.6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bili.yeer": 1}, "Did you mean"),
        ({"bili.sigma": -1}, "positive"),
        ({"cor(bili.Intercept, bili.year)": 2}, "definite"),
    ],
)
def test_bad_parameters_are_named(change, message):
    with pytest.raises(jm.InputError, match=message):
        jm.simulate(model(), TRUTH | WEIBULL | change, subjects=5, times=[0, 1], follow_up=2)
