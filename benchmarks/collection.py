"""The plain programs beside the fast one: the same posterior on both engines, and the speed of each.

usage: python -m benchmarks.collection [PROGRAM ...]     compare; the exit code is 1 if a check fails
       python -m benchmarks.collection --larger          the same on 1,000 simulated grafts, with stanli alone
       python -m benchmarks.collection --examples        write stan_models/examples/ anew
"""

import os
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import cmdstanpy
import numpy as np
import pandas as pd

import jmstan as jm
from benchmarks.measure import show, timed
from jmstan.inference.diagnostics import mixing_table
from jmstan.output.stan_files import to_stan
from jmstan.stan.engines import ENGINES
from jmstan.stan.engines.cmdstan_build import executable
from jmstan.stan.engines.stanli_engine import claim_tape
from jmstan.stan.program import stan_source
from jmstan.support.resources import STAN_MODELS

PATIENTS, GRAFTS, KIDNEYS, ERROR_VARIANCE = 100, 1000, 150, 0.25
WARMUP, DRAWS = 500, 2000
R_HAT, ESS, MOST_Z = 1.01, 400, 4.0


def example(name):
    """The model and tables behind a program's example data, or a larger case."""
    if name == "gaussian-graft":
        return replace(jm.datasets.GRAFT_MODEL, effects="normal", errors="normal"), *jm.datasets.graft(GRAFTS)
    if name == "nonlinear":
        return jm.datasets.perfusion_model(priors="murawska"), *jm.datasets.perfusion(KIDNEYS, ERROR_VARIANCE)
    links, options = {
        "gaussian": ("value(bili) + slope(bili)", {}),
        "robust": ("value(bili) + slope(bili)", {"effects": "t", "errors": "t", "priors": "asar"}),
        "robust-nt": ("value(bili) + slope(bili)", {"errors": "t", "priors": "asar"}),
        "robust-tn": ("value(bili) + slope(bili)", {"effects": "t", "priors": "asar"}),
        "piecewise": ("value(bili)", {"baseline": "piecewise"}),
        "cox": ("value(bili)", {"baseline": "cox"}),
        "drift": ("value(bili)", {}),
    }[name]
    event = f"Surv(years, death) ~ trt + age + {links}"
    marker = "log(bili) ~ year + (year | id)" + " + drift(knots = 8)" * (name == "drift")
    model = jm.JointModel(marker, event, time="year", **options)
    return model, *(table[table.id <= PATIENTS] for table in jm.datasets.pbc())


def write_example(name, folder):
    model, *tables = example(name)
    files = to_stan(model, folder, *tables)
    assert files.program == f"{name.partition('-')[0]}.stan", files
    return files


def run_plain(files, engine, use_inits):
    """Four chains from random starts, as in the README, or on stanli from inits.json. Compiling is not counted."""
    source, data = (STAN_MODELS / files.program).read_text("utf-8"), files.folder / "data.json"
    if engine == "stanli":
        claim_tape()  # or the fits that follow would go to a child process
        import stanli

        program = stanli.Model(stan_code=source, data=data)
        inits = program.unconstrain(files.folder / "inits.json") if use_inits else None
        run, seconds = timed(
            lambda: program.sample(seed=1, inits=inits, warmup=WARMUP, samples=DRAWS, parallel_chains=1, refresh=0)
        )
        columns, draws, divergences = run.names, run.draws(), run.divergences
    else:
        program = cmdstanpy.CmdStanModel(exe_file=executable(source))
        lengths = {"iter_warmup": WARMUP, "iter_sampling": DRAWS}
        with cmdstanpy.disable_logging():
            run, seconds = timed(
                lambda: program.sample(
                    data, seed=1, parallel_chains=1, show_progress=False, output_dir=files.folder, **lengths
                )
            )
        columns, draws, divergences = run.column_names, run.draws().swapaxes(0, 1), run.divergences
    named = {name: draws[:, :, list(columns).index(element)] for element, name in files.names.items()}
    return named, draws[:, :, list(columns).index("survival[2]")].mean(), int(sum(divergences)), seconds


def run_fast(name, files, engine):
    model, visits, subjects = example(name)
    # An unmeasured short fit, so that translating and compiling are not counted.
    short = model.fit(visits, subjects, seed=1, draws=10, mend=False, require_convergence=False)
    if engine == "cmdstan":
        executable(stan_source(short.frozen))
    fit, seconds = timed(lambda: model.fit(visits, subjects, seed=1, engine=engine, cores=1, require_convergence=False))
    data = pd.read_json(files.folder / "data.json", typ="series", precise_float=True)
    who = subjects.sort_values("id").iloc[[data.who - 1]]
    history = visits[visits.id.isin(who.id)], who.drop(columns=["years", "death", "failure"], errors="ignore")
    risk = fit.predict(*history, landmark=data["T"][data.who - 1], horizon=data.horizon[1], seed=1).risk.item()
    named = {name: fit.draws.parameters[name] for name in files.names.values()}
    return named, 1 - risk, fit.diagnostics.divergences, seconds


def summarise(draws):
    moments = {"mean": {k: x.mean() for k, x in draws.items()}, "sd": {k: x.std() for k, x in draws.items()}}
    return pd.DataFrame(moments).join(mixing_table(draws))


def compare(name, engines=ENGINES, use_inits=False):
    """Each run against the first. z is the largest gap between two means, in its Monte Carlo standard errors."""
    rows, reference = {}, None
    for engine in engines:
        with tempfile.TemporaryDirectory() as folder:
            files = write_example(name, Path(folder))
            runs = {"fast": run_fast(name, files, engine), "plain": run_plain(files, engine, use_inits)}
        for kind, (draws, survival, divergences, seconds) in runs.items():
            found = summarise(draws)
            reference = found if reference is None else reference
            error = np.sqrt(found.sd**2 / found.ess_bulk + reference.sd**2 / reference.ess_bulk)
            rows[f"{kind}, {engine}"] = {
                "ESS/s": found.ess_bulk.min() / seconds,
                "CPU s": seconds,
                "ESS": found.ess_bulk.min(),
                "R-hat": found.r_hat.max(),
                "divergences": divergences,
                "z": (abs(found["mean"] - reference["mean"]) / error).max(),
                "SD ratio": np.exp(abs(np.log(found.sd / reference.sd)).max()),
                "survival": survival,
            }
    table = pd.DataFrame.from_dict(rows, orient="index")
    table["passes"] = (table["R-hat"] < R_HAT) & (table.ESS > ESS) & (table.divergences == 0) & (table.z < MOST_Z)
    show(name, table)
    return table.passes.all()


if __name__ == "__main__":
    programs = sorted(path.stem for path in STAN_MODELS.glob("*.stan"))
    cases = [*programs, "robust-nt", "robust-tn"]
    if sys.argv[1:] == ["--examples"]:
        for name in programs:
            with tempfile.TemporaryDirectory() as folder:
                shutil.copy(write_example(name, folder).folder / "data.json", STAN_MODELS / "examples" / f"{name}.json")
    elif sys.argv[1:] == ["--larger"]:
        # From random starts the chains fail on this cohort.
        sys.exit(not compare("gaussian-graft", ["stanli"], use_inits=True))
    elif not set(sys.argv[1:]) <= set(cases):
        sys.exit(f"The programs are: {' '.join(cases)}")
    else:
        passed = [compare(name) for name in sys.argv[1:] or cases]
        sys.exit(not all(passed))
