"""Every kind of model, with the values from which its cohorts are simulated. A new option joins by one row of KINDS.

tests/api/test_every_verb.py fits each row, and holds everything that can be asked of the fit to those values.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

import jmstan as jm
from tests.models import start_stop

LINE, LEVEL = "y ~ t + (t | id)", "y ~ t + (1 | id)"
LEVELS = {"y.Intercept": 0.3, "y.t": 0.1, "sd(y.Intercept)": 0.8}
LINES = LEVELS | {"sd(y.t)": 0.25, "cor(y.Intercept, y.t)": 0.3}
NOISE = {"y.sigma": 0.4}
VALUE = {"event.x": 0.5, "event.value(y)": 0.8}
WEIBULL = {"baseline.log_rate": -3.0, "baseline.shape": 1.3}
DECAY = {"a.Intercept": 1.0, "b.Intercept": 2.0, "c.Intercept": -0.5, "sd(a.Intercept)": 0.8, "sd(b.Intercept)": 0.6}
DECAY |= {"cor(a.Intercept, b.Intercept)": 0.2, "y.sigma": 0.15}
PARAMETERS = {"event.x": 0.5, "event.a": 0.8, "event.b": -0.4}


def on_study(table, rng):
    return table.assign(entry=0.0, end=rng.uniform(4, 9, len(table)))


def on_age(table, rng):
    entry = rng.uniform(50, 64, len(table))
    return table.assign(entry=entry, end=entry + rng.uniform(8, 14, len(table)))


def entering_late(table, rng):
    entry = np.maximum(rng.uniform(-0.5, 4, len(table)), 0)
    return table.assign(entry=entry, end=entry + rng.uniform(4, 9, len(table)))


def switching(table, rng):
    """A risk takes the covariates as they are at the landmark, so nobody switches within the window."""
    switch = rng.uniform(0.2, 1.9, len(table)) + 5 * (rng.random(len(table)) < 0.5)
    table = on_study(table, rng).assign(switch=switch)
    return start_stop(table.assign(years=table.end)).drop(columns=["years", "death", "status"])


@dataclass(frozen=True)
class Kind:
    """Subjects have a number `x`, a `group` and a number of `trials`; visits have the time `t` and a `limit`."""

    markers: object
    event: object
    truth: dict
    model_options: dict = field(default_factory=dict)
    fit_options: dict = field(default_factory=dict)
    design: Callable = on_study
    times: tuple = tuple(range(9))
    landmark: float = 2
    horizon: float = 3
    later: float = 4  # the visit to forecast
    modelled: dict = field(default_factory=dict)  # by marker: from its column to the modelled scale

    @property
    def model(self):
        return jm.JointModel(self.markers, self.event, "t", **self.model_options)

    @property
    def exact(self):
        """`source` with the events' own times in `years`, where the model only has intervals."""
        has_intervals = self.model.has_intervals
        return replace(self.source, event=self.event.replace(INTERVAL, "years, died")) if has_intervals else self.source

    @property
    def source(self):
        """The model to simulate from: with a Weibull baseline if the truth has one, which the others can follow."""
        is_weibull = any("shape" in name for name in self.truth)
        return replace(self.model, baseline="weibull") if is_weibull else self.model

    def plan(self, size, seed):
        """The arguments of `simulate` that lay out a cohort."""
        rng = np.random.default_rng([seed, 1])
        table = pd.DataFrame({"id": rng.permutation(size) + 1, "x": rng.normal(size=size)})
        table = table.assign(group=rng.choice(["a", "b"], size), trials=rng.integers(5, 30, size))
        table = self.design(table, rng)
        visits = table.groupby("id")[["entry", "trials"]].min().reset_index()
        visits = visits.merge(pd.DataFrame({"t": self.times}, dtype=float), how="cross").query("t > entry - 2")
        visits = visits.assign(t=np.maximum(visits.t, visits.entry), limit=np.where(visits.id % 3, -0.4, 0.1))
        visits = visits.drop(columns="entry").drop_duplicates()
        return {
            "subjects": table.drop(columns="trials"),
            "times": visits,
            "follow_up": "end",
            "truncate": self.model.entry == "marginal",
        }


def surv(terms="value(y)", outcome="years, died"):
    return f"Surv({outcome}) ~ x + {terms}"


def family(name, truth=None, baseline="weibull", **options):
    truth = LEVELS | VALUE | WEIBULL | (truth or {})
    return Kind(jm.Marker(LEVEL, family=name, **options), surv(), truth, {"baseline": baseline})


def decay(**options):
    parameters = {"a": "1 + (1 | id)", "b": "1 + (1 | id)", "c": "1"}
    return jm.Curve("y ~ a + b * exp(-exp(c) * t)", parameters, **options)


