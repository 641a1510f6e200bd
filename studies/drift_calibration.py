"""Simulation-based calibration of the drift model, and its estimate where there is no drift.

usage: python -m studies.drift_calibration [COHORTS]     Resumable. Writes docs/images/ranks-drift.png, prints tables.
"""

import os
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

import jmstan as jm
from studies.calibration import BINS, LINEAR, RANKS, RESULTS, plot

END, SUBJECTS = 6.0, 40
# Close visits early, which show the transient, and then yearly ones.
TIMES = np.r_[0, 0.02, 0.05, 0.1, 0.5, 0.53, 1, 1.02, 2:END, END]
MODEL = replace(
    LINEAR,
    markers="y ~ year + (year | id) + drift(knots = 5)",
    event="Surv(years, event) ~ x + value(y)",
    priors={name: prior for name, prior in LINEAR.priors.items() if "slope" not in name}
    # A uniform prior also replaces a range's default bounds, which depend on the data.
    | {"y.drift": "lognormal(-1.2, 0.4)", "y.drift_range": "uniform(1, 10)", "y.transient_range": "uniform(0.01, 0.1)"},
)
LINE = {"y.Intercept": 0, "y.year": 0.1, "y.sigma": 0.3, "sd(y.Intercept)": 0.8, "sd(y.year)": 0.2}
LINE |= {"cor(y.Intercept, y.year)": 0.2, "event.x": 0.3, "event.value(y)": 0.5}
LINE |= {"baseline.log_rate": -2.5, "baseline.shape": 1}
WORKERS = int(os.environ.get("WORKERS", 0)) or None


def cohort(model, truth, size, seed):
    """Half are followed to the end, so that the fit's knots are the simulation's."""
    rng = np.random.default_rng([seed, 1])
    subjects, follow_up = pd.DataFrame({"x": rng.integers(2, size=size)}), rng.uniform(2, 10, size).clip(max=END)
    return jm.simulate(model, truth, subjects=subjects, times=TIMES, follow_up=follow_up, seed=seed)


def calibrate(count):
    # A prior-only run needs a cohort's layout, and no more of it.
    layout = cohort(replace(MODEL, markers=LINEAR.markers, priors="default"), LINE, SUBJECTS, 0)
    prior = MODEL.fit(*layout, prior_only=True, chains=1, draws=10_000, seed=1)
    truths = prior.idata.prior.to_dataset().to_dataframe().reset_index(drop=True)[:count]
    given = truths.drop(columns="y.transient")
    cohorts = {number: partial(cohort, MODEL, truth, SUBJECTS, number) for number, truth in given.iterrows()}
    fits = jm.batch(MODEL, cohorts, RESULTS / "drift", draws=250, workers=WORKERS).drop_duplicates("cohort")
    found = []
    for row in fits[fits.status != "failed"].itertuples():
        draws = jm.load(RESULTS / "drift" / row.file).idata.posterior.to_dataset().to_dataframe()
        found.append((draws.iloc[np.arange(RANKS) * len(draws) // RANKS] < truths.loc[int(row.cohort)]).sum())
    ranks = pd.DataFrame(found)
    plot("drift", ranks)
    p_values = ranks.apply(lambda x: stats.chisquare(np.histogram(x, BINS, (0, RANKS + 1))[0]).pvalue)
    print(fits.status.value_counts().to_dict(), "\nChi-squared p-values:", p_values.round(3), sep="\n")
    print(f"90% intervals hold {((ranks >= 5) & (ranks < 95)).to_numpy().mean():.1%} of the true values")


def without_drift(count=2, size=200):
    """Straight lines with independent errors, fitted with a drift at the defaults."""
    line = replace(MODEL, markers=LINEAR.markers, priors="default")
    cohorts = {number: partial(cohort, line, LINE, size, number) for number in range(count)}
    model = replace(line, markers=f"{LINEAR.markers} + drift()")
    table = jm.batch(model, cohorts, RESULTS / "no-drift", draws=500, workers=WORKERS)
    print(table[table.parameter.isin(["y.drift", "y.sigma", "event.value(y)"])].drop(columns="file").to_string())


if __name__ == "__main__":
    without_drift()
    calibrate(int(sys.argv[1]) if sys.argv[1:] else 200)
