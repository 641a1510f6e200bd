"""How often do curves converge under the defaults?

usage: python studies/curves.py [PART ...]     Resumable. Prints a table for each part; by default it runs them all.

named     each named curve on 20 simulated cohorts with sparse, noisy visits
noisy     the simulated design of Murawska et al. with an error variance of 25
tumour    the standard tumour model on the OAK trial's data, and on ten random 80% subsets. It needs
          tumour_visits.csv and tumour_subjects.csv in TUMOUR_FOLDER; notebook 7 says where they come from.
exact     the tumour marker's maximum likelihood by brute force, beside jmstan's fit and the likelihood at the
          estimate of tumour_nlme.R. It needs TUMOUR_FOLDER too.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

import jmstan as jm

RESULTS = Path(os.environ.get("JMSTAN_RESULTS", Path(__file__).parents[1] / "results")) / "curves"
SUBJECTS, COHORTS, SUBSETS, NOISY_COHORTS = 80, 20, 10, 2
EFFECTS = dict.fromkeys("abc", "1 + (1 | id)")
# The means and SDs of a, b and c, the errors' SD, the association's coefficient, and the log rate.
NAMED = {
    "decay": ((3.0, 3.7, 1.0), (0.4, 0.4, 0.5), 6.0, 0.04, -2.4),
    "biexponential": ((3.7, 0.0, -1.0), (0.5, 0.7, 0.6), 6.0, 0.6, -0.5),
    "emax": ((20.0, 40.0, -1.2), (6.0, 12.0, 0.5), 6.0, 0.04, -3.0),
    "logistic": ((60.0, 0.6, -1.4), (12.0, 0.25, 0.3), 6.0, 0.03, -2.4),
}
TUMOUR = ("size", "ks", "kg")
# From tumour_nlme.R, on the log scale with three effects: their means, sigma and their SDs.
NLME = (3.7534, 0.5890, -0.1031, 0.1353, 0.5269, 0.5971, 0.8125)
Tables = tuple[pd.DataFrame, pd.DataFrame]
Cases = Iterator[tuple[str, int, jm.JointModel, Callable[[], Tables]]]


def named_link(name: str) -> str:
    """A curve without a bound enters the hazard by its growth rate, as docs/curves.md advises."""
    return "c" if name == "biexponential" else "value(y)"


def named_model(name: str) -> jm.JointModel:
    marker = jm.Curve(f"y ~ {name}(year, a, b, c)", EFFECTS)
    return jm.JointModel(marker, f"Surv(years, event) ~ {named_link(name)}", "year")


def named_truth(name: str) -> dict[str, float]:
    means, sds, sigma, association, log_rate = NAMED[name]
    truth = {"y.sigma": sigma, f"event.{named_link(name)}": association}
    truth |= {"baseline.log_rate": log_rate, "baseline.shape": 1.2}
    for parameter, mean, sd in zip("abc", means, sds, strict=True):
        truth |= {f"{parameter}.Intercept": mean, f"sd({parameter}.Intercept)": sd}
    return truth | {f"cor({first}.Intercept, {second}.Intercept)": 0.0 for first, second in ("ab", "ac", "bc")}


def named_cohort(name: str, seed: int) -> Tables:
    """A visit at time zero, and one to five at random times in two years, of which those after exit are lost."""
    rng = np.random.default_rng([seed, 1])
    ids = np.arange(SUBJECTS).repeat(rng.integers(2, 7, SUBJECTS)) + 1
    times = pd.DataFrame({"id": ids, "year": rng.uniform(0, 2, len(ids)) * (np.diff(ids, prepend=0) == 0)})
    follow_up = rng.uniform(1.5, 2.5, SUBJECTS)
    model, truth = named_model(name), named_truth(name)
    return jm.simulate(model, truth, subjects=SUBJECTS, times=times, follow_up=follow_up, seed=seed)


def named() -> Cases:
    for seed in range(1, COHORTS + 1):
        for name in NAMED:
            yield name, seed, named_model(name), partial(named_cohort, name, seed)


def noisy() -> Cases:
    for seed in range(1, NOISY_COHORTS + 1):
        yield "variance 25", seed, jm.datasets.perfusion_model(), partial(jm.datasets.perfusion, 500, 25.0, seed=seed)


def tumour_model(scale: str, errors: str, association: str) -> jm.JointModel:
    curve = "biexponential(pmax(year, 0), size, ks, kg)"
    marker = jm.Curve(
        {"raw": f"sld ~ {curve}", "log": f"log(sld) ~ log({curve})"}[scale], dict.fromkeys(TUMOUR, "1 + (1 | id)")
    )
    return jm.JointModel(marker, f"Surv(years, death) ~ arm + {association}", "year", errors=errors)


def tumour_cohort(share: float, seed: int) -> Tables:
    folder = Path(os.environ["TUMOUR_FOLDER"])
    visits, subjects = (pd.read_csv(folder / f"tumour_{table}.csv") for table in ("visits", "subjects"))
    subjects = subjects.sample(frac=share, random_state=seed).sort_index()
    return visits[visits.id.isin(subjects.id)], subjects


def tumour() -> Cases:
    for seed in range(1, SUBSETS + 1):
        yield "80%, raw, normal, kg", seed, tumour_model("raw", "normal", "kg"), partial(tumour_cohort, 0.8, seed)
    models = [(scale, errors, "kg") for errors in ("normal", "t") for scale in ("log", "raw")]
    models += [(scale, "normal", f"{link}(sld)") for scale in ("log", "raw") for link in ("value", "slope")]
    for model in models:
        yield ", ".join(model), 1, tumour_model(*model), partial(tumour_cohort, 1.0, 1)


def exact() -> None:
    """On the log scale, with uncorrelated effects: size is integrated in closed form, and ks and kg on a grid."""
    visits, subjects = tumour_cohort(1.0, 1)
    ks, kg = (x.ravel() for x in np.meshgrid(np.arange(-8, 4, 0.1), np.arange(-6, 3, 0.05)))
    count, mean, squares = visits.groupby("id").size().to_numpy()[:, None], [], []
    for _, own in visits.groupby("id"):
        t = own.year.clip(lower=0).to_numpy()[:, None]
        rest = np.log(own.sld.to_numpy())[:, None] - np.log(np.exp(-np.exp(ks) * t) + np.expm1(np.exp(kg) * t))
        mean.append(rest.mean(axis=0))
        squares.append(rest.var(axis=0) * len(own))
    mean, squares = np.array(mean), np.array(squares)

    def log_likelihood(x: np.ndarray) -> float:
        sigma, variance = x[3], x[4] ** 2 + x[3] ** 2 / count
        cells = stats.norm.logpdf(ks, x[1], x[5]) + stats.norm.logpdf(kg, x[2], x[6]) + np.log(0.1 * 0.05)
        cells = cells - squares / (2 * sigma**2) - (mean - x[0]) ** 2 / (2 * variance)
        scale = count / 2 * np.log(2 * np.pi) + (count - 1) * np.log(sigma) + np.log(count * variance) / 2
        return special.logsumexp(cells, axis=1).sum() - scale.sum()

    marker = replace(tumour_model("log", "normal", "kg").markers, parameters=dict.fromkeys(TUMOUR, "1 + (1 || id)"))
    fit = jm.JointModel(marker, "Surv(years, death) ~ arm", "year").fit(visits, subjects, seed=1, progress=False)
    table = fit.summary()[["mean", "sd"]].iloc[:7].assign(nlme=NLME)
    ours, sd = table["mean"].to_numpy(), table.sd.to_numpy()
    best = optimize.minimize(lambda u: -log_likelihood(ours + sd * u), np.zeros(7), options={"gtol": 0.03, "eps": 1e-5})
    table["maximum"] = ours + sd * best.x
    table.loc["log likelihood"] = {name: log_likelihood(table[name].to_numpy()) for name in ("mean", "nlme", "maximum")}
    print(table.round(3).to_string())


def outcome(case: str, seed: int, model: jm.JointModel, cohort: Callable[[], Tables]) -> dict:
    """One fit's record, which is kept on disk."""
    path = RESULTS / f"{case} {seed}.json"
    if not path.exists():
        (visits, subjects), start = cohort(), time.process_time()
        record = {"case": case, "seed": seed, "visits": len(visits) / len(subjects), "converged": False}
        try:
            fit = model.fit(visits, subjects, seed=seed, cores=1, progress=False)
            record |= {"converged": True, "said": str(fit.diagnostics)}
            record["summary"] = fit.summary()[["mean", "sd", "q2.5", "q97.5"]].to_dict("index")
        except (jm.ConvergenceError, jm.EngineError, jm.InputError) as error:
            record["said"] = f"{type(error).__name__}: {error}"
        RESULTS.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".new").write_text(json.dumps(record | {"seconds": time.process_time() - start}))
        path.with_suffix(".new").replace(path)
    return json.loads(path.read_text())


