import tomllib

import pytest

import jmstan as jm
from tests.models import LINE, pbc_model
from tests.options import CAUSES, MODELS

EARLY = jm.Marker(LINE, before_followup=True)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pbc_model(efects="t"), "Did you mean 'effects'.*Valid: markers, event"),
        (lambda: pbc_model(effects="subject-t"), "Valid: normal, t"),
        (lambda: pbc_model(errors="normal(3)"), "only a t distribution"),
        (lambda: pbc_model(baseline="gompertz"), "Valid: cox, piecewise, spline, weibull"),
        (lambda: pbc_model(baseline={"kind": "weibull", "cuts": [1]}), "argument of Weibull"),
        (lambda: jm.Piecewise(cuts=[4, 2]), "increasing"),
        (lambda: pbc_model(priors="flat"), "Valid: default, asar, murawska"),
        (lambda: pbc_model(priors={"event.age": "normal(0)"}), r"normal\(location, scale\)"),
        (lambda: pbc_model(priors={"event.age": "normal(0, -1)"}), "positive"),
        (lambda: pbc_model("value(albumin)"), "Unknown marker 'albumin'"),
        (lambda: pbc_model("bili"), r"Write value\(bili\)"),
        (lambda: pbc_model("I(value(bili) > 2)"), "must be continuous"),
        (lambda: pbc_model("I(value(bili) * age)"), "interaction with a covariate"),
        (lambda: pbc_model("I(value(bili) - slope(bili))"), "takes one association"),
        (lambda: pbc_model("exp(effects(bili))"), "other than effects"),
        (lambda: pbc_model("log(value(bili))"), "undefined for some values"),
        (lambda: pbc_model("I(1 / (value(bili) - 3.3))"), "undefined for some values"),
        (lambda: pbc_model("exp(ns(value(bili), 2))"), "not supported"),
        (lambda: pbc_model("change(bili, 1)"), "Name the time"),
        (lambda: pbc_model("area(bili, window = 0)"), "positive length"),
        (lambda: pbc_model("value(bili, window = 1)"), "argument of value"),
        (lambda: pbc_model("offset(value(bili))"), "not supported"),
        (lambda: pbc_model("variability(bili)"), "its own sigma"),
        (lambda: pbc_model(markers=jm.Marker(LINE, sigma="age"), errors="subject-t"), "sigma= needs"),
        (lambda: pbc_model(markers=jm.Marker(f"{LINE} + drift()", sigma="age")), "drift.. or a formula"),
        (lambda: jm.Marker(LINE, sigma="0 + age"), "keeps its intercept"),
        (lambda: jm.Marker(LINE, sigma=0.3), "is a formula"),
        (lambda: pbc_model("offset(age):trt"), "term of its own"),
        (lambda: pbc_model(markers=f"{LINE} + offset(age)"), "exposure of counts"),
        (lambda: pbc_model("value(bili):slope(bili)"), "products of two"),
        (lambda: pbc_model("value(bili, lag=-1)"), "future"),
        (lambda: pbc_model("effects(bili, lag=1)"), "argument of effects"),
        (lambda: pbc_model("strata(sex):age"), "stands alone"),
        (lambda: pbc_model("year"), "running time"),
        (lambda: pbc_model("death"), "is the outcome"),
        (lambda: pbc_model(markers=EARLY), "own clock"),
        (lambda: pbc_model(markers="log(bili) ~ year"), "one subject column"),
        (lambda: pbc_model(markers=[LINE, LINE]), "two groups"),
        (lambda: jm.JointModel(LINE, "death ~ age", "year"), "Surv"),
        (lambda: jm.JointModel(LINE, {**CAUSES, "other": "Surv(age, sex) ~ 1"}, "year"), "same times"),
        (lambda: jm.Marker(LINE, family="binomial"), "trials"),
        (lambda: pbc_model(markers=jm.Marker(LINE, family="poisson", lower_limit=1)), "detection limits"),
        (lambda: jm.Curve("y ~ a * abs(t)", {"a": "1 + (1 | id)"}), "operation in a curve"),
        (lambda: jm.Curve("y ~ a * t; print(1)", {"a": "1 + (1 | id)"}), "not allowed"),
        (lambda: jm.Curve("y ~ a * t + 9^9^9", {"a": "1 + (1 | id)"}), "too large"),
        (lambda: jm.Curve("y ~ a * t", {"a": "1 + (1 | id)", "b": "1"}), "does not use"),
        (lambda: pbc_model(markers=jm.Curve("bili ~ a * yeer", {"a": "(1 | id)"})), "Did you mean 'year'"),
        (lambda: jm.FitOptions(iter=10), "Valid: seed, method"),
        (lambda: jm.FitOptions(engine="stan"), "Valid: stanli, cmdstan"),
        (lambda: jm.FitOptions(draws=1.5), "whole number"),
        (lambda: jm.FitOptions(method="plug-in", chains=2), "does not apply"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(jm.InputError, match=message):
        make()


def test_printing_shows_the_hazard_in_full():
    text = str(pbc_model("area(bili, lag=2) + slope(bili):trt + strata(sex)", baseline=jm.Piecewise([2, 4])))
    hazard = "coef1 * trt + coef2 * age + coef3 * integral(m_bili, 0, max(t - 2, 0)) + coef4 * m_bili'(t) * trt"
    assert f"h(t) = h0(t) * exp({hazard})" in text
    assert "cut at 2, 4, one for each sex" in text


@pytest.mark.parametrize("name", list(MODELS)[35:])
def test_models_round_trip_through_toml(name, tmp_path):
    MODELS[name].to_toml(path := tmp_path / "model.toml")
    again = jm.JointModel.from_toml(path)
    assert again == MODELS[name] == jm.JointModel(**tomllib.loads(path.read_text()))
    assert str(again) == str(MODELS[name])


def test_a_typed_model_file_and_a_newer_one(tmp_path):
    text = f"""markers = "{LINE}"
event = "Surv(years, death) ~ trt + age + value(bili)"
time = "year"
baseline = {{ kind = "piecewise", cuts = [2, 4] }}
[priors]
event.age = "normal(0, 1)"
"""
    (path := tmp_path / "model.toml").write_text(text)
    assert str(jm.JointModel.from_toml(path)) == str(
        pbc_model(baseline=jm.Piecewise([2, 4]), priors={"event.age": "normal(0, 1)"})
    )
    path.write_text(f"# jmstan model, format 2\n{text}")
    with pytest.raises(jm.InputError, match="newer format"):
        jm.JointModel.from_toml(path)
