"""Fitting: against the prototype and the peers, by baseline, and at scale."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.cases import RESULTS, SHORT, model, shared, tables
from benchmarks.measure import alone, fit, in_r, prototype, show
from jmstan.inference.fitting import prepare, read_training
from jmstan.inference.options import FitOptions


def against_prototype():
    rows = {}
    for case in ("pbc nn slope", "pbc tt slope", "graft tt slope", "renal nn value"):
        ours, (theirs, seconds) = alone(fit, case, RESULTS / f"{case}.nc", priors="asar"), prototype(case)
        rows[case] = {"ratio": ours["ESS/s"] / theirs, "prototype ESS/s": theirs, "prototype CPU s": seconds, **ours}
    show("Smallest bulk ESS per CPU second, beside the prototype", rows)
    return rows


def drifts():
    for name, knots in (("pbc", 12), ("renal", 20)):
        show("A drift at the defaults", {name: alone(fit, f"{name} nn value drift")})
        ours = alone(fit, f"{name} nn value walk {knots}", priors="asar")
        theirs, seconds = prototype(f"{name} {knots}", "drift")
        row = {"ratio": ours["ESS/s"] / theirs, "prototype ESS/s": theirs, "prototype CPU s": seconds, **ours}
        show("A random walk with independent errors, beside the prototype", {name: row})


def knots():
    """The modes of the markers' rough fit."""
    for name in ("pbc", "renal"):
        joint, rows = model(f"{name} nn value drift"), {}
        for count in (10, 20, 40):
            chosen = replace(joint, markers=joint.markers[0].replace("drift()", f"drift(knots = {count})"))
            found = prepare(chosen, read_training(chosen, *tables(name), FitOptions()), FitOptions())[
                0
            ].pilot.parameters
            rows[count] = {key: x[0] for key, x in found.items() if key.startswith(joint.marker_list[0].name)}
        show(f"{name}, by the number of knots", rows)


def against_jmbayes2(*cases, seeds=1):
    """Effective draws and seconds are each summed over the seeds, as a small ESS is noisy."""
    for case in cases:
        is_plain, theirs = case.split()[2] in ("value", "slope"), {}
        for baseline in ["spline"] + ["weibull"] * is_plain:
            runs = [in_r("jmbayes2.R", case, baseline, shared("data"), str(seed + 1)) for seed in range(seeds)]
            ess, seconds = np.sum(runs, axis=0)
            theirs[f"JMbayes2 {baseline}"] = ess / seconds
        baseline = "weibull" if is_plain else "spline"
        runs = pd.DataFrame(alone(fit, case, options={"seed": seed + 1}, baseline=baseline) for seed in range(seeds))
        ours = runs.mean().to_dict() | {"ESS/s": np.average(runs["ESS/s"], weights=runs["CPU s"])}
        row = {"ratio": ours["ESS/s"] / max(theirs.values()), **theirs, **ours}
        show("Against the faster baseline of JMbayes2", {case: row})


def models():
    variants = [(distributions, "weibull") for distributions in ("nn", "nt", "tn", "tt", "ts")]
    variants += [("nn", baseline) for baseline in ("piecewise", "spline", "cox")]
    for size, course in itertools.product((300, 3000), ("line", "spline")):
        rows = {
            f"{distributions} {baseline}": alone(
                fit, f"pbc:{size} {distributions} slope {course}", options=SHORT, baseline=baseline
            )
            for distributions, baseline in variants
        }
        show(f"Short fits to {size} simulated subjects, each with a {course}", rows)


def baselines():
    for case in ("pbc nn value", "graft nn value"):
        rows = {baseline: alone(fit, case, baseline=baseline) for baseline in ("weibull", "piecewise", "spline", "cox")}
        show(case, {name: {"of Weibull": row["ESS/s"] / rows["weibull"]["ESS/s"], **row} for name, row in rows.items()})
    short = {"draws": 50, "warmup": 30, "mend": False}
    rows = {size: alone(fit, f"graft:{size} nn value", options=short, baseline="cox") for size in (1000, 10_000)}
    show("Cox with ten times the subjects, for the same number of draws", rows)


def curves():
    ess, seconds = in_r("jags.R", shared("data/perfusion_visits.csv"), shared("data/perfusion_subjects.csv"))
    rows = {"nuts": alone(fit, "perfusion")}
    show(
        "Against JAGS",
        {"perfusion": {"ratio": rows["nuts"]["ESS/s"] * seconds / ess, "JAGS ESS/s": ess / seconds, **rows["nuts"]}},
    )
    for method, draws in [
        ("plug-in", 1000),
        ("two-stage", 1000),
        ("two-stage-published", 1000),
        ("two-stage-published", 10_000),
    ]:
        rows[f"{method}, {draws} draws"] = alone(
            fit, "perfusion", options={"method": method, "draws": draws}, baseline="cox"
        )
    show(
        "CPU time by method",
        {name: {"CPU s": row["CPU s"], "of NUTS": row["CPU s"] / rows["nuts"]["CPU s"]} for name, row in rows.items()},
    )


def larger_models():
    for case in ("renal nn markers", "pbc nn slope spline", "pbc tt slope spline"):
        show("Spline trajectories and several markers", {case: alone(fit, case)})


def scale():
    # Several seeds, as a run that needs more draws takes half as long again, or more.
    for size, seeds in ((2500, 3), (25_000, 3), (100_000, 1)):
        # The simulator's rounding puts a few visits just after exit.
        rows = {
            f"seed {seed}": alone(fit, f"graft:{size} nn slope", options={"drop": "after_exit", "seed": seed})
            for seed in range(1, seeds + 1)
        }
        show(f"{size} simulated grafts, N-N with value and slope, at the defaults", rows)
