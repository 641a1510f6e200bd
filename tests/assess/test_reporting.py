"""Hazard ratios per a stated change, the typical baseline, and a paper's tables."""

import io
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import jmstan as jm
from jmstan.cli import main
from tests.assess.test_standardise import known_fit
from tests.kinds import KINDS
from tests.models import QUICK, pbc_model, small_pbc, with_parameters


@pytest.fixture(scope="module")
def in_days():
    visits, subjects = small_pbc(100)
    subjects["albumin0"] = visits.groupby("id").albumin.first().to_numpy()
    terms = "relevel(sex, ref='m') + scale(age) + log2(albumin0) + value(bili) + slope(bili)"
    model = jm.JointModel("log10(bili) ~ day + (day | id)", f"Surv(days, death) ~ {terms}", "day")
    return model.fit(
        visits.assign(day=visits.year * 365.25), subjects.assign(days=subjects.years * 365.25), **QUICK, cores=1
    )


def test_ratios_for_a_stated_change(normal_fit, in_days):
    def expected(fit, name, step):
        return np.exp(np.quantile(step * fit.draws.flat[f"event.{name}"], [0.5, 0.025, 0.975]))

    assert list(normal_fit.hazard_ratios().columns) == ["ratio", "lower", "upper"]
    age = small_pbc(100)[1].age.std()
    for fit, key, change, name, step in [
        (normal_fit, "age", 10, "age", 10),
        (normal_fit, "event.age", -5, "age", -5),
        (normal_fit, "bili", "-30%", "value(bili)", np.log(0.7)),
        (normal_fit, "value(bili)", 0.5, "value(bili)", 0.5),
        (in_days, "bili", "+100%", "value(bili)", np.log10(2)),
        (in_days, "albumin0", "-50%", "log2(albumin0)", -1),
        (in_days, "age", 10, "scale(age)", 10 / age),
    ]:
        row = fit.hazard_ratios(per={key: change}).loc[f"event.{name}"]
        np.testing.assert_allclose(row[:3].astype(float), expected(fit, name, step), rtol=1e-6)
        assert row.per == {-5: "5 less", "-30%": "30% fall", "+100%": "100% rise", "-50%": "50% fall"}.get(
            change, str(change)
        )
    slope = in_days.hazard_ratios().loc["event.slope(bili)"]
    assert 0.05 < slope.lower < slope.upper < 20
    assert slope.ratio == pytest.approx(expected(in_days, "slope(bili)", float(slope.per))[0], rel=1e-3)


@pytest.mark.parametrize(
    ("per", "message"),
    [
        ({"age": "10%"}, "depends on where it starts"),
        ({"bili": 2}, "depends on where it starts"),
        ({"trt": 2}, "compares two groups"),
        ({"bili": "-100%"}, "must be a change"),
        ({"ages": 10}, "Did you mean 'age'"),
    ],
)
def test_a_change_without_one_ratio_is_refused(normal_fit, per, message):
    with pytest.raises(jm.InputError, match=message):
        normal_fit.hazard_ratios(per=per)


def test_the_baseline_is_that_of_a_typical_subject(normal_fit, in_days, pbc):
    values = {"event.age": 0.05, "event.value(bili)": 1.2, "bili.Intercept": 0.5, "bili.year": 0.2}
    fit = with_parameters(normal_fit, values | {"baseline.log_rate": -8.0, "baseline.shape": 1.0})
    table, rate = fit.baseline_hazard([1, 5]), np.exp(-8 + 0.05 * pbc[1].age.median() + 1.2 * 0.5)
    np.testing.assert_allclose(table.hazard, rate * np.exp(0.24 * table.time))
    np.testing.assert_allclose(table.cumulative, rate * np.expm1(0.24 * table.time) / 0.24, rtol=1e-6)
    assert in_days.baseline_hazard(365).attrs["subject"]["sex"] == "m"


def test_characteristics_are_those_of_the_tables(pbc):
    visits, subjects = pbc
    table = pbc_model().characteristics(visits, subjects, by="trt", also="sex")
    placebo = subjects[subjects.trt == 0]
    low, median, high = placebo.age.quantile([0.25, 0.5, 0.75])
    assert table.loc[("age", "median (IQR)"), "trt = 0"] == f"{median:.3g} ({low:.3g} to {high:.3g})"
    for row, mask in ((("sex", "m, n (%)"), placebo.sex == "m"), (("Outcome", "event, n (%)"), placebo.death == 1)):
        assert table.loc[row, "trt = 0"] == f"{mask.sum()} ({100 * mask.mean():.1f})"
    assert table.loc[("bili, first value", "median (IQR)"), "all"].startswith(
        f"{visits.groupby('id').bili.first().median():.3g} "
    )


