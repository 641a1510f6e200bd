"""usage: python -m benchmarks.evaluation [SUBJECTS]     What a full evaluation adds to the time of its predictions."""

import sys
from unittest import mock

import pandas as pd

import jmstan as jm
from benchmarks.measure import peak_gigabytes, show, timed
from jmstan.assess.validation import evaluate

TABLES = ("summary", "differences", "frequencies", "net_benefit", "classification", "risk_distribution", "coverage")


def evaluation(size=25_000):
    """The predictions are timed within the evaluation, so that both meet the same load on the machine."""
    options = {"seed": 1, "chains": 2, "draws": 250, "cores": 1, "mend": False, "require_convergence": False}
    fitted = jm.datasets.GRAFT_MODEL.fit(*jm.datasets.graft(600), **options)
    tables, seconds, predict = jm.datasets.graft(size, seed=2), {}, evaluate.predict_risk

    def timed_predict(*arguments, **keywords):
        result, seconds["predictions"] = timed(lambda: predict(*arguments, **keywords))
        return result

    with mock.patch.object(evaluate, "predict_risk", timed_predict):
        scores, whole = timed(lambda: fitted.evaluate(*tables, landmark=range(1, 7), horizon=5, by="cv"))
    seconds["reading, comparator and forecasts"] = whole - seconds["predictions"]
    for name in (*TABLES, "subgroups"):
        seconds[name] = timed(getattr(scores, name))[1]
    table = pd.DataFrame({"CPU s": seconds})
    table.loc["all but the predictions"] = table.iloc[1:].sum()
    title = f"Six landmarks for {size:,} simulated subjects, at most {peak_gigabytes():.1f} GB"
    show(title, table.assign(share=table["CPU s"] / seconds["predictions"]))


if __name__ == "__main__":
    evaluation(*map(int, sys.argv[1:]))
