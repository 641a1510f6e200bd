"""How often `check_model` passes a true model, and how often it finds a planted fault, on simulated cohorts.

usage: python -m studies.verdict [COHORTS OF EACH KIND]     Resumable.
"""

import hashlib
import os
import sys
import time
import warnings
from dataclasses import replace
from pathlib import Path

import pandas as pd

import jmstan as jm
from tests import kinds
from tests.misfits import MISFITS, PLAIN, varied

RESULTS = Path(os.environ.get("JMSTAN_RESULTS", Path(__file__).parents[1] / "results")) / "verdict"
KINDS = kinds.KINDS | {
    "heavy dropout": varied({"event.value(y)": 2.0}),
    "fifty visits": replace(PLAIN, times=tuple(k / 6 for k in range(50))),
    "a rare finding": kinds.family("bernoulli", {"y.Intercept": -4.0, "baseline.log_rate": -0.5}),
}
SIZES = (300, 100, 300, 600)
# Short chains: the checks use at most a hundred draws.
SAMPLING = {"chains": 1, "warmup": 100, "cores": 1}


def judged(name, seed):
    if name in KINDS:
        kind, size = KINDS[name], SIZES[seed % len(SIZES)]
        tables = jm.simulate(kind.source, kind.truth, **kind.plan(size, seed), seed=seed)
    else:
        kind, size = MISFITS[name].fitted, 300
        tables = MISFITS[name].cohort(size, seed)
    options = kind.fit_options if kind.fit_options.get("method", "nuts") != "nuts" else SAMPLING
    fit = kind.model.fit(*tables, seed=seed, draws=200, mend=False, require_convergence=False, **options)
    started = time.process_time()
    return fit.check_model().assign(name=name, seed=seed, subjects=size, seconds=time.process_time() - started)


def stored(name, seed):
    path = RESULTS / f"{hashlib.sha256(name.encode()).hexdigest()[:12]}-{seed}.csv"
    if not path.exists():
        judged(name, seed).to_csv(partial := path.with_suffix(".partial"), index=False)
        partial.replace(path)
    return pd.read_csv(path, keep_default_na=False)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # the fits' notes
    RESULTS.mkdir(parents=True, exist_ok=True)
    seeds = range(201, 201 + (int(sys.argv[1]) if sys.argv[1:] else 5))
    table = pd.concat(stored(name, seed) for seed in seeds for name in (*MISFITS, *KINDS))
    true, planted = table[table.name.isin(KINDS)], table[table.name.isin(MISFITS)]
    cohorts = true.groupby(["name", "seed"], sort=False).agg({"passes": "all", "subjects": "first", "seconds": "first"})
    print(f"True models: {cohorts.passes.sum()} of {len(cohorts)} pass every check.")
    for by in ("name", "subjects"):
        print(cohorts.groupby(by, sort=False).agg({"passes": ["sum", "size"], "seconds": "mean"}).round(2), end="\n\n")
    print(true.groupby("check", sort=False).passes.agg(["sum", "size"]), end="\n\n")
    print(f"Planted faults: how many of {len(seeds)} cohorts fail each check.")
    print((~planted.passes).groupby([planted.name, planted.check], sort=False).sum().unstack().to_string())