def before(method, event="Surv(years, died) ~ x + a + b", truth=WEIBULL, **more):
    """A curve that is measured before follow-up."""
    more = {"model_options": {"baseline": "cox"}, "landmark": 0, "times": (0, 0.5, 1, 2, 4, 6, 8), "later": 8} | more
    return Kind(decay(before_followup=True), event, DECAY | PARAMETERS | truth, fit_options={"method": method}, **more)


BENT = "ns(value(y), knots=0.5, Boundary.knots=c(-1, 2.5))"
INTERVAL = 'lo, hi, type = "interval2"'
BINARY = {"event": "died ~ x + a + b", "truth": {"event.Intercept": -0.3}, "model_options": {}, "horizon": 1}
STRATA = {
    "baseline.log_rate[a]": -3.4,
    "baseline.shape[a]": 1.5,
    "baseline.log_rate[b]": -2.2,
    "baseline.shape[b]": 0.8,
}
ON_AGE = {
    "markers": "y ~ I(t - 60) + (1 | id)",
    "event": surv(outcome="entry, years, died"),
    "truth": {"y.Intercept": 0.3, "y.I(t - 60)": 0.03, "sd(y.Intercept)": 0.8, **NOISE, **VALUE}
    | {"baseline.log_rate": -4 * np.log(70), "baseline.shape": 4.0},
    **{"design": on_age, "times": tuple(range(50, 80, 2)), "landmark": 62, "horizon": 6, "later": 66},
}
CAUSES = {cause: surv(outcome=f'years, status == "{cause}"') for cause in ("death", "graft")}
BY_CAUSE = {"death.x": 0.5, "death.value(y)": 0.8, "death.baseline.log_rate": -3.2, "death.baseline.shape": 1.3}
BY_CAUSE |= {"graft.x": -0.5, "graft.value(y)": -0.6, "graft.baseline.log_rate": -2.3, "graft.baseline.shape": 0.9}

