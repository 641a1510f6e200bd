"""The benchmarks' cohorts and models."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import jmstan as jm

HERE = Path(__file__).parent
SHARED = Path(os.environ.get("JMSTAN_SHARED", HERE.parents[1] / "shared"))
RESULTS = Path(os.environ.get("JMSTAN_RESULTS", HERE.parent / "results")) / "benchmarks"
SHORT = {"draws": 250, "mend": False, "require_convergence": False}
LAWS = {"n": "normal", "t": "t", "s": "subject-t"}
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


def files(case):
    """A simulated cohort's visits and subjects. They are made once, and kept."""
    name, _, size = case.split()[0].partition(":")
    course = "spline" if "spline" in case else "line"
    prefix = RESULTS / f"{name}-{size}-{course}"
    paths = [Path(f"{prefix}_{table}.csv") for table in ("visits", "subjects")]
    if paths[1].exists():
        return paths
    if name == "graft":
        command = [sys.executable, shared("tools/simulate_graft.py"), size, "7", prefix]
        subprocess.run(command, capture_output=True, check=True)
        return paths
    # From the robust model as fitted to PBC, so that the tails are as heavy as a real cohort's.
    visits, subjects = jm.datasets.pbc()
    source = model(f"pbc tt slope {course}").fit(visits, subjects, seed=1, **SHORT)
    covariates = subjects[["trt", "age"]].sample(int(size), replace=True, random_state=7)
    follow_up = np.random.default_rng([7, 1]).uniform(2, 14, int(size))
    drawn = jm.simulate(source, subjects=covariates, times=[0, 0.5, *range(1, 14)], follow_up=follow_up, seed=7)
    for table, path in zip(drawn, paths, strict=True):
        table.to_csv(path, index=False)
    return paths


def tables(case):
    """A case such as "pbc nn slope" or "graft:25000 nn slope"; a size asks for a new simulated cohort."""
    name, _, size = case.split()[0].partition(":")
    if size:
        return tuple(map(pd.read_csv, files(case)))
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
    if "drift" in words:
        markers[0] += " + drift()"
    elif "walk" in words:  # the terms of the prototype; the last word is the number of knots
        markers[0] += f" + drift(knots = {words[-1]}, range = Inf, transient = FALSE)"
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
