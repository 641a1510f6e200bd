"""Models and cohorts that several test files use."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jmstan as jm
from jmstan.inference.draws import Draws

REFERENCE = Path(__file__).parent / "reference"
SHARED = Path(os.environ.get("JMSTAN_SHARED", Path(__file__).parents[2] / "shared"))
LINE = "log(bili) ~ year + (year | id)"
# For tests of plumbing, which need draws but not convergence.
QUICK = {"seed": 1, "chains": 2, "draws": 64, "warmup": 45, "mend": False, "require_convergence": False}


def pbc_model(terms="value(bili)", markers=LINE, **options):
    return jm.JointModel(markers, f"Surv(years, death) ~ trt + age + {terms}", time="year", **options)


def shared_table(name):
    if not (path := SHARED / "data" / name).exists():
        pytest.skip(f"needs {name}, which the project does not ship; set JMSTAN_SHARED to its folder")
    return pd.read_csv(path)


def small_pbc(count=60):
    visits, subjects = jm.datasets.pbc()
    return visits[visits.id <= count].copy(), subjects[subjects.id <= count].copy()


def rich_pbc(count=60):
    """Part of PBC with simulated extras: an entry time, counts, and covariates that change."""
    visits, subjects = small_pbc(count)
    rng = np.random.default_rng(5)
    subjects["entry"] = subjects.years * rng.uniform(0, 0.6, count) * (rng.random(count) < 0.7)
    subjects["switch"] = rng.uniform(0.5, 6, count)
    subjects["site"] = np.resize(["north", "south", "west"], count)
    visits["dose"] = rng.integers(0, 3, len(visits)).astype(float)
    visits["spots"] = rng.poisson(1 + visits.bili / 2)
    visits["tried"] = rng.integers(1, 6, len(visits))
    visits["passed"] = rng.binomial(visits.tried, 1 / (1 + visits.bili))
    return visits, subjects


def inspected_yearly(subjects):
    """With each death only known to its year, (lo, hi], but for every fifth subject's."""
    hidden = (subjects.death == 1) & (subjects.id % 5 > 0)
    lo = subjects.years.mask(hidden, np.floor(subjects.years))
    return subjects.assign(lo=lo, hi=(lo + hidden).where(subjects.death == 1))


def start_stop(subjects):
    """Each subject's follow-up cut at `switch`, where the covariate `exposed` turns on."""
    cut = subjects[(subjects.entry < subjects.switch) & (subjects.switch < subjects.years)]
    before = cut.assign(years=cut.switch, death=0, status="censored", exposed=0)
    rest = subjects.assign(entry=subjects.entry.where(~subjects.id.isin(cut.id), subjects.switch))
    return pd.concat([before, rest.assign(exposed=(rest.entry >= rest.switch) * 1)], ignore_index=True)


def with_parameters(fit, values):
    """The fit with its posterior replaced: a number is held fixed, and an array gives the draws."""
    means = {name: x.mean(axis=0) for name, x in fit.draws.flat.items()} | values
    size = max([1, *(len(x) for x in values.values() if np.ndim(x))])
    shapes = {name: (1, size, *x.shape[1:]) for name, x in fit.draws.flat.items()}
    return replace(fit, draws=Draws({name: np.broadcast_to(x, shapes[name]) for name, x in means.items()}))


def one(table, subject):
    return table[table.id == subject]
