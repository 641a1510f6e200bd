"""Pooled fits of imputed subject tables: on simulated cohorts with a covariate missing at random, and on PBC.

usage: python studies/imputation.py [COHORTS]     Resumable.
"""

import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import jmstan as jm

RESULTS = Path(os.environ.get("JMSTAN_RESULTS", Path(__file__).parents[1] / "results")) / "imputation"
SUBJECTS, IMPUTATIONS = 200, 20
MODEL = jm.JointModel("y ~ year + x + (year | id)", "Surv(years, death) ~ x + z + value(y)", time="year")
# Near the PBC fit.
TRUTH = pd.Series(
    {"y.Intercept": 0.5, "y.year": 0.18, "y.x": 0.4, "y.sigma": 0.35, "sd(y.Intercept)": 0.9, "sd(y.year)": 0.18}
    | {"cor(y.Intercept, y.year)": 0.4, "event.x": 0.4, "event.z": 0.5, "event.value(y)": 1.2}
    | {"baseline.log_rate": -4.6, "baseline.shape": 1.1}
)
# Too few draws for each fit to pass the checks, but together enough for an interval.
SHORT = {"chains": 1, "mend": False, "require_convergence": False, "cores": int(os.environ.get("WORKERS", 0)) or None}


def impute(subjects, column, predictors, markers, rng):
    """Proper imputations by a Bayesian linear regression on the predictors, the outcome and the markers.

    markers: a table of id, year and value.
    """
    exits = subjects.years.to_numpy()
    at_risk = (exits >= exits[:, None]).sum(axis=1)
    nelson_aalen = (exits <= exits[:, None]) @ (subjects.death / at_risk)
    # Each subject's line, with its slope shrunk to the cohort's where its visits span little time.
    own = markers.groupby("id")[["year", "value"]]
    centred, means = markers[["year", "value"]] - own.transform("mean"), own.mean()
    cross, spread = ((centred.year * centred[name]).groupby(markers.id).sum() for name in ("value", "year"))
    slope = (cross + 4 * cross.sum() / spread.sum()) / (spread + 4)
    level, slope = (x[subjects.id].to_numpy() for x in (means.value - slope * means.year, slope))
    outcome = [subjects.death, nelson_aalen, nelson_aalen * level]
    design = np.column_stack([np.ones(len(subjects)), subjects[predictors], level, slope, *outcome])
    values, seen = subjects[column].to_numpy(), subjects[column].notna().to_numpy()
    estimate, (squares,), *_ = np.linalg.lstsq(design[seen], values[seen])
    root = np.linalg.cholesky(np.linalg.inv(design[seen].T @ design[seen]))
    for _ in range(IMPUTATIONS):
        sigma = np.sqrt(squares / rng.chisquare(seen.sum() - len(estimate)))
        drawn = rng.normal(design @ (estimate + sigma * root @ rng.standard_normal(len(estimate))), sigma)
        yield subjects.assign(**{column: np.where(seen, values, drawn)})


def intervals(whole, visits, subjects, tables, model, **options):
    """Each way's means, SDs and 95% intervals. `whole` is the subject table before any value was lost, if known."""
    pooled = model.fit(visits, tables, **options)
    options["draws"] = options.get("draws") and 1000
    fits = {"pooled": pooled, "complete cases": model.fit(visits, subjects, drop="missing", **options)}
    fits |= {} if whole is None else {"nothing missing": model.fit(visits, whole, **options)}
    found = {way: fit.summary().rename(columns={"q2.5": "lower", "q97.5": "upper"}) for way, fit in fits.items()}
    table = pd.concat(found | {"Rubin's rules": pooled.rubins_rules()}, names=["way", "parameter"])
    return table[["mean", "sd", "lower", "upper"]].reset_index(), pooled


def simulated(seed):
    """x is missing more often for those who die or start high, so complete cases are a biased sample."""
    rng = np.random.default_rng([seed, 1])
    covariates = pd.DataFrame({"z": rng.integers(2, size=SUBJECTS)}).assign(x=lambda t: rng.normal(0.5 * t.z - 0.25))
    follow_up = rng.uniform(3, 12, SUBJECTS)
    visits, whole = jm.simulate(MODEL, TRUTH, subjects=covariates, times=range(12), follow_up=follow_up, seed=seed)
    odds = np.exp(-1.8 + 1.2 * whole.death + 0.6 * visits.groupby("id").y.first()[whole.id].to_numpy())
    subjects = whole.assign(x=whole.x.mask(rng.random(SUBJECTS) < odds / (1 + odds)))
    visits = visits[["id", "year", "y"]]
    tables = list(impute(subjects, "x", ["z"], visits.rename(columns={"y": "value"}), rng))
    table, _ = intervals(whole, visits, subjects, tables, MODEL, seed=seed, draws=150, **SHORT)
    return table.assign(missing=subjects.x.isna().mean())


def pbc():
    """Cholesterol at entry is missing for 28 of the 312 patients."""
    visits, subjects = jm.datasets.pbc()
    subjects["log_chol"] = np.log(subjects.id.map(visits[visits.year == 0].set_index("id").chol))
    markers, rng = visits.assign(value=np.log(visits.bili)), np.random.default_rng(1)
    tables = list(impute(subjects, "log_chol", ["trt", "age"], markers, rng))
    event = "Surv(years, death) ~ trt + age + log_chol + value(bili)"
    model = jm.JointModel("log(bili) ~ year + log_chol + (year | id)", event, time="year")
    table, pooled = intervals(None, visits, subjects, tables, model, seed=1, cores=SHORT["cores"])
    print(pooled)
    return table


def stored(name, compute, *arguments):
    if not (path := RESULTS / f"{name}.csv").exists():
        compute(*arguments).to_csv(partial := path.with_suffix(".partial"), index=False)
        partial.replace(path)
    return pd.read_csv(path)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "with only .* imputations")
    RESULTS.mkdir(parents=True, exist_ok=True)
    table = pd.concat(stored(seed, simulated, seed) for seed in range(int(sys.argv[1]) if sys.argv[1:] else 60))
    truth = table.parameter.map(TRUTH)
    table = table.assign(bias=table["mean"] - truth, covered=truth.between(table.lower, table.upper))
    rows = table.assign(width=table.upper - table.lower).groupby(["parameter", "way"], sort=False)
    scores = rows[["bias", "covered", "sd", "width"]].mean().assign(bias_se=rows.bias.sem())
    print(f"x is missing for {table.missing.mean():.0%}.", scores.sort_index().round(3).to_string(), sep="\n")
    print(table.groupby("way").covered.mean().round(3).to_string())
    print(stored("pbc", pbc).set_index(["parameter", "way"]).sort_index().round(3).to_string())
