"""The bias and coverage of both delayed-entry likelihoods on simulated cohorts that lose those who fail before entry.

usage: python studies/delayed_entry.py [COHORTS]     Resumable.
"""

import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import jmstan as jm

RESULTS = Path(os.environ.get("JMSTAN_RESULTS", Path(__file__).parents[1] / "results")) / "delayed-entry"
SUBJECTS, LATEST_ENTRIES = 400, (0, 3, 8)
MODEL = jm.JointModel("y ~ year + (year | id)", "Surv(entry, years, death) ~ x + value(y)", time="year")
# Near the PBC fit.
TRUTH = pd.Series(
    {"y.Intercept": 0.5, "y.year": 0.18, "y.sigma": 0.35, "sd(y.Intercept)": 1.0, "sd(y.year)": 0.18}
    | {"cor(y.Intercept, y.year)": 0.4, "event.x": 0.5, "event.value(y)": 1.3}
    | {"baseline.log_rate": -5.0, "baseline.shape": 1.1}
)


def cohort(latest, seed):
    rng = np.random.default_rng([seed, 1])
    subjects = pd.DataFrame(
        {"id": range(SUBJECTS), "entry": rng.uniform(0, latest, SUBJECTS), "x": rng.integers(2, size=SUBJECTS)}
    )
    visits = subjects.merge(pd.DataFrame({"year": np.arange(8.0)}), how="cross").eval("year = year + entry")[
        ["id", "year"]
    ]
    return jm.simulate(MODEL, TRUTH, subjects=subjects, times=visits, follow_up=subjects.entry + 8, seed=seed)


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 40
    tables = []
    for entry, entries in {"marginal": LATEST_ENTRIES, "conditional": LATEST_ENTRIES[-1:]}.items():
        cohorts = {f"{entry}, {x}: {seed}": partial(cohort, x, seed) for x in entries for seed in range(count)}
        options = {"draws": 250, "save_fits": False, "workers": int(os.environ.get("WORKERS", 0)) or None}
        tables.append(jm.batch(replace(MODEL, entry=entry), cohorts, RESULTS / entry, **options))
    table = pd.concat(tables, ignore_index=True)
    truth = table.parameter.map(TRUTH)
    table = table.assign(design=table.cohort.str.split(":").str[0], error=table["mean"] - truth)
    table["held"] = truth.between(table["q2.5"], table["q97.5"])
    fits = table.drop_duplicates("cohort").groupby("design")
    overall = {"converged": fits.converged.sum(), "lost before entry": 1 - fits.subjects.mean() / SUBJECTS}
    print(pd.DataFrame(overall).assign(coverage=table.groupby("design").held.mean()))
    errors = table.groupby(["parameter", "design"], sort=False).error
    cells = errors.mean().map("{:+.3f}".format) + errors.sem().map(" ({:.3f})".format)
    print(cells.unstack().assign(truth=TRUTH).to_string())
