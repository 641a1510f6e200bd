"""Standardised curves against closed forms, large simulated cohorts and Kaplan-Meier."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter
from lifelines.utils import restricted_mean_survival_time
from scipy import stats

import jmstan as jm
from jmstan.data.reading import read_cohort
from jmstan.inference.draws import Draws
from jmstan.model.frozen import freeze
from tests.kinds import KINDS, LEVEL, LEVELS, NOISE, VALUE, WEIBULL, Kind, surv
from tests.models import with_parameters

DRIFT = Kind(
    f"{LEVEL} + drift(knots = 8, transient = FALSE)",
    surv(),
    LEVELS | NOISE | VALUE | WEIBULL | {"y.drift": 0.7, "y.drift_range": 4.0},
)
CHOSEN = ["t effects and errors, piecewise, lag", "competing causes", "age scale, Weibull", "curve", "binary outcome"]
SIZE = 20_000


def known_fit(template, kind, model=None, more=None):
    """A fit whose every draw is the truth, and its subjects."""
    model = model or kind.source
    tables = jm.simulate(kind.source, kind.truth, **kind.plan(200, 1), seed=1)
    frozen = freeze(model, read_cohort(model, *tables))
    values = kind.truth | (more(frozen) if more else {})
    draws = Draws({name: np.array([[value] * 2]) for name, value in values.items()})
    fit = replace(template, frozen=frozen, draws=draws, names=tuple(kind.truth), cohort=None, tables=None)
    return fit, tables[1].drop_duplicates("id").drop(columns=["years", "died", "status"], errors="ignore")


def assert_matches_simulation(fit, subjects, times, start=None, size=SIZE):
    result = fit.standardise(subjects, by={"x": [1]}, times=times, start=start)
    crowd = subjects.iloc[np.arange(size) % len(subjects)].assign(id=np.arange(size), x=1)
    crowd = crowd if start in (None, "entry") else crowd.assign(entry=start)
    zero = crowd.entry.to_numpy() * (start == "entry")
    planned = crowd[["id"]].assign(t=crowd.entry, trials=5, limit=-9)
    drawn = jm.simulate(fit, subjects=crowd, times=planned, follow_up=zero + max(times), seed=2, truncate=False)[1]
    time = drawn.years - zero if "years" in drawn else np.ones(size)
    for row in result.risks.itertuples():
        failed = drawn.died == 1 if "died" in drawn else drawn.status == row.cause if "cause" in row._fields else None
        failed = (drawn.status != "censored" if failed is None else failed) & (time <= row.time)
        assert row.risk == pytest.approx(failed.mean(), abs=4 * stats.sem(failed))
        assert row.upper - row.lower < 1e-12  # the parameters are known, and the effects add no noise
    for row in result.restricted_means.itertuples():
        lived = np.minimum(time, row.time) - result.start
        assert row.mean == pytest.approx(lived.mean(), abs=4 * stats.sem(lived))


@pytest.mark.parametrize("name", [*CHOSEN, "drift"])
def test_risks_and_restricted_means_are_those_of_a_large_simulated_cohort(normal_fit, name):
    kind = KINDS.get(name, DRIFT)
    fit, subjects = known_fit(normal_fit, kind)
    if "age" in name:
        assert_matches_simulation(fit, subjects, [62, 70], start=55)
        assert_matches_simulation(fit, subjects, [2, 9], start="entry")
    else:
        assert_matches_simulation(
            fit, subjects, [1] if "binary" in name else [1.5, 6], size=SIZE // (1 + 2 * (kind is DRIFT))
        )


def test_a_cox_baseline_gives_numbers_only_within_follow_up(normal_fit):
    kind = KINDS["strata, Cox, interaction"]

    def jumps(frozen):
        offsets = {f"baseline.log_offset[{group}]": 0.0 for group in "ab"}
        return offsets | {"baseline.increments": np.full(len(frozen.baselines[0].jumps), 0.008)}

    fit, subjects = known_fit(normal_fit, kind, kind.model, jumps)
    assert_matches_simulation(fit, subjects, [2, 6], size=SIZE // 4)
    late = fit.standardise(subjects, by={"x": [0, 1]}, times=[6, 12])
    for table, name in ((late.risks, "risk"), (late.restricted_means, "mean"), (late.ratios, "ratio")):
        assert list(table[name].isna()) == list(table.time == 12) == list(table.flag.str.contains("past the training"))


def test_the_effects_are_integrated_as_by_quadrature_and_markers_have_their_means(normal_fit):
    kind = KINDS["Poisson"]
    fit, subjects = known_fit(normal_fit, replace(kind, truth=kind.truth | {"y.t": 0.0}))
    scores, weights = np.polynomial.hermite_e.hermegauss(60)
    rate = np.exp(-3.6 + 0.5 * subjects.x.to_numpy()[:, None] + 0.8 * (1 + 0.8 * scores))
    exact = (-np.expm1(-rate * 5**1.3) @ weights).mean() / weights.sum()
    for seed, table in enumerate([subjects, subjects[::-1], pd.concat([subjects] * 15).drop(columns="id")]):
        result = fit.standardise(table, times=5, seed=seed)
        assert result.risks.risk.item() == pytest.approx(exact, abs=5e-4)
        assert result.markers["mean"].item() == pytest.approx(np.exp(1 + 0.8**2 / 2), rel=0.01)


def test_arms_of_the_pbc_trial_agree_with_kaplan_meier(normal_fit, pbc):
    subjects = pbc[1]
    for arm, own in subjects.groupby("trt"):
        result = normal_fit.standardise(own, by={"trt": [arm]}, times=[2, 5, 8], draws=64)
        curve = KaplanMeierFitter().fit(own.years, own.death)
        for risk, mean in zip(result.risks.itertuples(), result.restricted_means.itertuples(), strict=True):
            low, high = 1 - curve.confidence_interval_.asof(risk.time).to_numpy()[::-1]
            assert low < risk.risk < high
            assert risk.upper - risk.lower < high - low  # the model pools the arms
            assert mean.mean == pytest.approx(restricted_mean_survival_time(curve, mean.time), rel=0.04)


def test_contrasts_are_paired_by_draw(normal_fit, pbc):
    shift = np.linspace(-1, 1, 32)
    fit = with_parameters(normal_fit, {"event.trt": 0.0, "baseline.log_rate": -8 + shift})
    result = fit.standardise(pbc[1], by="trt", times=5)
    assert list(result.risks.columns) == ["trt", "time", "risk", "lower", "upper", "flag"]
    assert (result.risks.upper - result.risks.lower > 0.1).all()
    assert (result.differences[["difference", "lower", "upper"]] == 0).all(axis=None)
    assert (result.ratios[["ratio", "lower", "upper"]] == 1).all(axis=None)
    assert "trt is in no marker's formula" in str(result)
    aged = fit.standardise(pbc[1], by={"age": [40, 60]}, times=5)
    assert aged.differences.difference[0] == pytest.approx(aged.risks.risk.diff()[1])


def test_what_the_training_data_cannot_support_gets_no_number(normal_fit, pbc):
    subjects, ask = pbc[1][:40], {"times": 5, "draws": 16}
    risks = normal_fit.standardise(subjects, by={"age": [50, 600]}, **ask).risks
    assert list(risks.risk.isna()) == [False, True] and "age is far outside" in risks.flag[1]
    wild = subjects.assign(age=subjects.age.mask(subjects.id == 3, 600))
    assert "for 1 of 40 subjects" in normal_fit.standardise(wild, **ask).risks.query("risk.isna()").flag.item()
    assert normal_fit.standardise(wild, trust="age", **ask).risks.risk.notna().all()
    for options, message in [
        ({"by": {"sex": ["f", "m"]}}, "Unknown covariate"),
        ({"by": {"trt": ["drug"]}}, "in training it held"),
        ({"times": 1825}, "different units"),
        ({"start": 2}, "delayed entry"),
    ]:
        with pytest.raises(jm.InputError, match=message):
            normal_fit.standardise(subjects, **ask | options)
