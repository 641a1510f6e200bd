"""Does a drift predict better than the last value? Five-fold cross-validation on two real cohorts.

usage: python studies/drift.py [MODEL ...]     Resumable. Runs the named models or all, and rewrites drift.csv.

It needs the renal files and the folds in JMSTAN_SHARED. The horizon is five years, and held-out risks are pooled. The
models in CONVERGED are fitted at the defaults. The others get one short chain, and `r_hat` says how short.
"""

import json
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import jmstan as jm

ROOT = Path(__file__).parents[1]
SHARED = Path(os.environ.get("JMSTAN_SHARED", ROOT.parent / "shared"))
RESULTS = Path(os.environ.get("JMSTAN_RESULTS", ROOT / "results")) / "drift"
SHORT = {"seed": 1, "chains": 1, "draws": 150, "warmup": 100, "mend": False, "require_convergence": False}
CONVERGED = ("gfr", "haematocrit-recovery", "bilirubin")
HORIZON, FOLDS = 5, 5
AHEAD, NEAR = 3, 0.25  # a forecast is judged by the visit nearest to so many years on, if it is this near
FILES = {"gfr": "gfr", "haematocrit": "haem", "proteinuria": "prot"}
LANDMARKS = {"renal": [2, 5, 8], "pbc": [1, 3, 5]}


@dataclass(frozen=True)
class Row:
    cohort: str
    markers: tuple[jm.Marker, ...]
    baseline: str = "weibull"
    is_quarterly: bool = False
    is_from_year_one: bool = False  # the renal cohort has only grafts that lasted a year

    @property
    def model(self) -> jm.JointModel:
        values = " + ".join(f"value({marker.name})" for marker in self.markers)
        if self.cohort == "pbc":
            event, clock = f"Surv(years, death) ~ trt + age + {values}", "year"
        else:
            entry = "entry, " * self.is_from_year_one
            event, clock = f"Surv({entry}fuyears, failure) ~ age + weight + {values}", "years"
        return jm.JointModel(list(self.markers), event, clock, baseline=self.baseline)

    def tables(self) -> tuple[dict[str, pd.DataFrame], pd.DataFrame]:
        if self.cohort == "pbc":
            visits, subjects = jm.datasets.pbc()
            return {"bili": visits}, subjects
        visits = {m.name: pd.read_csv(SHARED / "data" / f"renal_{FILES[m.name]}.csv.gz") for m in self.markers}
        if self.is_quarterly:
            visits = {"gfr": quarterly(visits["gfr"])}
        return visits, pd.read_csv(SHARED / "data" / "renal_subjects.csv").assign(entry=1.0)


def renal(response: str, drift: str = "drift()", **options: str) -> jm.Marker:
    return jm.Marker(" + ".join(filter(None, [f"{response} ~ years + (years | id)", drift])), **options)


def recovering(response: str, years: float) -> jm.Marker:
    """With each subject's recovery from the operation, at the pace of the cohort's mean."""
    terms = f"years + exp(-years / {years})"
    return jm.Marker(f"{response} ~ {terms} + ({terms} | id) + drift()")


GFR, HAEMATOCRIT = renal("log(gfr)"), renal("haematocrit")
PROTEINURIA = renal("proteinuria", family="bernoulli")
BILIRUBIN = "log(bili) ~ year + (year | id)"
# All were written down before any was scored.
ROWS = {
    "gfr": Row("renal", (GFR,)),
    "haematocrit": Row("renal", (HAEMATOCRIT,)),
    "three": Row("renal", (GFR, HAEMATOCRIT, PROTEINURIA)),
    "bilirubin": Row("pbc", (jm.Marker(f"{BILIRUBIN} + drift()"),)),
    "gfr-twice-the-knots": Row("renal", (renal("log(gfr)", "drift(knots = 40)"),)),
    "gfr-quarterly": Row("renal", (GFR,), is_quarterly=True),
    "gfr-spline-baseline": Row("renal", (GFR,), "spline"),
    "gfr-no-drift": Row("renal", (renal("log(gfr)", ""),)),
    "gfr-ns-no-drift": Row("renal", (jm.Marker("log(gfr) ~ ns(years, 3) + (ns(years, 3) | id)"),)),
    "haematocrit-no-drift": Row("renal", (renal("haematocrit", ""),)),
    "bilirubin-no-drift": Row("pbc", (jm.Marker(BILIRUBIN),)),
}
# These followed, as check_model() fails the straight means above. The last was written after the others were scored.
RECOVERING = recovering("log(gfr)", 0.02), recovering("haematocrit", 0.2)
ROWS |= {
    "gfr-recovery": Row("renal", RECOVERING[:1], is_from_year_one=True),
    "gfr-mean-recovery": Row("renal", (renal("log(gfr)", "exp(-years / 0.02) + drift()"),), is_from_year_one=True),
    "gfr-from-year-one": Row("renal", (GFR,), is_from_year_one=True),
    "haematocrit-recovery": Row("renal", RECOVERING[1:], is_from_year_one=True),
    "three-recovery": Row("renal", (GFR, RECOVERING[1], PROTEINURIA), is_from_year_one=True),
}


def quarterly(visits: pd.DataFrame) -> pd.DataFrame:
    """Geometric means. Quarters end at the landmarks, so none holds a value from after one."""
    quarters = visits.assign(gfr=np.log(visits.gfr), quarter=np.ceil(4 * visits.years).clip(lower=1))
    means = quarters.groupby(["id", "quarter"], as_index=False).mean()
    return means.assign(gfr=np.exp(means.gfr)).drop(columns="quarter")


