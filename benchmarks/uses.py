"""What follows a fit: prediction, the other features, batches and the command line."""

import shutil
import subprocess
import sys
import time

import numpy as np
import pandas as pd

import jmstan as jm
from benchmarks.cases import RESULTS, SHORT, files, model, shared, tables
from benchmarks.fits import against_prototype
from benchmarks.measure import alone, fit, in_r, peak_gigabytes, show, timed
from jmstan.cli import NOT_CONVERGED

GRAFT_FIT = RESULTS / "graft tt slope.nc"


def _predict(size):
    fitted, (visits, subjects) = jm.load(GRAFT_FIT), tables(f"graft:{size}")
    table, seconds = timed(lambda: fitted.predict(visits, subjects, landmark=range(1, 7), horizon=5))
    alone_times = []
    for subject in subjects.id[:20]:
        start = time.perf_counter()
        fitted.predict(visits[visits.id == subject], subjects[subjects.id == subject], landmark=3, horizon=5)
        alone_times.append(time.perf_counter() - start)
    return {
        **{
            "CPU s": seconds,
            "ms each": 1000 * seconds / len(table),
            "GB": peak_gigabytes(),
            "median mcse": table.mcse.median(),
        },
        **{"poor": table.flag.str.contains("poor").sum(), "one patient s": np.median(alone_times)},
    }


def prototype_and_prediction():
    budget = against_prototype()["graft tt slope"]["prototype CPU s"]
    row = alone(_predict, 2523)
    show(
        "Six landmarks for 2,523 simulated subjects, t-t",
        {2523: {"of the prototype's fit": row["CPU s"] / budget, **row}},
    )


def prediction():
    if not GRAFT_FIT.exists():
        alone(fit, "graft tt slope", GRAFT_FIT, priors="asar")
    rows = {size: alone(_predict, size) for size in (2523, 25_230)}
    show("Six landmarks for simulated subjects, t-t", rows)
    count, seconds = in_r("jmbayes2.R", "predict slope", "spline", shared("data"), "1")
    theirs = 1000 * seconds / count
    print(f"JMbayes2: {theirs:.1f} ms each, {theirs / rows[2523]['ms each']:.0f} times ours")


def _python(*arguments):
    start = time.perf_counter()
    done, seconds = timed(lambda: subprocess.run([sys.executable, *map(str, arguments)], capture_output=True))
    if done.returncode not in (0, NOT_CONVERGED):
        raise RuntimeError(done.stderr.decode())
    return {"CPU s": seconds, "wall s": time.perf_counter() - start}


def _command(*arguments):
    return _python("-m", "jmstan", *arguments)


def _features(size, course):
    case = f"pbc:{size} nn slope {course}"
    joint, (visits, subjects), paths, file = model(case), tables(case), files(case), RESULTS / "features.nc"
    fitted, fitting = timed(lambda: joint.fit(*paths, seed=1, **SHORT))
    times = {"landmark": [1, 3, 5], "horizon": 5}
    calls = {
        "check files": lambda: joint.check(*paths),
        "save": lambda: fitted.save(file),
        "load and summary": lambda: jm.load(file).summary(),
        "predict": lambda: fitted.predict(visits, subjects, **times),
        "forecast": lambda: fitted.forecast(visits, subjects, landmark=3, times=[4, 6, 8]),
        "evaluate": lambda: fitted.evaluate(visits, subjects, **times).summary(),
        "loo": fitted.loo,
        "residuals": lambda: [fitted.residuals(kind) for kind in ("marginal", "martingale")],
        "predictive checks": lambda: (fitted.check_markers(), fitted.check_survival()),
        "simulate": lambda: jm.simulate(fitted, subjects=subjects, times=range(10), follow_up=10, seed=1),
        "give a loaded fit its data": lambda: jm.load(file).with_data(*paths),
        "report": lambda: fitted.report(RESULTS / "report.html"),
    }
    python = {"short fit": fitting} | {name: timed(call)[1] for name, call in calls.items()}
    joint.to_toml(toml := RESULTS / "model.toml")
    data, window = ["--visits", paths[0], "--subjects", paths[1]], ["--landmark", 1, 3, 5, "--horizon", 5]
    design = ["--subjects", paths[1], "--times", *range(10), "--follow-up", 10]
    commands = {
        "short fit": ["fit", toml, *data, "--seed", 1, "--draws", SHORT["draws"], "--no-mend", "-o", file],
        "check files": ["check", toml, *data],
        "load and summary": ["summary", file],
        "predict": ["predict", file, *data, *window],
        "evaluate": ["evaluate", file, *data, *window],
        "simulate": ["simulate", file, *design, "-o", RESULTS / "simulated"],
        "report": ["report", file, *data, "-o", RESULTS / "report.html"],
    }
    command = {name: _command(*line)["CPU s"] for name, line in commands.items()}
    return {("Python", size): python, ("command", size): command}


def features():
    for course in ("line", "spline"):
        table = pd.DataFrame(alone(_features, 300, course) | alone(_features, 3000, course))
        show(f"CPU seconds by feature and number of simulated subjects, each with a {course}", table)


def _batch():
    joint, (visits, subjects) = model("pbc nn value"), tables("pbc")
    source = joint.fit(visits, subjects, seed=1)
    cohorts = {
        n: jm.simulate(source, subjects=subjects, times=range(14), follow_up=subjects.years + 2, seed=n)
        for n in range(20)
    }
    shutil.rmtree(RESULTS / "batch", ignore_errors=True)
    start = time.perf_counter()
    table, together = timed(lambda: jm.batch(joint, cohorts, RESULTS / "batch"))
    wall, seeds = time.perf_counter() - start, table.groupby("cohort").seed.first()
    apart = sum(timed(lambda n=n: joint.fit(*cohorts[n], seed=int(seeds[str(n)])))[1] for n in cohorts)
    return {
        "of the single fits": together / apart,
        "CPU s": together,
        "single fits' CPU s": apart,
        "busy cores": together / wall,
    }


def batch_and_command_line():
    show("A batch of 20 simulated cohorts of PBC's size", {"batch": alone(_batch)})
    model("pbc nn value").to_toml(toml := RESULTS / "model.toml")
    for table, name in zip(tables("pbc"), ("visits", "subjects"), strict=True):
        table.to_csv(RESULTS / f"{name}.csv", index=False)
    data = ["--visits", RESULTS / "visits.csv", "--subjects", RESULTS / "subjects.csv", "--seed", 1]
    rows = {
        "Python": alone(fit, "pbc nn value"),
        "command": _command("fit", toml, *data, "-o", RESULTS / "fit.nc"),
        "--help": _command("--help"),
        "import": _python("-c", "import jmstan"),
        "import, with all that a fit needs": _python("-c", "import jmstan.inference.fitting, arviz_stats.base, stanli"),
    }
    show("One fit", {name: {key: row[key] for key in ("CPU s", "wall s")} for name, row in rows.items()})
