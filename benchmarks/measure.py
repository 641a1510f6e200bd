"""Measuring tools. Each measurement runs alone in a new process."""

import multiprocessing
import os
import re
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import pandas as pd

from benchmarks.cases import HERE, Missing, model, shared, tables
from jmstan.stan.engines.stanli_engine import claim_tape


def alone(function, *arguments, **keywords):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments, **keywords).result()


def timed(call):
    """The result and its CPU seconds, those of child processes included."""
    before = sum(os.times()[:4])
    result = call()
    return result, sum(os.times()[:4]) - before


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def fit(case, save=None, options=None, **model_options):
    """The whole `fit` call. As for the peers, loading libraries and files is not counted."""
    for module in ("jmstan.inference.fitting", "jmstan.inference.nuts.method", "arviz_stats.base"):
        __import__(module)
    claim_tape()  # a plain import of stanli would send the sampling to a child process
    joint, data, start = model(case, **model_options), tables(case), time.perf_counter()
    fitted, seconds = timed(lambda: joint.fit(*data, **{"seed": 1, "require_convergence": False, **(options or {})}))
    wall, found, steps = time.perf_counter() - start, fitted.diagnostics, fitted.draws.statistics.get("n_steps")
    if save:
        fitted.save(save)
    return {
        "ESS/s": (found.ess_bulk or 0) / seconds,
        "CPU s": seconds,
        "wall s": wall,
        "GB": peak_gigabytes(),
        "steps": None if steps is None else steps.mean(),
        "divergences": found.divergences,
        "converged": fitted.converged,
        "mends": len(found.mends),
    }


def prototype(case, script="linear"):
    printed = subprocess.run(
        [sys.executable, shared(f"spike/{script}.py"), *case.split()], capture_output=True, text=True, check=True
    ).stdout
    return float(printed.split()[-1]), float(re.search(r"cpu ([\d.]+) s", printed)[1])


def in_r(script, *arguments):
    """A count (effective draws or predictions) and its CPU seconds."""
    try:
        printed = subprocess.run(
            ["Rscript", HERE / script, *arguments], capture_output=True, text=True, check=True
        ).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise Missing(f"needs R and the packages that {script} loads: {getattr(error, 'stderr', '')[-300:]}") from None
    count, seconds = map(float, printed.split()[-2:])
    return count, seconds


def show(title, rows):
    table = pd.DataFrame.from_dict(rows, orient="index") if isinstance(rows, dict) else rows
    print(f"\n{title}\n{table.to_string(float_format='{:.4g}'.format)}", flush=True)
