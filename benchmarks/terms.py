"""What a spline association, intervals, own variability, centres and late entry cost, each beside the plain model.

usage: python -m benchmarks.terms
"""

from dataclasses import replace

import numpy as np
import pandas as pd

import jmstan as jm
from benchmarks.measure import alone, show, timed
from jmstan.stan.engines.stanli_engine import claim_tape

SUBJECTS, SEEDS = 2500, 2
LINE, EXACT = "y ~ t + (t | id)", "Surv(years, died) ~ x"
# Near the PBC fit.
TRUTH = {"y.Intercept": 0.5, "y.t": 0.18, "sd(y.Intercept)": 1.0, "sd(y.t)": 0.18, "cor(y.Intercept, y.t)": 0.4}
TRUTH |= {"event.x": 0.5, "event.value(y)": 1.3, "baseline.log_rate": -5.0, "baseline.shape": 1.1}
CONSTANT = {"y.sigma": 0.35}
VARYING = {"y.log_sigma.Intercept": -1.2, "sd(y.log_sigma.Intercept)": 0.45, "event.variability(y)": 0.5}
VARYING |= {"cor(y.Intercept, y.log_sigma.Intercept)": 0.2, "cor(y.t, y.log_sigma.Intercept)": 0.3}
CENTRES, BETWEEN_CENTRES = 30, {"sd(y.Intercept | site)": 0.3, "sd(event.Intercept | site)": 0.3}
LATEST_ENTRY = 8
PLAIN = jm.JointModel(LINE, f"{EXACT} + value(y)", "t")
LATE = replace(PLAIN, event="Surv(entry, years, died) ~ x + value(y)")
MODELS = {
    "plain": PLAIN,
    "spline association": replace(PLAIN, event=f"{EXACT} + ns(value(y), 3)"),
    "intervals": replace(PLAIN, event='Surv(lo, hi, type = "interval2") ~ x + value(y)'),
    "variability": jm.JointModel(jm.Marker(LINE, sigma="1 + (1 | id)"), f"{EXACT} + value(y) + variability(y)", "t"),
    "centres": jm.JointModel(f"{LINE} + (1 | site)", f"{EXACT} + value(y) + (1 | site)", "t"),
    "late entry, conditional": replace(LATE, entry="conditional"),
    "late entry": LATE,
}


def fit(name, seed):
    """Its smallest bulk ESS, CPU seconds and convergence, on a simulated cohort with yearly visits."""
    claim_tape()
    for module in ("jmstan.inference.nuts.method", "arviz_stats.base"):
        __import__(module)
    model, rng = MODELS[name], np.random.default_rng([seed, 1])
    source, truth = PLAIN if model.causes[0].functions else model, VARYING if model.has_variability else CONSTANT
    subjects, follow_up = pd.DataFrame({"x": rng.normal(size=SUBJECTS)}), rng.uniform(2, 14, SUBJECTS)
    times = range(14)
    if model.centre_columns:
        truth, subjects["site"] = truth | BETWEEN_CENTRES, (CENTRES * rng.random(SUBJECTS) ** 1.5).astype(int)
    if model.causes[0].entry:
        subjects = subjects.assign(id=range(SUBJECTS), entry=rng.uniform(0, LATEST_ENTRY, SUBJECTS))
        times = subjects.merge(pd.DataFrame({"t": range(8)}), how="cross").eval("t = t + entry")[["id", "t"]]
        follow_up = subjects.entry + 8
    tables = jm.simulate(source, TRUTH | truth, subjects=subjects, times=times, follow_up=follow_up, seed=seed)
    fitted, seconds = timed(
        lambda: model.fit(*tables, seed=seed, draws=1000, cores=1, require_convergence=False, progress=False)
    )
    return fitted.diagnostics.ess_bulk, seconds, fitted.converged


def terms():
    """Effective draws and seconds are each summed over the seeds."""
    sums = {name: np.sum([alone(fit, name, seed + 1) for seed in range(SEEDS)], axis=0) for name in MODELS}
    table = pd.DataFrame(sums, ["ESS", "CPU s", "converged"]).T
    table["ESS/s"] = table.ESS / table["CPU s"]
    show(f"{SEEDS} fits to {SUBJECTS} subjects", table.assign(**{"of plain": table["ESS/s"] / table["ESS/s"].plain}))
