"""Does a ridge prior on seven markers' associations predict better? Five-fold cross-validation on PBC.

usage: python studies/shrinkage.py     It needs the folds in JMSTAN_SHARED. Fits are by method="laplace".
"""

import os
from pathlib import Path

import pandas as pd

import jmstan as jm

FOLDS = Path(os.environ.get("JMSTAN_SHARED", Path(__file__).parents[2] / "shared")) / "reference" / "folds.csv"
RESPONSES = {name: name for name in ("albumin", "platelet")}
RESPONSES |= {name: f"log({name})" for name in ("bili", "protime", "chol", "alk_phos", "ast")}
MARKERS = [f"{response} ~ year + (year | id)" for response in RESPONSES.values()]
EVENT = " + ".join(["Surv(years, death) ~ trt + age", *(f"value({name})" for name in RESPONSES)])
PRIORS = {"default": "default", "ridge": {"associations": "ridge(1)"}}

if __name__ == "__main__":
    if not FOLDS.exists():
        raise SystemExit("Skipped: this needs the folds. Set JMSTAN_SHARED to their folder.")
    options = {"landmark": [1, 3, 5], "horizon": 5, "censoring": "kaplan-meier", "method": "laplace", "seed": 1}
    options["folds"] = pd.read_csv(FOLDS).query("cohort == 'pbc'").set_index("id").fold
    scores = {
        name: jm.cross_validate(jm.JointModel(MARKERS, EVENT, "year", priors=priors), *jm.datasets.pbc(), **options)
        for name, priors in PRIORS.items()
    }
    both = jm.Evaluation.combine(scores)
    table = both.summary().query("measure in ('auc', 'r2')")
    print((100 * table.groupby(["model", "measure"]).estimate.mean()).unstack().round(1))
    for landmark in options["landmark"]:
        ridge, default = (both.accuracy(landmark, model=name) for name in ("ridge", "default"))
        print(f"Ridge less default at {landmark}:", ridge.difference(default).loc[["auc", "r2"]].round(4), sep="\n")
