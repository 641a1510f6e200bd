"""Posteriors and predictions against other software; tests/reference/README.md names the sources."""

import json

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.hazard_regression import PHReg

import jmstan as jm
from tests.models import LINE, REFERENCE, shared_table

POSTERIORS = json.loads((REFERENCE / "posteriors.json").read_text())
THREE_MARKERS = [LINE, "albumin ~ year + (year | id)", jm.Marker("hepato ~ year + (1 | id)", family="bernoulli")]
CAUSES = {cause: f'Surv(years, status == "{cause}") ~ trt + age + value(bili)' for cause in ("death", "transplant")}
# Where an entry describes its model in words.
SPELLED_OUT = {
    "pbc_piecewise": {"baseline": jm.Piecewise([2, 4, 7])},
    "pbc_three_markers": {"markers": THREE_MARKERS},
    "pbc_competing": {"event": CAUSES},
    "perfusion": {"markers": jm.datasets.perfusion_model().markers, "time": "hour"},
    "renal_nn_value": {"time": "years"},
}


def tables(name):
    if name == "pbc":
        return jm.datasets.pbc()
    return shared_table("renal_gfr.csv.gz" if name == "renal" else f"{name}_visits.csv"), shared_table(
        f"{name}_subjects.csv"
    )


def assert_agrees(fit, reference):
    theirs = pd.DataFrame(reference["estimates"], index=["mean", "sd"]).T
    ours = fit.summary().loc[theirs.index]
    tight = reference["tolerance"] == "tight"
    shift = (ours["mean"] - theirs["mean"]) / theirs.sd
    assert shift.abs().max() < (0.2 if tight else 0.5), shift
    assert not tight or (ours.sd / theirs.sd - 1).abs().max() < 0.1, ours.sd / theirs.sd


def fit_reference(name, **options):
    reference = POSTERIORS[name]
    arguments = {
        key: reference[key] for key in ("markers", "event", "baseline", "effects", "errors") if key in reference
    }
    priors = "asar" if reference["tolerance"] == "tight" else "default"
    model = jm.JointModel(**{"time": "year", "priors": priors, **arguments, **SPELLED_OUT.get(name, {})})
    return model.fit(*tables(reference["data"]), seed=1, **options)


@pytest.mark.parametrize("name", POSTERIORS)
def test_posterior_agrees_with_reference(name):
    assert_agrees(fit_reference(name), POSTERIORS[name])


@pytest.mark.cmdstan
def test_cmdstan_posterior_agrees_with_reference():
    assert_agrees(fit_reference("pbc_tt_slope", engine="cmdstan"), POSTERIORS["pbc_tt_slope"])


def test_predictions_agree_with_jm(normal_fit, pbc):
    theirs = pd.read_csv(REFERENCE / "pbc_predictions.csv")
    both = (
        normal_fit.predict(*pbc, landmark=4, horizon=[2, 5])
        .astype({"landmark": int, "horizon": int})
        .merge(theirs, on=["id", "landmark", "horizon"])
    )
    assert len(both) == 8
    np.testing.assert_allclose(both.risk_x, both.risk_y, atol=0.02)


@pytest.mark.parametrize("layout", ["plain", "tied", "entry and strata"])
def test_cox_without_association_is_breslows_partial_likelihood(layout, pbc):
    visits, subjects = pbc
    subjects = subjects.assign(entry=0.0, years=np.ceil(subjects.years) if layout == "tied" else subjects.years)
    stratified = layout == "entry and strata"
    if stratified:
        subjects["entry"] = subjects.years * np.random.default_rng(1).uniform(0, 0.5, len(subjects))
    event = f"Surv(entry, years, death) ~ trt + age{' + strata(sex)' * stratified}"
    trust = "years" if layout == "tied" else ()
    fit = jm.JointModel(LINE, event, "year", baseline="cox").fit(visits, subjects, seed=1, trust=trust)
    strata = subjects.sex.to_numpy() if stratified else None
    theirs = PHReg(
        subjects.years, subjects[["trt", "age"]], subjects.death, subjects.entry, strata, ties="breslow"
    ).fit()
    ours = fit.summary().loc[["event.trt", "event.age"]]
    np.testing.assert_allclose((ours["mean"] - theirs.params) / theirs.bse, 0, atol=0.1)
    np.testing.assert_allclose(ours.sd, theirs.bse, rtol=0.1)
    if layout == "plain":
        # Breslow's estimate for a subject of mean age, for whom the coefficients' uncertainty matters least.
        relative = np.exp((subjects[["trt", "age"]] - [0, 50]) @ theirs.params)
        breslow = sum(
            1 / relative[subjects.years >= time].sum()
            for time in subjects.years[(subjects.death == 1) & (subjects.years <= 8)]
        )
        new = pd.DataFrame({"id": [0], "entry": 0, "trt": 0, "age": 50})
        assert fit.predict(visits[:0], new, landmark=0, horizon=8).risk.item() == pytest.approx(
            1 - np.exp(-breslow), abs=0.012
        )
