"""Simulated cohorts with one planted fault each, and the check and remedy that `check_model` should give for it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

import jmstan as jm
from tests.kinds import LEVEL, LEVELS, LINE, LINES, NOISE, VALUE, WEIBULL, Kind, family, surv

PLAIN = Kind(LINE, surv(), LINES | NOISE | VALUE | WEIBULL)


@dataclass(frozen=True)
class Misfit:
    """Data of the `true` kind, with `added` to the marker, are fitted as the `fitted` one."""

    check: str
    remedy: str
    true: Kind = PLAIN
    added: Callable = field(default=lambda visits, rng: 0)
    fitted: Kind = PLAIN

    def cohort(self, size, seed):
        visits, subjects = jm.simulate(self.true.source, self.true.truth, **self.true.plan(size, seed), seed=seed)
        return visits.assign(y=visits.y + self.added(visits, np.random.default_rng([seed, 2]))), subjects


def varied(truth, **options):
    return replace(PLAIN, truth=PLAIN.truth | truth, model_options=options)


def walk(sd):
    """A random walk over each subject's yearly visits."""
    return lambda visits, rng: visits.assign(step=rng.normal(0, sd, len(visits))).groupby("id").step.cumsum()


def bend(size):
    """A fall over the first year or two."""
    return lambda visits, rng: size * np.exp(-visits.t)


RATES = {f"baseline.log_rate[{k}]": rate for k, rate in enumerate([-2.0, -4.5, -2.2], 1)}
BATHTUB = Kind(LINE, surv(), LINES | NOISE | VALUE | RATES, {"baseline": jm.Piecewise([1.5, 4])})
LEVEL_ONLY = Kind(LEVEL, surv(), LEVELS | NOISE | VALUE | WEIBULL)
COUNTS = {"y.dispersion": 3.0, "y.Intercept": 1.0, "event.value(y)": 0.6}

MISFITS = {
    "a random walk": Misfit("serial correlation", "drift()", varied({"y.sigma": 0.2}), walk(0.35)),
    "slopes that vary": Misfit("serial correlation", "(t | id)", fitted=LEVEL_ONLY),
    "t(3) errors": Misfit("heavy tails", 'errors="t"', varied({}, errors="t(3)")),
    "t(3) effects": Misfit("heavy tails", 'effects="t"', varied({}, effects="t(3)")),
    "overdispersed counts": Misfit(
        "heavy tails", "negative-binomial", family("negative-binomial", COUNTS), fitted=family("poisson")
    ),
    "a mean that bends": Misfit("mean over time", "ns(t, 3)", added=bend(0.6)),
    "errors that grow": Misfit(
        "heavy tails", 'errors="t"', added=lambda visits, rng: rng.normal(size=len(visits)) * 0.8 * (visits.t > 2)
    ),
    "a bathtub hazard": Misfit("survival", 'baseline="spline"', BATHTUB),
}
