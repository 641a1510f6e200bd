"""The predictive checks at the true parameters, on simulated cohorts large enough to show a small bias."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter
from scipy import stats

import jmstan as jm
from tests.models import QUICK, start_stop, with_parameters

SIZE = 3000
MARKER = {"y.Intercept": 0.0, "y.sigma": 0.5, "sd(y.Intercept)": 1.0, "event.value(y)": 0.8, "event.exposed": 1.5}
MODEL = jm.JointModel("y ~ 1 + (1 | id)", "Surv(entry, years, death) ~ exposed + value(y)", "year", entry="conditional")
ON_AGE = MARKER | {"baseline.shape": 5.0, "baseline.log_rate": -5 * np.log(72)}
ON_STUDY = MARKER | {"baseline.shape": 1.2, "baseline.log_rate": -2.8}


def cohort(design, seed, size=SIZE):
    """The tables and the truth."""
    rng = np.random.default_rng([seed, 1])
    table = pd.DataFrame({"id": np.arange(size), "entry": rng.uniform(45, 75, size), "exposed": np.arange(size) % 2})
    if design == "followed for a few years":
        table["years"] = table.entry + rng.uniform(3, 6, size)
    elif design == "followed to an age":
        table["years"] = 80.0
    else:
        table = table.assign(entry=0.0, years=rng.uniform(4, 10, size), switch=rng.uniform(0.5, 8, size))
    visits = pd.concat(table.assign(year=table.entry + step)[["id", "year"]] for step in range(0, 35, 2))
    truth, table = (ON_STUDY, start_stop(table)) if "switch" in table else (ON_AGE, table)
    options = {"subjects": table, "times": visits, "follow_up": "years", "seed": seed, "truncate": False}
    visits, subjects = jm.simulate(MODEL, truth, **options)
    if design == "rows with gaps":
        unseen = (subjects.exposed == 0) & (subjects.years > 0.7 * subjects.switch)
        subjects.loc[unseen, "years"], subjects.loc[unseen, "death"] = 0.7 * subjects.switch, 0
    return (visits, subjects), truth


def held_at(fit, truth):
    held = with_parameters(fit, {name: np.full(200, value) for name, value in truth.items()})
    return replace(held, draws=replace(held.draws, effects=fit.draws.effects))


def distances(table):
    """From the replicates' mean, in their SDs."""
    return ((table.observed - table.replicated) / (table.upper - table.lower) * 3.92).dropna().abs()


@pytest.mark.parametrize("design", ["followed for a few years", "followed to an age", "rows", "rows with gaps"])
def test_the_survival_check_passes_the_true_model_and_fails_a_wrong_one(design):
    tables, truth = cohort(design, 1)
    fit = MODEL.fit(*tables, drop="after_exit", **QUICK | {"chains": 1, "draws": 10})
    table, rows = held_at(fit, truth).check_survival(), tables[1]
    assert distances(table).max() < 3.5

    start = table.time.min()
    assert start == rows.entry.nsmallest(10).max()
    rows = rows[rows.years > start]
    theirs = KaplanMeierFitter().fit(rows.years, rows.death, entry=rows.entry.clip(lower=start)).predict(table.time)
    np.testing.assert_allclose(table.observed, theirs, atol=1e-3)  # a few times agree but for round-off
    wrong = held_at(fit, truth | {"baseline.log_rate": truth["baseline.log_rate"] + 0.3})
    assert distances(wrong.check_survival()).max() > 4


def test_cox_snell_residuals_count_only_the_time_at_risk():
    tables, _ = cohort("followed for a few years", 1, 600)
    snell = MODEL.fit(*tables, **QUICK).residuals("cox-snell")
    rest = (1 - snell.event) * np.random.default_rng(1).exponential(size=len(snell))
    assert stats.kstest(snell.residual + rest, "expon").pvalue > 1e-3
    assert snell.residual.sum() == pytest.approx(snell.event.sum(), rel=0.05)


def test_one_high_detection_limit_does_not_hide_the_other_values():
    rng = np.random.default_rng(1)
    visits = pd.DataFrame({"id": np.arange(2400) // 8, "year": np.arange(2400.0) % 8})
    visits["limit"] = rng.choice([-3, 0, 3], len(visits), p=[0.6, 0.35, 0.05])
    marker = jm.Marker("y ~ 1 + (1 | id)", lower_limit="limit")
    model = jm.JointModel(marker, "Surv(years, death) ~ value(y)", "year")
    truth = {name: value for name, value in ON_STUDY.items() if "exposed" not in name}
    subjects = visits[["id"]].drop_duplicates()
    fit = model.fit(*jm.simulate(model, truth, subjects=subjects, times=visits, follow_up=8, seed=1), **QUICK)
    table = fit.check_markers()
    assert distances(table).max() < 3.5
    first = table[table.time == 0].set_index("statistic").observed
    np.testing.assert_allclose(first[["q5", "q50", "q95"]], stats.norm(0, 1.25**0.5).ppf([0.05, 0.5, 0.95]), atol=0.45)
