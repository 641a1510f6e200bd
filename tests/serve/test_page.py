"""The form, the reading of what is typed, and the aggregates, without a browser."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jmstan as jm
from jmstan.serve.aggregates import SMALLEST_GROUP, read_aggregates
from jmstan.serve.answers import Answers
from jmstan.serve.entries import Entries, WrongEntriesError, read_patient
from jmstan.serve.form import OTHER, Form
from jmstan.serve.page import Page
from jmstan.serve.settings import Settings, read_settings
from tests.models import QUICK, rich_pbc, small_pbc
from tests.serve.servers import BILI, SETTINGS, SUBJECT, VISITS, YEARS


def page_of(fit, settings=None):
    return Page(Answers(fit, Form(fit.frozen, read_settings(settings, fit.model))), None)


def typed(visits=(("0", "1"),), age="52", **question):
    rows = [{"year": str(year), "bili": str(bili)} for year, bili in visits]
    return Entries({"trt": "1", "age": age}, rows, {"horizon": "5"} | question)


@pytest.mark.parametrize(
    ("entries", "place", "words"),
    [
        (typed(age=""), ("age", None), "Enter a value"),
        (typed(age="nan"), ("age", None), "Enter a number"),
        (typed(age="99"), ("age", None), "far from"),
        (typed([("0", "1"), ("", ""), ("1", "0")]), ("bili", 2), "far from"),
        (typed([("0", "<0.3")]), ("bili", 0), "without <"),
        (typed([("0", "1.2.3")]), ("bili", 0), "Enter a number"),
        (typed([("0", "")]), ("bili", 0), "remove this visit"),
        (typed([("", "1")]), ("year", 0), "when this visit"),
        (typed([("365", "1")]), ("year", 0), "long after"),
        (typed([("-1", "1")]), ("year", 0), "before time zero"),
        (typed([("1", "2"), ("1", "2,0")]), ("bili", 1), "same time and value"),
        (typed([("2020-01-31", "1")]), ("origin", None), "count from it"),
        (typed([("3/4/2020", "1")], origin="2020-01-01"), ("year", 0), "either way round"),
        (typed([("2020-02-30", "1")], origin="2020-01-01"), ("year", 0), "no date"),
        (typed([("2019-12-31", "1")], origin="2020-01-01"), ("year", 0), "before time zero"),
        (typed([("2150-01-01", "1")], origin="2020-01-01"), ("year", 0), "future"),
        (typed([("13/4/2020", "1"), ("5/13/2020", "2")], origin="2020-01-01"), ("origin", None), "different ways"),
        (typed(horizon="3"), ("horizon", None), "Choose 5, 2"),
        (typed(landmark="9"), ("landmark", None), "validated for predictions from year 0 to year 8"),
        (typed([(year, 30 + year) for year in range(8)]), ("bili", None), "went on this long"),
    ],
)
def test_a_wrong_entry_is_explained_at_its_field(robust_fit, entries, place, words):
    with pytest.raises(WrongEntriesError) as caught:
        page_of(robust_fit, SETTINGS).result(entries)
    (note,) = caught.value.notes
    assert (note.name, note.row) == place
    assert words in note.text


@pytest.mark.parametrize(
    ("entries", "name", "words"),
    [
        (typed(age="85"), "age", "Age is outside the range that the model has seen"),
        (typed(landmark="7"), "bili", "The last value of bili is old"),
        (typed([(year, 1) for year in range(12)]), "horizon", "ends after the cohort's follow-up"),
        (typed([]), None, "taken from similar patients"),
        (typed([(0, 1), (1, 1.2)], landmark="0,5"), "landmark", "1 of the visits came after"),
    ],
)
def test_a_reason_for_caution_is_in_plain_words(robust_fit, entries, name, words):
    reply = page_of(robust_fit).result(entries)
    assert any(note.name == name and words in note.text for note in reply.notes)


def test_one_wrong_date_among_many_is_found_and_many_wrong_ones_give_no_risk(robust_fit):
    form, dates = page_of(robust_fit).form, pd.date_range("2015-01-01", periods=64, freq="20D").strftime("%Y-%m-%d")
    for wrong in ([37], range(64)):
        visits = [(f"{1900 + k}-02-30" if k in wrong else date, 1) for k, date in enumerate(dates)]
        with pytest.raises(WrongEntriesError) as caught:
            read_patient(form, typed(visits, origin=dates[0]))
        assert [note.row for note in caught.value.notes] == list(wrong[:20])


@given(st.floats(0.1, 40), st.integers(1, 4), st.integers(0, 2000), st.sampled_from(["%Y-%m-%d", "%d %b %Y"]))
def test_commas_and_dates_are_read_exactly(robust_fit, value, digits, days, style):
    date, text = pd.Timestamp("2015-03-01") + pd.Timedelta(days=days), f"{value:.{digits}f}"
    entries = typed([(date.strftime(style), text.replace(".", ","))], origin="2015-03-01")
    patient = read_patient(page_of(robust_fit).form, entries)
    assert (patient.visits.bili[0], patient.landmark) == (float(text), pytest.approx(days / 365.25, abs=1e-12))


@given(st.lists(st.text("0123456789.,-/e: T<é\0", max_size=12), min_size=5, max_size=5))
def test_any_text_is_read_or_explained(robust_fit, texts):
    entries = typed([texts[:2]], texts[2], origin=texts[3], landmark=texts[4])
    try:
        assert np.isfinite(read_patient(page_of(robust_fit).form, entries).landmark)
    except WrongEntriesError as error:
        assert all(note.name for note in error.notes)


def test_the_forecast_is_in_the_markers_unit_and_only_t_errors_have_outliers(robust_fit, normal_fit):
    for fit, outliers in ((robust_fit, [3]), (normal_fit, [])):
        page = page_of(fit)
        (course,) = page.answers.courses(read_patient(page.form, typed(zip(YEARS, BILI, strict=True))))
        modelled = fit.forecast(VISITS, SUBJECT, landmark=5, times=course.forecast.time)
        for name in course.forecast.columns[1:]:
            np.testing.assert_allclose(course.forecast[name], np.exp(modelled[name]))
        assert (course.values.value.tolist(), course.values.index[course.values.outlier].tolist()) == (BILI, outliers)


def test_labels_entry_changing_covariates_and_other_families():
    visits, subjects = rich_pbc(40)
    subjects["site"] = subjects.site.replace("west", "<i>west</i>")
    visits["grade"] = pd.Categorical.from_codes(np.digitize(visits.albumin, [3, 3.5]), ["low", "mid", "high"], True)
    markers = ["sqrt(alk_phos) ~ dose + (1 | id)", jm.Marker("grade ~ 1 + (1 | id)", family="ordinal")]
    markers.append(jm.Marker("passed ~ 1 + (1 | id)", family="binomial", trials="tried"))
    event = 'Surv(entry, years, death) ~ site + I(sex == "m") + value(alk_phos)'
    fit = jm.JointModel(markers, event, "year").fit(
        visits, subjects, **QUICK | {"chains": 1, "draws": 20, "warmup": 30}
    )
    page = page_of(fit)
    assert {field.name: list(field.choices) for field in page.form.subject} == {
        "entry": [],
        "site": ["<i>west</i>", "north", "south"],
        "sex": ["m", OTHER],
        "dose": [],
    }
    row = {"year": "1", "alk_phos": "1718", "grade": "Mid", "passed": "2", "tried": "3", "dose": "1"}
    subject = {"entry": "0,5", "site": "<i>west</i>", "sex": OTHER, "dose": "0"}
    entries = Entries(subject, [row], {"horizon": "3"})
    patient = read_patient(page.form, entries)
    expected = fit.predict(
        pd.DataFrame([{"id": 1, "year": 1, "alk_phos": 1718, "grade": "mid", "passed": 2, "tried": 3, "dose": 1}]),
        pd.DataFrame([{"id": 1, "entry": 0.5, "site": "<i>west</i>", "sex": "f", "dose": 0}]),
        landmark=1,
        horizon=3,
    )
    assert page.answers.risk(patient)[0].risk[0] == expected.risk[0]
    assert {value.marker for value in page.answers.next_values(patient)} == {"alk_phos", "grade", "passed"}
    for html in (page.html, page.result(entries).html):
        assert "&lt;i&gt;west" in html
        assert "<i>" not in html
    assert "mid" in page.course(entries).html
    for name, text, words in [
        ("alk_phos", "1,718", "1718 or 1.718"),
        ("grade", "top", "low, mid, high"),
        ("passed", "4", "from 0 to trials"),
        ("dose", "", "Enter a value"),
    ]:
        with pytest.raises(WrongEntriesError) as caught:
            read_patient(page.form, Entries(subject, [row | {name: text}], entries.question))
        assert [(note.name, words in note.text) for note in caught.value.notes] == [(name, True)]


def test_a_fit_of_format_1_is_served():
    fit = jm.load(Path(__file__).parents[1] / "stored" / "format-1" / "robust.nc")
    visits, subjects = (table[table.id == 2] for table in small_pbc())
    page, visits = page_of(fit), visits[:3]
    subject = {field.name: str(subjects[field.name].item()) for field in page.form.subject}
    entries = Entries(subject, visits[["year", "bili"]].astype(str).to_dict("records"), {"horizon": "5"})
    risk = fit.predict(visits, subjects, landmark="last", horizon=5).risk[0]
    assert f">{100 * risk:.0f}%<" in page.result(entries).html
    assert "Cohort: about" not in page.html


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('titel = "x"', "titel"),
        ("horizons = [0]", "horizons"),
        ('time_unit = "yrs"', "years"),
        ('[columns.billi]\nunit = "x"', "Did you mean 'bili'"),
        ('[columns.trt]\nlevels = { 2 = "x" }', "level of trt"),
        ('[columns.trt]\nlevels = { 0 = "x", 1 = "X" }', "same words"),
        ("title = ", "TOML"),
    ],
)
def test_wrong_settings_are_refused_at_the_start(robust_fit, tmp_path, text, words):
    (tmp_path / "settings.toml").write_text(text)
    with pytest.raises(jm.InputError, match=words):
        jm.calculator(robust_fit, settings=tmp_path / "settings.toml")


def test_aggregates_hold_no_row_and_no_small_group(normal_fit, robust_fit, tmp_path):
    path, tables = tmp_path / "scores.json", small_pbc(90)
    evaluation = normal_fit.evaluate(*tables, landmark=[1, 13], horizon=[0.7, 5], comparator=False, draws=16)
    jm.save_aggregates(evaluation, normal_fit, path)
    stored = json.loads(path.read_text())
    assert "less well" in stored["notes"][0]
    assert {window["landmark"] for window in stored["windows"]} == {1}  # few are left at 13
    for window in stored["windows"]:
        scores = evaluation.accuracy(window["landmark"], window["horizon"])
        assert len(scores.risk) / (len(window["cuts"]) + 1) >= SMALLEST_GROUP
        assert not set(window["cuts"]) & set(scores.risk)
        assert bool(window["measures"]) == bool(window["events"]) == (scores.frequencies.events >= SMALLEST_GROUP)
    assert [bool(window["measures"]) for window in stored["windows"]] == [False, True]

    aggregates = read_aggregates(path, normal_fit)
    assert aggregates.near(1.5, 5, "event").measures["auc"][0] == round(evaluation.accuracy(1, 5).auc, 2)
    assert aggregates.near(4, 5, "event") is aggregates.near(1, 2, "event") is None
    page = Page(Answers(normal_fit, Form(normal_fit.frozen, Settings())), aggregates)
    assert "Too few of them" in page.result(typed([(1, 1)], horizon="0.7")).html
    with pytest.raises(jm.InputError, match="another fit"):
        jm.calculator(robust_fit, evaluation=path)
    with pytest.raises(jm.InputError, match="no aggregates"):
        jm.calculator(normal_fit, evaluation=SETTINGS)


@pytest.mark.parametrize(("choice", "site"), [("2", 2.0), (OTHER, 77)])
def test_a_known_centre_and_another(choice, site):
    visits, subjects = small_pbc(40)
    model = jm.JointModel(
        "log(bili) ~ year + (1 | id) + (1 | site)", "Surv(years, death) ~ value(bili) + (1 | site)", "year"
    )
    fit = model.fit(visits, subjects.assign(site=subjects.id % 3), **QUICK | {"chains": 1, "draws": 20, "warmup": 30})
    page, entries = page_of(fit), Entries({"site": choice}, [{"year": "1", "bili": "2"}], {"horizon": "3"})
    history, subject = pd.DataFrame({"id": [1], "year": 1, "bili": 2}), pd.DataFrame({"id": [1], "site": site})
    expected = fit.predict(history, subject, landmark=1, horizon=3)
    assert page.answers.risk(read_patient(page.form, entries))[0].risk[0] == expected.risk[0]
    assert ("average over centres" in page.result(entries).html) == (choice == OTHER)
    assert page.course(entries).html