def test_characteristics_show_no_rare_label_postcode_or_id(pbc):
    visits, subjects = pbc
    subjects = subjects.assign(postcode=[f"ZZ{k % 20}" for k in subjects.id], note="well", site=subjects.id % 2)
    subjects.loc[:1, ["note", "site"]] = "lives at Rose Cottage", 77
    model = pbc_model('I(postcode == "ZZ1") + I(id %in% c(3, 4)) + value(bili)')
    table = model.characteristics(visits, subjects, by="site", also="note")
    assert list(table.loc["postcode"].index) == ["ZZ1, n (%)", "other, n (%)"]
    assert "Rose" not in table.to_string() and "id" not in table.index and table.columns[-1] == "site = other"
    assert table.loc[("age", "median (IQR)"), "site = other"] == ""


def test_fits_side_by_side_and_their_forest_plot(normal_fit, robust_fit):
    fits = {"normal": normal_fit, "robust": robust_fit}
    assert jm.side_by_side(fits)["robust", "mean"].dropna().to_dict() == robust_fit.summary()["mean"].to_dict()
    table = jm.side_by_side(fits, per={"age": 10})
    ratios = robust_fit.hazard_ratios(per={"age": 10}).ratio
    assert list(table["robust", "ratio"]) == list(ratios) and table["normal", "ratio"].isna().sum() == 1
    assert list(jm.plots.hazard_ratios(fits, {"age": 10}).lines[1].get_xdata()) == list(ratios)
    assert [text.get_text() for text in jm.plots.forest(fits)[0].get_yticklabels()] == list(fits)
    plt.close("all")


def test_a_patient_is_shown_from_entry_with_the_risk_stated(normal_fit):
    kind = KINDS["age scale, Weibull"]
    fit, subjects = known_fit(
        normal_fit,
        replace(
            kind, markers="sqrt(y) ~ I(t - 60) + (1 | id)", truth=kind.truth | {"y.Intercept": 5, "event.value(y)": 0.1}
        ),
    )
    tables = pd.DataFrame({"id": 1, "t": [58, 60], "y": [24.0, 27.0]}), subjects[:1].assign(id=1, entry=58)
    top = jm.plots.patient(fit, *tables, landmark="last", horizon=5)[0, 0]
    assert 57 < top.get_xlim()[0] < 58 and top.get_ylabel() == "y" and 22 < top.lines[0].get_ydata()[0] < 28
    assert f"Risk by 65: {100 * fit.predict(*tables, landmark=60, horizon=5).risk.item():.2g}%" in top.get_title()
    plt.close("all")


def test_the_commands_and_the_report(normal_fit, pbc, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pbc[0].to_csv("v.csv", index=False)
    pbc[1].to_csv("s.csv", index=False)
    normal_fit.model.to_toml("m.toml")
    normal_fit.save("fit.nc")

    def run(line):
        assert main(line.split()) == 0
        return pd.read_csv(io.StringIO(capsys.readouterr().out or "none"))

    result = normal_fit.standardise(pbc[1], by={"trt": [1, 0]}, times=5, draws=16)
    printed = run("standardise fit.nc --subjects s.csv --by trt=1,0 --times 5 --draws 16 --table ratios --plot a.png")
    np.testing.assert_allclose(printed.ratio, result.ratios.ratio)
    ratios = normal_fit.hazard_ratios(per={"age": 10, "bili": "-30%"}).ratio
    np.testing.assert_allclose(run("summary fit.nc --per age=10 bili=-30%").ratio, ratios)
    np.testing.assert_allclose(run("compare fit.nc --per age=10 bili=-30% --plot b.png")["fit ratio"], ratios)
    np.testing.assert_allclose(run("summary fit.nc --baseline-hazard 2").hazard, normal_fit.baseline_hazard(2).hazard)
    assert run("characteristics m.toml --visits v.csv --subjects s.csv --by trt")["trt = 0"][0] == "154"
    run("report fit.nc --subjects s.csv --standardise trt --times 5 --per age=10")
    page = (tmp_path / "report.html").read_text()
    assert "Restricted mean survival" in page and f"{ratios['event.age']:.4g}" in page
