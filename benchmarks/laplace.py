"""usage: python -m benchmarks.laplace [PART ...]     docs/laplace.md has the results and the method.

The parts are accuracy, speed and million. The NUTS fits are kept, so a second run is quick.
"""

import json
import os
import sys

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import jmstan as jm
from benchmarks import cases
from benchmarks.measure import alone, peak_gigabytes, show, timed
from jmstan.stan.engines.stanli_engine import claim_tape

SEVEN = ["log(bili)", "albumin", "platelet", "log(protime)", "log(chol)", "log(alk_phos)", "log(ast)"]
ACCURACY = [
    *(f"pbc {laws}" for laws in ("nn value", "nn slope", "nt slope", "tn slope", "tt slope")),
    *(f"pbc nn {words}" for words in ("piecewise", "slope cox", "competing penalised", "markers penalised", "drift")),
    "pbc seven",
    "renal nn value",
    "graft tt slope",
    "perfusion",
]
SPEED = ["graft:25000 nn slope", "graft:25000 effects"]
MILLION = ["graft:1000000 nn slope"]
BASELINES = {"piecewise": "piecewise", "cox": "cox", "penalised": "spline"}


def model(case):
    if "seven" in case:
        links = " + ".join(f"value({name.removeprefix('log(').rstrip(')')})" for name in SEVEN)
        markers = [f"{name} ~ year + (year | id)" for name in SEVEN]
        return jm.JointModel(markers, f"{cases.LINES['pbc'][2]} + {links}", "year")
    if "effects" in case:  # the model that FastJM fits
        event = f"{cases.LINES['graft'][2]} + effects(scr)"
        return jm.JointModel("log(scr) ~ year + (year | id)", event, "year", baseline="cox")
    if case == "perfusion":
        return cases.model(case)
    return cases.model(case, baseline=BASELINES.get(case.split()[-1], "weibull"))


def fit(case, method):
    """The fit and its costs. A simulated cohort is read from its files, and that is counted."""
    claim_tape()
    for module in ("jmstan.inference.nuts.method", "jmstan.inference.laplace.method", "arviz_stats.base"):
        __import__(module)
    joint, tables = model(case), cases.files(case) if ":" in case else cases.tables(case)
    # The simulator rounds its times, which puts about one visit in 400,000 after the exit.
    options = {"method": method, "seed": 1, "cores": 1, "drop": "after_exit", "require_convergence": False}
    fitted, seconds = timed(lambda: joint.fit(*tables, **options))
    return fitted, {"CPU s": seconds, "GB": peak_gigabytes(), "passes": fitted.converged}


def exact(case):
    path = cases.RESULTS / f"nuts-{case.replace(' ', '-').replace(':', '-')}.nc"
    if not path.with_suffix(".json").exists():
        fitted, costs = fit(case, "nuts")
        fitted.save(path)
        path.with_suffix(".json").write_text(json.dumps(costs))
    return jm.load(path), json.loads(path.with_suffix(".json").read_text())


def compare(case):
    (ours, costs), (theirs, their_costs) = fit(case, "laplace"), exact(case)
    summary, reference = ours.summary(), theirs.summary()
    names = [name for part in (*ours.frozen.trajectories, *ours.frozen.hazards) for name in part.coefficients]
    shifts = ((summary["mean"] - reference["mean"]) / reference.sd).abs()
    ratios = (summary.sd / reference.sd - 1).abs()
    visits, subjects = cases.tables(case)
    subjects = subjects[:500]
    tables, landmark = (visits[visits.id.isin(subjects.id)], subjects), 0 if case == "perfusion" else 2
    risks = [each.predict(*tables, landmark=landmark, horizon=5, seed=1).risk for each in (ours, theirs)]
    return costs | {
        "NUTS CPU s": their_costs["CPU s"],
        "means": shifts[names].max(),
        "SDs": ratios[names].max(),
        "other means": shifts.drop(names).max(),
        "other SDs": ratios.drop(names).max(),
        "risks": (risks[0] - risks[1]).abs().mean(),
        "integration error": ours.diagnostics.integration_error,
        "shape error": ours.diagnostics.shape_error,
    }


def costs(case):
    return fit(case, "laplace")[1]


PARTS = {"accuracy": (compare, ACCURACY), "speed": (compare, SPEED), "million": (costs, MILLION)}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(PARTS):
        sys.exit(f"The parts are: {' '.join(PARTS)}")
    cases.RESULTS.mkdir(parents=True, exist_ok=True)
    for part in sys.argv[1:] or PARTS:
        measure, names, rows = *PARTS[part], {}
        for case in names:
            try:
                rows[case] = alone(measure, case)
            except cases.Missing as reason:
                print(f"Skipped {case}: it {reason}.")
        show(part, rows)
