"""How many held-out subjects of each shared cohort lose a risk, or get a flag, in five-fold cross-validation.

The chains are short, as the checks hardly depend on the posterior.
"""

from __future__ import annotations

import os
from pathlib import Path

import pandas as pd

import jmstan as jm

DATA = Path(os.environ.get("JMSTAN_SHARED", Path(__file__).parents[2] / "shared")) / "data"
SHORT = {"seed": 1, "chains": 1, "draws": 50, "warmup": 45, "mend": False, "require_convergence": False}
PBC = ["log(bili)", "albumin", "platelet", "log(protime)", "log(chol)", "log(alk_phos)", "log(ast)"]
RENAL = {"gfr": "renal_gfr.csv.gz", "haematocrit": "renal_haem.csv.gz", "proteinuria": "renal_prot.csv.gz"}


def cases() -> dict[str, tuple[jm.JointModel, object, list[float], float]]:
    """Each model with its visits, landmarks and horizon, by the name of its cohort and then its own."""
    line, pbc = "{} ~ year + (year | id)".format, "Surv(years, death) ~ trt + age + sex + value(bili)"
    renal = ["log(gfr) ~ years + (years | id)", "haematocrit ~ years + (1 | id)"]
    renal_model = jm.JointModel(
        [*renal, jm.Marker("proteinuria ~ years + (1 | id)", family="bernoulli")],
        "Surv(fuyears, failure) ~ age + weight + gender + value(gfr) + value(haematocrit) + value(proteinuria)",
        "years",
    )
    seven = jm.JointModel([line(PBC[0]), *(f"{y} ~ year + (1 | id)" for y in PBC[1:])], pbc, "year")
    tumour = jm.JointModel(line("log(sld)"), "Surv(years, death) ~ arm + ecog + age + sex + value(sld)", "year")
    return {
        "pbc, bilirubin, Cox": (jm.JointModel(line(PBC[0]), pbc, "year", baseline="cox"), None, [1, 3, 5], 5),
        "pbc, seven markers": (seven, None, [1, 3, 5], 5),
        "renal, three markers": (renal_model, {name: DATA / file for name, file in RENAL.items()}, [2, 5, 8], 5),
        "tumour": (tumour, None, [0.25, 0.5], 1),
        "graft": (jm.datasets.GRAFT_MODEL, None, [1, 3, 5], 5),
        "perfusion": (jm.datasets.perfusion_model(), None, [0], 1),
    }


if __name__ == "__main__":
    if not DATA.is_dir():
        raise SystemExit("Skipped: this needs data that the project does not ship. Set JMSTAN_SHARED to its folder.")
    for name, (model, visits, landmarks, horizon) in cases().items():
        cohort = name.partition(",")[0]
        tables = visits or DATA / f"{cohort}_visits.csv", DATA / f"{cohort}_subjects.csv"
        options = {"landmark": landmarks, "horizon": horizon, "comparator": False, **SHORT}
        rows = jm.cross_validate(model, *tables, **options).predictions
        print(f"{name}: {rows.id[rows.risk.isna()].nunique()} of {rows.id.nunique()} subjects lose a risk")
        reasons = rows.flag.str.replace(r" \(.*?\)|the fit did not converge", "", regex=True).str.split("; ").explode()
        print(
            pd.Series(reasons[reasons != ""]).value_counts().div(len(rows)).round(3).to_string(header=False), flush=True
        )