KINDS = {
    "Gaussian, Weibull, value and slope": Kind(
        "log(y) ~ t + (t | id)",
        surv("value(y) + slope(y)", 'years, status != "censored"'),
        LINES | NOISE | VALUE | WEIBULL | {"event.slope(y)": 1.0},
        modelled={"y": np.log},
    ),
    "t effects and errors, piecewise, lag": Kind(
        LINE,
        surv("value(y, lag=1)"),
        {**LINES, **NOISE, "y.df": 4.0, "effects.df": 5.0, "event.x": 0.5, "event.value(y, lag=1)": 0.7}
        | {"baseline.log_rate[1]": -2.9, "baseline.log_rate[2]": -2.2},
        {"effects": "t", "errors": "t", "baseline": jm.Piecewise([3])},
    ),
    "subject-t errors, spline, area": Kind(
        LEVEL,
        surv("area(y)"),
        LEVELS | NOISE | WEIBULL | {"y.df": 5.0, "event.x": 0.5, "event.area(y)": 0.25},
        {"errors": "subject-t", "baseline": "spline"},
    ),
    "detection limits, average": Kind(
        jm.Marker(LEVEL, lower_limit="limit", upper_limit=1.8),
        surv("average(y)"),
        LEVELS | NOISE | WEIBULL | {"event.x": 0.5, "event.average(y)": 0.8},
    ),
    "Gaussian and Bernoulli markers": Kind(
        [LEVEL, jm.Marker('I(fluid == "Yes") ~ t + (1 | id)', family="bernoulli")],
        surv("value(y) + value(fluid)"),
        {**LEVELS, **NOISE, **VALUE, **WEIBULL, "fluid.Intercept": -0.5, "fluid.t": 0.1, "sd(fluid.Intercept)": 1.5}
        | {"cor(y.Intercept, fluid.Intercept)": 0.3, "event.value(fluid)": 0.3},
        modelled={"fluid": lambda fluid: (fluid == "Yes") * 1},
    ),
    "binomial, trials in a column": family("binomial", trials="trials"),
    "binomial, 20.0 trials, Cox": family("binomial", baseline="cox", trials=20.0),
    "Poisson": family("poisson", {"y.Intercept": 1.0, "baseline.log_rate": -3.6}),
    "negative binomial": family("negative-binomial", {"y.dispersion": 3.0, "y.Intercept": 1.0, "event.value(y)": 0.6}),
    "offsets": Kind(
        jm.Marker(f"{LEVEL} + offset(log(trials))", family="poisson"),
        surv("value(y) + offset(log(end))"),
        LEVELS | VALUE | WEIBULL | {"y.Intercept": -1.5, "baseline.log_rate": -3.4},
    ),
    "a spline of the value, and a change": Kind(
        LINE,
        surv(f"{BENT} + change(y, window=2)"),
        {**LINES, **NOISE, "event.x": 0.5, f"event.{BENT}[1]": 1.0, f"event.{BENT}[2]": 2.5, **WEIBULL}
        | {"event.change(y, window=2)": 0.5},
    ),
    "intervals": Kind(LEVEL, surv(outcome=INTERVAL), LEVELS | NOISE | VALUE | WEIBULL, times=(0, 1, 2, 4, 6, 8)),
    "variability": Kind(
        jm.Marker(LEVEL, sigma="x + (1 | id)"),
        surv("value(y) + variability(y)"),
        {**LEVELS, **VALUE, **WEIBULL, "y.log_sigma.Intercept": -1.0, "y.log_sigma.x": 0.2, "baseline.log_rate": -2.2}
        | {"sd(y.log_sigma.Intercept)": 0.5, "cor(y.Intercept, y.log_sigma.Intercept)": 0.3}
        | {"event.variability(y)": 0.8},
    ),
    "gamma": family("gamma", {"y.shape": 6.0}),
    "beta": family("beta", {"y.precision": 20.0}),
    "ordinal": family("ordinal", {"y.cut[1|2]": 1.0, "y.cut[2|5]": 2.5, "sd(y.Intercept)": 1.5}, levels=(0, 1, 2, 5)),
    "strata, Weibull, effects": Kind(
        LINE,
        surv("effects(y) + strata(group)"),
        LINES | NOISE | STRATA | {"event.x": 0.5, "event.effects(y)[Intercept]": 0.8, "event.effects(y)[t]": 1.5},
    ),
    "strata, Cox, interaction": Kind(
        LEVEL,
        surv("value(y) + value(y):x + strata(group)"),
        LEVELS | NOISE | STRATA | VALUE | {"event.value(y):x": -0.2},
        {"baseline": "cox"},
    ),
    "age scale, Weibull": Kind(**ON_AGE, model_options={"entry": "conditional"}),
    "age scale, spline": Kind(**ON_AGE, model_options={"baseline": "spline", "entry": "conditional"}),
    "age scale, Cox": Kind(**ON_AGE, model_options={"baseline": "cox", "entry": "conditional"}),
    "losses before entry": Kind(
        LEVEL,
        surv(outcome="entry, years, died"),
        LEVELS | NOISE | VALUE | WEIBULL,
        design=entering_late,
        landmark=3,
        later=5,
    ),
    "centres": Kind(
        f"{LEVEL} + (1 | site)",
        surv("value(y) + (1 | site)"),
        LEVELS
        | NOISE
        | VALUE
        | WEIBULL
        | {"sd(y.Intercept | site)": 0.4, "sd(event.Intercept | site)": 0.4}
        | {
            f"{part}.site[{k}]": x
            for part, seed in (("y", 1), ("event", 2))
            for k, x in enumerate(np.random.default_rng(seed).normal(0, 0.4, 12))
        },
        design=lambda table, rng: on_study(table, rng).assign(site=rng.integers(12, size=len(table))),
    ),
    "start-stop rows": Kind(
        LEVEL,
        surv("exposed + value(y)", "entry, years, died"),
        LEVELS | NOISE | VALUE | WEIBULL | {"event.exposed": 1.0, "baseline.log_rate": -3.5},
        design=switching,
    ),
    "start-stop rows, Cox, an effect that changes": Kind(
        LEVEL,
        surv("exposed + x:t + value(y)", "entry, years, died"),
        LEVELS | NOISE | VALUE | WEIBULL | {"event.exposed": 0.6, "event.x:t": -0.1, "baseline.log_rate": -3.3},
        {"baseline": "cox"},
        design=switching,
    ),
    "drift": Kind(
        f"{LEVEL} + drift(knots = 6, range = 8, transient = FALSE)",
        surv(),
        LEVELS | NOISE | VALUE | WEIBULL | {"y.drift": 0.4},
        times=(0, 0.25, 0.5, 1, 1.5, 2, 3, 4, 5, 6, 8),
    ),
    "competing causes": Kind(
        LEVEL, CAUSES, LEVELS | NOISE | BY_CAUSE, {"baseline": {"death": "weibull", "graft": "cox"}}
    ),
    "curve": Kind(decay(), surv(), DECAY | VALUE | WEIBULL | {"baseline.log_rate": -3.8}, times=(0, 0.5, 1, 2, 4, 6)),
    "curve before follow-up, NUTS": before("nuts", model_options={}),
    "two-stage": before("two-stage"),
    "plug-in": before("plug-in"),
    "two-stage, as published": before("two-stage-published"),
    "binary outcome": before("two-stage", **BINARY),
}
