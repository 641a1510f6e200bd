"""Bias and coverage over simulated cohorts, for rows of tests/kinds.py.

usage: python -m studies.recovery [COHORTS [KIND ...]]     Resumable.
"""

import os
import re
import sys
from functools import partial
from pathlib import Path

import pandas as pd
from scipy import stats

import jmstan as jm
from tests.kinds import KINDS

RESULTS = Path(os.environ.get("JMSTAN_RESULTS", Path(__file__).parents[1] / "results")) / "recovery"
SUBJECTS = 300
STUDIED = ("offsets", "a spline of the value, and a change", "intervals", "variability", "centres")


def cohort(name, seed):
    kind = KINDS[name]
    truth = {key: value for key, value in kind.truth.items() if ".site[" not in key}  # each cohort has new centres
    return jm.simulate(kind.source, truth, **kind.plan(SUBJECTS, seed), seed=seed)


def recovery(name, count):
    """By parameter. A bias is in posterior SDs, and `z` is in its own Monte Carlo errors."""
    kind, cohorts = KINDS[name], {seed: partial(cohort, name, seed) for seed in range(count)}
    options = {"chains": 2, "draws": 400, "workers": int(os.environ.get("WORKERS", 0)) or None}
    table = jm.batch(kind.model, cohorts, RESULTS / re.sub(r"\W+", "-", name), save_fits=False, **options)
    print(f"\n{name}: {table.groupby('cohort').converged.all().sum()} of {count} fits converged; all are counted")
    table = table.assign(truth=table.parameter.map(kind.truth)).dropna(subset="truth")
    table = table.assign(error=table["mean"] - table.truth, held=table.truth.between(table["q2.5"], table["q97.5"]))
    rows = table.groupby("parameter", sort=False)
    columns = {"bias": rows.error.mean() / rows.sd.mean(), "z": rows.error.mean() / rows.error.sem()}
    return pd.DataFrame({"truth": rows.truth.first(), **columns, "coverage": rows.held.mean()})


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 100
    low, high = (x / count for x in stats.binom.interval(0.99, count, 0.95))
    print(f"At nominal coverage, 99% of parameters have from {low:.2f} to {high:.2f}.")
    for name in sys.argv[2:] or STUDIED:
        found = recovery(name, count)
        print(f"{found.round(3).to_string()}\nMean coverage {found.coverage.mean():.3f}", flush=True)