def covered(fit: jm.Fit, visits: dict[str, pd.DataFrame], subjects: pd.DataFrame, landmark: float) -> list[bool]:
    """Whether each later GFR lies in its 95% forecast."""
    later = visits["gfr"].assign(off=abs(visits["gfr"].years - landmark - AHEAD)).query("off <= @NEAR")
    values = np.log(later.sort_values("off").groupby("id").gfr.first())
    table = fit.forecast(
        *among(visits, subjects, values.index), landmark=landmark, times=landmark + AHEAD, marker="gfr"
    )
    table = table.set_index("id").dropna()
    return values[table.index].between(table.predicted_lower, table.predicted_upper).tolist()


def among(visits: dict[str, pd.DataFrame], subjects: pd.DataFrame, ids: pd.Index) -> tuple[dict, pd.DataFrame]:
    return {name: table[table.id.isin(ids)] for name, table in visits.items()}, subjects[subjects.id.isin(ids)]


def run_fold(name: str, number: int) -> dict:
    row, options = ROWS[name], {"seed": 1} if name in CONVERGED else SHORT
    folds = pd.read_csv(SHARED / "reference" / "folds.csv").query("cohort == @row.cohort").set_index("id").fold
    tables, landmarks, start = row.tables(), LANDMARKS[row.cohort], time.process_time()
    fit = row.model.fit(*among(*tables, folds.index[folds != number]), **options, cores=1, progress=False)
    seconds, test = time.process_time() - start, among(*tables, folds.index[folds == number])
    # The units are known to be right, so a graft that outlasts all training ones at its GFR still gets its risk.
    asked = {"landmark": landmarks, "horizon": HORIZON, "trust": list(test[0])}
    evaluation = fit.evaluate(*test, **asked, censoring="kaplan-meier")
    predictions, later = evaluation.predictions, evaluation.coverage().query("marker == 'gfr'")
    return {
        "predictions": predictions[["model", "id", "landmark", "risk", "flag"]].to_dict("list"),
        "covered": [covered(fit, *test, landmark) if "gfr" in test[0] else [] for landmark in landmarks],
        "held_if_alive": [(later.coverage * later["values"]).tolist(), later["values"].tolist()],
        "means": fit.summary()["mean"].to_dict(),
        "knots": max(len(fit.frozen.knots) - 1, 0),
        "r_hat": fit.summary().r_hat.max(),
        "seconds": seconds,
    }


def scores(name: str, folds: list[dict]) -> pd.DataFrame:
    """By landmark, in hundredths. The gain is the joint model's R² less landmark Cox's, on the same subjects."""
    row, rows = ROWS[name], []
    outcomes = row.tables()[1].set_index("id")[["years", "death"] if row.cohort == "pbc" else ["fuyears", "failure"]]
    predictions = pd.concat(pd.DataFrame(fold["predictions"]) for fold in folds)
    for place, (landmark, own) in enumerate(predictions.groupby("landmark")):
        everyone = own.pivot(index="id", columns="model", values="risk")
        risks, held = everyone.dropna(), [inside for fold in folds for inside in fold["covered"][place]]
        joint, cox = (
            jm.accuracy(risks[model], *outcomes.loc[risks.index].T.to_numpy(), landmark=landmark, horizon=HORIZON)
            for model in ("joint", "landmark Cox")
        )
        hundredths = {"auc": joint.auc, "r2": joint.r2, "cox_auc": cox.auc, "cox_r2": cox.r2}
        hundredths |= {"gain_se": joint.difference(cox).se["r2"], "coverage": np.mean(held) if held else np.nan}
        if held:
            inside, values = np.sum([fold["held_if_alive"] for fold in folds], axis=0)[:, place]
            hundredths["coverage_if_alive"] = inside / values
        rows.append(
            {"model": name, "landmark": landmark, "subjects": len(risks), "no_risk": len(everyone) - len(risks)}
            | {key: round(100 * value, 1) for key, value in hundredths.items()}
        )
    fits = pd.DataFrame(folds)
    return pd.DataFrame(rows).assign(
        knots=fits.knots.max(), r_hat=round(fits.r_hat.max(), 2), fit_seconds=round(fits.seconds.mean())
    )


def main(names: list[str]) -> None:
    if not (SHARED / "reference" / "folds.csv").exists():
        raise SystemExit("Skipped: this needs data that the project does not ship. Set JMSTAN_SHARED to its folder.")
    if unknown := set(names) - set(ROWS):
        raise SystemExit(f"There is no model {', '.join(unknown)}. There are {', '.join(ROWS)}.")
    RESULTS.mkdir(parents=True, exist_ok=True)
    paths = {name: [RESULTS / f"{name}-{number}.json" for number in range(FOLDS)] for name in ROWS}
    for name in names or ROWS:
        for number, path in enumerate(paths[name]):
            if not path.exists():
                print(f"{name}, fold {number + 1}", flush=True)
                path.write_text(json.dumps(run_fold(name, number)))
    done = [name for name in ROWS if all(path.exists() for path in paths[name])]
    table = pd.concat(scores(name, [json.loads(path.read_text()) for path in paths[name]]) for name in done)
    table.to_csv(Path(__file__).with_suffix(".csv"), index=False)
    print(table.drop(columns=["landmark", "gain_se"]).groupby("model", sort=False).mean().round(1).to_string())


if __name__ == "__main__":
    main(sys.argv[1:])
