"""Cohorts, models and measuring tools for the benchmarks. Each measurement runs alone in a new process."""

import multiprocessing
import os
import re
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd

import jmstan as jm

HERE = Path(__file__).parent
SHARED = Path(os.environ.get("JMSTAN_SHARED", HERE.parents[1] / "shared"))
RESULTS = Path(os.environ.get("JMSTAN_RESULTS", HERE.parent / "results")) / "benchmarks"
LAWS = {"n": "normal", "t": "t"}
LINES = {
    "pbc": ("bili", "year", "Surv(years, death) ~ trt + age"),
    "graft": ("scr", "year", "Surv(years, failure) ~ scr3 + ar + age + cv + aci + p2008 + gr"),
    "renal": ("gfr", "years", "Surv(fuyears, failure) ~ age + weight"),
}


class Missing(Exception):
    """A peer or a cohort that the project does not ship is not here."""


def shared(name):
    if not (SHARED / name).exists():
        raise Missing(f"needs {name}; set JMSTAN_SHARED to the folder that holds it")
    return SHARED / name


def tables(case):
    """A case such as "pbc nn slope" or "graft:25000 nn slope"; a size asks for a new simulated cohort."""
    name, _, size = case.split()[0].partition(":")
    if size:
        prefix = RESULTS / f"graft-{size}"
        subprocess.run(
            [sys.executable, shared("tools/simulate_graft.py"), size, "7", prefix], capture_output=True, check=True
        )
        return pd.read_csv(f"{prefix}_visits.csv"), pd.read_csv(f"{prefix}_subjects.csv")
    if name == "pbc":
        return jm.datasets.pbc()
    subjects = pd.read_csv(shared(f"data/{name}_subjects.csv"))
    if name != "renal":
        return pd.read_csv(shared(f"data/{name}_visits.csv")), subjects
    parts = [pd.read_csv(shared(f"data/renal_{part}.csv.gz")) for part in ("gfr", "haem", "prot")]
    return {part.columns[-1]: part for part in parts} if "markers" in case else parts[0], subjects


def model(case, **options):
    name, *words = case.split()
    if name == "perfusion":
        return jm.datasets.perfusion_model(**options)
    marker, clock, event = LINES[name.partition(":")[0]]
    course = f"ns({clock}, 3)" if "spline" in words else clock
    markers, links = (
        [f"log({marker}) ~ {course} + ({course} | id)"],
        [f"value({marker})"] + [f"slope({marker})"] * ("slope" in words),
    )
    if "markers" in words:
        second, third = ("albumin", "hepato") if name == "pbc" else ("haematocrit", "proteinuria")
        markers += [
            f"{second} ~ {clock} + ({clock} | id)",
            jm.Marker(f"{third} ~ {clock} + (1 | id)", family="bernoulli"),
        ]
        links += [f"value({second})", f"value({third})"]
    event = " + ".join([event, *links])
    if "competing" in words:
        event = {cause: event.replace("death", f'status == "{cause}"') for cause in ("death", "transplant")}
    return jm.JointModel(markers, event, clock, effects=LAWS[words[0][0]], errors=LAWS[words[0][1]], **options)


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
    for module in ("jmstan.inference.fitting", "arviz_stats.base", "stanli"):
        __import__(module)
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


def prototype(case):
    printed = subprocess.run(
        [sys.executable, shared("spike/linear.py"), *case.split()], capture_output=True, text=True, check=True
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
