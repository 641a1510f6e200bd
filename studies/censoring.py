"""usage: python -m studies.censoring [COHORTS]

The bias and coverage of the scores of a true model when simulated subjects leave in several ways.
docs/accuracy.md has the results.
"""

import sys

import pandas as pd

import jmstan as jm
from tests.leaving import MODEL, TRUTH, WAYS, WINDOW, leave, whole_cohort
from tests.models import QUICK, with_parameters

SIZE = 2000
SHOWN = ["auc", "brier", "observed_expected", "calibration_slope", "ici"]


def one_cohort(fit, seed):
    visits, subjects = whole_cohort(SIZE, seed)
    for way in WAYS:
        seen = leave(visits, subjects, way, seed)
        evaluation = fit.evaluate(*seen, **WINDOW, comparator=False, draws=16, trust="y")
        risk = evaluation.predictions.set_index("id").risk
        scores = {"default": evaluation.accuracy()}
        for name, table in {"Kaplan-Meier": seen[1], "nobody leaves": subjects}.items():
            table = table.set_index("id").loc[risk.index]
            scores[name] = jm.accuracy(risk, table.years, table.death, **WINDOW)
        for name, each in scores.items():
            yield each.summary().loc[SHOWN].assign(way=way, weights=name, kind=each.window.censoring.name)


if __name__ == "__main__":
    true_fit = with_parameters(MODEL.fit(*whole_cohort(500, 0), **QUICK, cores=1), TRUTH)
    seeds = range(1, 1 + int(sys.argv[1] if sys.argv[1:] else 40))
    rows = pd.concat(table for seed in seeds for table in one_cohort(true_fit, seed)).reset_index(names="measure")
    truth = rows.measure.map(rows.query("weights == 'nobody leaves'").groupby("measure").estimate.mean())
    rows["covered"], rows["cox"] = truth.between(rows.lower, rows.upper), rows.kind == "Cox"
    print(f"Nobody leaves:\n{truth.groupby(rows.measure).first().round(3).to_string()}")
    rows = rows.query("weights != 'nobody leaves'")
    for values in ("estimate", "covered"):
        print(f"\n{values}\n{rows.pivot_table(values, 'way', ['measure', 'weights']).round(3).to_string()}")
    print(f"\nShare with Cox weights\n{rows[rows.weights == 'default'].groupby('way').cox.mean().to_string()}")
