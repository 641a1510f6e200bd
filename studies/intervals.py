"""PBC with each death only known to a period of two years, beside survreg, JMbayes2 and the exact times.

usage: python -m studies.intervals     It needs R with JMbayes2.
"""

import io
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import jmstan as jm

PERIOD = 2
LINE, INTERVALS = "log(bili) ~ year + (year | id)", 'Surv(lo, hi, type = "interval2") ~ trt + age'
MODELS = {
    "survreg": jm.JointModel(LINE, INTERVALS, "year"),
    "JMbayes2": jm.JointModel(LINE, f"{INTERVALS} + value(bili)", "year", baseline="spline"),
}


def in_r(*tables):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("visits.csv", "subjects.csv")]
        for table, path in zip(tables, paths, strict=True):
            table.to_csv(path, index=False)
        command = ["Rscript", Path(__file__).with_suffix(".R"), *paths]
        printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return pd.read_csv(io.StringIO(printed), names=["model", "parameter", "mean", "sd"], index_col=[0, 1])


if __name__ == "__main__":
    visits, subjects = jm.datasets.pbc()
    start = np.floor(subjects.years / PERIOD) * PERIOD
    subjects = subjects.assign(lo=subjects.years.mask(subjects.death == 1, start))
    subjects["hi"] = (start + PERIOD).where(subjects.death == 1)
    theirs = in_r(visits, subjects)
    for name, model in MODELS.items():
        exact = jm.JointModel(LINE, f"Surv(years, death) ~{model.event.split('~')[1]}", "year", baseline=model.baseline)
        fits = {"ours": model, "ours, exact times": exact}
        table = {key: each.fit(visits, subjects, seed=1).summary()[["mean", "sd"]] for key, each in fits.items()}
        table = pd.concat({name: theirs.loc[name], **table}, axis=1, join="inner")
        table["apart, in SDs"] = (table["ours", "mean"] - table[name, "mean"]) / table[name, "sd"]
        print(f"\n{table.round(3).to_string()}")
