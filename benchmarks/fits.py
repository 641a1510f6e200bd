"""Fitting: against the prototype and the peers, by baseline, and at scale."""

from benchmarks.measure import RESULTS, alone, fit, in_r, prototype, shared, show


def against_prototype():
    rows = {}
    for case in ("pbc nn slope", "pbc tt slope", "graft tt slope", "renal nn value"):
        ours, (theirs, seconds) = alone(fit, case, RESULTS / f"{case}.nc", priors="asar"), prototype(case)
        rows[case] = {"ratio": ours["ESS/s"] / theirs, "prototype ESS/s": theirs, "prototype CPU s": seconds, **ours}
    show("Smallest bulk ESS per CPU second, beside the prototype", rows)
    return rows


def against_jmbayes2(*cases):
    for case in cases:
        is_plain = case.split()[2] in ("value", "slope")
        runs = {
            baseline: in_r("jmbayes2.R", case, baseline, shared("data"))
            for baseline in ["spline"] + ["weibull"] * is_plain
        }
        theirs = {f"JMbayes2 {baseline}": ess / seconds for baseline, (ess, seconds) in runs.items()}
        ours = alone(fit, case, baseline="weibull" if is_plain else "spline")
        show(
            "Against the faster baseline of JMbayes2",
            {case: {"ratio": ours["ESS/s"] / max(theirs.values()), **theirs, **ours}},
        )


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
    for size in (2500, 25_000, 100_000):
        show(
            "Simulated grafts, N-N with value and slope, at the defaults", {size: alone(fit, f"graft:{size} nn slope")}
        )
