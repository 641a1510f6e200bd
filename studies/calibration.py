"""Simulation-based calibration: is the true value's rank among the posterior draws uniform?

usage: python studies/calibration.py [COHORTS]     Resumable. Writes docs/images/ranks-*.png and prints a table.
"""

import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

import jmstan as jm

ROOT = Path(__file__).parents[1]
RESULTS = Path(os.environ.get("JMSTAN_RESULTS", ROOT / "results")) / "calibration"
SUBJECTS, RANKS, BINS = 50, 99, 10

# Default priors depend on the data, so every prior is given by name.
SHARED = {"baseline.shape": "lognormal(0, 0.25)", "cor": "lkj(3)"}
LINEAR = jm.JointModel(
    "y ~ year + (year | id)",
    "Surv(years, event) ~ x + value(y) + slope(y)",
    time="year",
    priors=SHARED
    | {"y.Intercept": "normal(0, 0.5)", "y.year": "normal(0.1, 0.1)", "y.sigma": "lognormal(-1, 0.3)"}
    | {"sd(y.Intercept)": "lognormal(-0.3, 0.3)", "sd(y.year)": "lognormal(-1.7, 0.3)", "event.x": "normal(0, 0.5)"}
    | {
        "event.value(y)": "normal(0.5, 0.4)",
        "event.slope(y)": "normal(0, 1)",
        "baseline.log_rate": "normal(-2.3, 0.4)",
    },
)
DF = {"y.df": "gamma(4, 0.5)", "effects.df": "gamma(4, 0.4)"}
CURVE = SHARED | {
    "rr.sigma": "lognormal(-1, 0.3)",
    "sd": "lognormal(-0.8, 0.3)",
    "baseline.log_rate": "normal(-0.5, 0.4)",
}
for name, mean in [("phi1", 0), ("phi2", 1), ("phi3", 0)]:
    CURVE |= {f"{name}.Intercept": f"normal({mean}, 0.3)", f"event.{name}": "normal(0, 0.5)"}
MODELS = {
    "normal": (LINEAR, np.arange(6)),
    "robust": (replace(LINEAR, effects="t", errors="t", priors=LINEAR.priors | DF), np.arange(6)),
    "curve": (jm.datasets.perfusion_model(priors=CURVE), jm.datasets.PERFUSION_HOURS),
}


def cohort(model, times, truth, seed):
    rng = np.random.default_rng([seed, 1])
    subjects = pd.DataFrame({"x": rng.integers(2, size=SUBJECTS)})
    return jm.simulate(model, truth, subjects=subjects, times=times, follow_up=rng.uniform(2, 8, SUBJECTS), seed=seed)


def ranks_of(name, count):
    model, times = MODELS[name]
    # A prior-only run needs a cohort's layout, and no more of it.
    layout = pd.DataFrame({"id": range(9), "years": 9, "event": 1, "failure": 1, "x": np.arange(9) % 2})
    visits = jm.datasets.perfusion(9)[0].eval("id = id - 1").eval("y = rr").eval("year = hour")
    prior = (
        model.fit(visits, layout, prior_only=True, chains=1, draws=10_000, seed=1)
        .idata.prior.to_dataset()
        .to_dataframe()
    )
    truths = prior.reset_index(drop=True)[:count]
    cohorts = {number: partial(cohort, model, times, truth, number) for number, truth in truths.iterrows()}
    table = jm.batch(model, cohorts, RESULTS / name, draws=250, workers=int(os.environ.get("WORKERS", 0)) or None)
    fits = table.drop_duplicates("cohort")
    ranks = []
    for row in fits[fits.status != "failed"].itertuples():
        draws = jm.load(RESULTS / name / row.file).idata.posterior.to_dataset().to_dataframe()
        ranks.append((draws.iloc[np.arange(RANKS) * len(draws) // RANKS] < truths.loc[int(row.cohort)]).sum())
    return pd.DataFrame(ranks), fits.status.value_counts()


def plot(name, ranks):
    rows = -(-ranks.shape[1] // 5)
    figure, panels = plt.subplots(
        rows, 5, figsize=(11, 1.7 * rows + 0.3), layout="constrained", sharex=True, sharey=True
    )
    for ax, parameter in zip(panels.flat, ranks, strict=False):
        ax.axhspan(*stats.binom(len(ranks), 1 / BINS).interval(0.99), color="0.88")
        ax.hist(ranks[parameter], BINS, range=(0, RANKS + 1), color="#0072B2", alpha=0.8, rwidth=0.9)
        ax.set_title(parameter, fontsize=8)
    for ax in panels.flat[ranks.shape[1] :]:
        ax.remove()
    figure.suptitle(
        f"Ranks of the true values in {len(ranks)} simulated cohorts; the band holds 99% of bars", fontsize=10
    )
    figure.savefig(ROOT / "docs" / "images" / f"ranks-{name}.png", dpi=80)


if __name__ == "__main__":
    for name in MODELS:
        ranks, statuses = ranks_of(name, int(sys.argv[1]) if sys.argv[1:] else 200)
        plot(name, ranks)
        p_values = ranks.apply(lambda x: stats.chisquare(np.histogram(x, BINS, (0, RANKS + 1))[0]).pvalue)
        print(f"{name}: {statuses.to_dict()}")
        print(f"  of {len(p_values)} p-values the smallest is {p_values.min():.3f} ({p_values.idxmin()})")