def coverage(record: dict) -> float:
    """The share of a named curve's true values that lie in their 95% intervals."""
    if record["case"] not in NAMED or not record["converged"]:
        return np.nan
    summary, truth = pd.DataFrame(record["summary"]).T, pd.Series(named_truth(record["case"]))
    return truth[summary.index].between(summary["q2.5"], summary["q97.5"]).mean()


def report(cases: Callable[[], Cases]) -> None:
    records = [outcome(*case) for case in cases()]
    table = pd.DataFrame(records).assign(coverage=list(map(coverage, records)))
    shown = table.groupby("case", sort=False).agg(
        fits=("seed", "size"),
        converged=("converged", "sum"),
        visits=("visits", "mean"),
        median_cpu_s=("seconds", "median"),
        most_cpu_s=("seconds", "max"),
        coverage=("coverage", "mean"),
    )
    print(shown.round(2).to_string())
    for row in table[~table.converged].itertuples():
        print(f"{row.case} {row.seed}: {row.said}")


if __name__ == "__main__":
    parts = {cases.__name__: partial(report, cases) for cases in (named, noisy, tumour)} | {"exact": exact}
    for part in sys.argv[1:] or parts:
        if part in ("tumour", "exact") and "TUMOUR_FOLDER" not in os.environ:
            print(f"Skipped {part}: TUMOUR_FOLDER is not set.")
        else:
            parts[part]()
