"""Dates, lab tables, the last visit as landmark, and some subjects from a whole table."""

import datetime
import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import jmstan as jm
from jmstan.cli import main
from jmstan.data.reading import read_cohort
from jmstan.data.sources import open_tables
from tests.models import QUICK, one, small_pbc

MARKERS = ["log(bili) ~ year + (year | id)", "albumin ~ year + (1 | id)"]
EVENT = "Surv(years, death) ~ age + value(bili)"
DATES = {"origin": "start", "unit": "years"}
LAB = {"test": "PARAMCD", "value": "AVAL", "codes": {"albumin": "ALB"}}
PLAIN = jm.JointModel(MARKERS, EVENT, "year")
REGISTRY = jm.JointModel(MARKERS, EVENT, "year", dates=DATES, lab=LAB)


def timed_tables():
    visits, subjects = small_pbc(40)
    visits["year"], subjects["years"] = (np.round(x * 365.25) / 365.25 for x in (visits.year, subjects.years))
    return visits[["id", "year", "bili", "albumin"]], subjects[["id", "years", "death", "age"]]


def registry_tables():
    """The same cohort with invented dates, and a third test."""
    visits, subjects = timed_tables()
    start = pd.Series(pd.Timestamp("1980-01-01") + pd.to_timedelta(subjects.id.to_numpy() * 41, "D"), subjects.id)

    def dated(table, name):
        return table.assign(**{name: table.id.map(start) + pd.to_timedelta(np.round(table[name] * 365.25), "D")})

    wide = dated(visits, "year").rename(columns={"bili": "BILI", "albumin": "ALB"}).assign(HBSAG="negative")
    long = wide.melt(["id", "year"], var_name="PARAMCD", value_name="AVAL").sample(frac=1, random_state=1)
    long["AVALU"] = long.PARAMCD.map({"BILI": "mg/dL", "ALB": "g/dL"})
    return long, dated(subjects, "years").assign(start=start.to_numpy())


def records(model, *tables):
    return sorted(read_cohort(model, *tables).records())


def written(table, style):
    return table.apply(lambda cells: cells.dt.strftime(style) if cells.dtype.kind == "M" else cells)


EXPECTED = records(PLAIN, *timed_tables())


@pytest.fixture(scope="module")
def fit():
    return REGISTRY.fit(*registry_tables(), **QUICK, cores=1)


@pytest.mark.parametrize(
    "style",
    [
        *("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y%m%d", "%d%b%Y", "%d%b%Y:09:30:00", "%B %d, %Y"),
        *("%Y-%m-%dT23:30:00-05:00", "%a, %d %b %Y", "%m/%d/%Y 1:05 PM"),
    ],
)
def test_dates_in_text_give_the_cohort_of_their_times(style, tmp_path):
    for name, table in zip(("lab", "subjects"), registry_tables(), strict=True):
        written(table, style).to_csv(tmp_path / f"{name}.csv", index=False)
    assert records(REGISTRY, tmp_path / "lab.csv", tmp_path / "subjects.csv") == EXPECTED


@pytest.mark.parametrize("ending", ["xlsx", "parquet", "dta", "sav", "xpt"])
def test_dates_as_each_file_type_stores_them(ending, tmp_path):
    lab, subjects = registry_tables()
    lab = lab[lab.PARAMCD != "HBSAG"].astype({"AVAL": float})
    paths = [tmp_path / f"{name}.{ending}" for name in ("lab", "subjects")]
    for table, path in zip((lab, subjects.assign(start=subjects.start.dt.date)), paths, strict=True):
        if ending in ("xlsx", "parquet"):
            (table.to_excel if ending == "xlsx" else table.to_parquet)(path, index=False)
        else:
            getattr(pyreadstat, f"write_{ending.replace('xpt', 'xport')}")(table, str(path))
    assert records(REGISTRY, *paths) == EXPECTED


def test_decimal_commas_beside_other_tests_words(tmp_path):
    lab, subjects = registry_tables()
    lab.assign(AVAL=lab.AVAL.astype(str).str.replace(".", ",")).to_csv(tmp_path / "lab.csv", sep=";", index=False)
    assert records(REGISTRY, tmp_path / "lab.csv", subjects) == EXPECTED


def test_one_table_keeps_subjects_who_have_only_other_tests():
    (lab, subjects), (visits, timed) = registry_tables(), timed_tables()
    lab = lab[(lab.id != 3) | (lab.PARAMCD == "HBSAG")]
    assert records(REGISTRY, lab.merge(subjects), None) == records(PLAIN, visits[visits.id != 3], timed)


def test_entry_may_be_a_date_and_the_origin_a_birth():
    (lab, subjects), (visits, timed) = registry_tables(), timed_tables()
    days = np.round(subjects.age * 365.25)
    subjects["born"], timed["start"] = subjects.start - pd.to_timedelta(days, "D"), days / 365.25
    visits["year"] += visits.id.map(timed.set_index("id").start)
    timed["years"] += timed.start
    plain = replace(PLAIN, event="Surv(start, years, death) ~ value(bili)")
    dated = replace(plain, lab=LAB, dates={"origin": "born", "unit": "years"})
    assert records(dated, lab, subjects) == records(plain, visits, timed)


@pytest.mark.parametrize(
    ("unit", "order", "origin", "visit", "time"),
    [
        ("days", "dmy", "01/02/2020", "03/02/2020", 2),
        ("days", "mdy", "01/02/2020", "03/02/2020", 60),
        ("days", "dmy", "31-Dec-55", "01/01/56", 1),
        ("weeks", None, "2020-01-01 23:00", "2020-01-15 01:00", 2),
        ("hours", None, "2020-01-01 23:00", "2020-01-02 01:30", 2.5),
        ("hours", None, "2020-03-29T01:00+01:00", "2020-03-29T04:00+02:00", 2),
    ],
)
def test_elapsed_time(unit, order, origin, visit, time):
    model = replace(PLAIN, dates={"origin": "start", "unit": unit} | ({"order": order} if order else {}))
    table = pd.DataFrame({"id": [1], "year": visit, "start": origin})
    assert open_tables(model, table)[0].year.item() == time


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2020", "03/04/2020"], "could be 01 February or 02 January"),
        (["13/02/2020", "02/14/2020"], "day first in '13/02/2020'"),
        (["2020-01-31", "2020-02-30"], "'2020-02-30', which cannot be read"),
        (["2020-01-31", "2020-02"], "'2020-02', which cannot be read"),
        (["13/02/20", "14/02/20"], "year of two digits"),
        (["2020-01-31", "1900-01-01"], "stands for no date"),
        (["2020-01-31", "9999-12-31"], "9999-12-31"),
        (["2020-01-02", "2020-03-04", "2020-05-06", "25/06/2020"], "swapped day and month"),
        ([43831, 43900], "give the column a date format"),
    ],
)
def test_unclear_dates_are_refused(cells, message):
    table = pd.DataFrame({"id": 1, "year": cells, "start": "2020-01-01"})
    with pytest.raises(jm.InputError, match=message):
        open_tables(replace(PLAIN, dates={"origin": "start", "unit": "days"}), table)


def test_faults_of_registry_tables_are_refused():
    lab, subjects = registry_tables()
    odd = (lab.id == 5) & (lab.PARAMCD == "BILI")
    blank = subjects.assign(start=subjects.start.mask(subjects.id == 2))
    for model, tables, message in [
        (REGISTRY, (lab.assign(AVALU=lab.AVALU.mask(odd, "umol/L")), subjects), "not in mg/dL for subject 5"),
        (REGISTRY, (lab.assign(DTYPE=np.where(odd, "LOCF", "")), subjects), "derived and not measured"),
        (REGISTRY, (lab.assign(PARAMCD=lab.PARAMCD.mask(odd)), subjects), "PARAMCD is empty beside a value"),
        (REGISTRY, (lab.replace({"PARAMCD": {"BILI": "TBILI"}}), subjects), '"bili": "TBILI"'),
        (REGISTRY, (pd.concat([lab, lab]), subjects), "exact copies"),
        (REGISTRY, (lab, subjects.drop(columns="start")), "needs the column start"),
        (REGISTRY, (lab, blank), "years or start is missing for subject 2"),
        (replace(REGISTRY, dates=None), (lab, subjects), 'dates={"origin"'),
    ]:
        with pytest.raises(jm.InputError, match=message):
            model.check(*tables)
    assert REGISTRY.check(lab, blank, drop="missing")["subjects"] == 39
    measured = replace(REGISTRY, lab=LAB | {"where": {"DTYPE": ""}})
    assert records(measured, pd.concat([lab, lab[odd].assign(DTYPE="LOCF")]), subjects) == EXPECTED


def test_mixed_tests_are_pointed_to_the_lab_option():
    visits, subjects = timed_tables()
    long = visits.assign(albumin=visits.albumin * 10).melt(["id", "year"], var_name="test")
    with pytest.raises(jm.InputError, match='"test": "test", "value": "value"'):
        jm.JointModel("value ~ year + (1 | id)", "Surv(years, death) ~ age", "year").check(long, subjects)


def test_the_model_file_and_the_saved_fit_remember(fit, tmp_path):
    lab, subjects = registry_tables()
    REGISTRY.to_toml(tmp_path / "model.toml")
    assert jm.JointModel.from_toml(tmp_path / "model.toml") == REGISTRY
    fit.save(tmp_path / "fit.nc", patient_data=True)
    loaded = jm.load(tmp_path / "fit.nc")
    assert b"1980-" not in (tmp_path / "fit.nc").read_bytes()
    assert loaded.was_fitted_to(lab, subjects) and loaded.was_fitted_to(*timed_tables())
    with pytest.raises(jm.InputError, match="bili is in µmol/L, but was in mg/dL"):
        loaded.predict(lab.replace({"AVALU": {"mg/dL": "µmol/L"}}), one(subjects, 2), landmark=1, horizon=2)


def test_landmarks_by_last_visit_and_by_date(fit):
    (lab, subjects), (visits, timed) = registry_tables(), timed_tables()
    some, ask = subjects[subjects.id.isin([2, 7])], {"horizon": 1, "draws": 16}
    last = visits.groupby("id").year.max()
    found = fit.predict(lab, some, landmark="last", **ask)
    expected = fit.predict(visits[visits.id.isin([2, 7])], timed[timed.id.isin([2, 7])], landmark=last, **ask)
    pd.testing.assert_frame_equal(found, expected)
    assert found.attrs["counts"]["visits of other subjects, not used"] == 2 * (~visits.id.isin([2, 7])).sum()
    assert fit.predict(lab, some.assign(last=1.5), landmark="last", **ask).landmark.tolist() == [1.5, 1.5]
    day = datetime.date(1983, 5, 6)
    for landmark in (day, "1983-05-06", ["6 May 1983"], "asked"):
        table = fit.predict(lab, some.assign(asked=day), landmark=landmark, **ask)
        assert table.landmark.tolist() == [(day - start.date()).days / 365.25 for start in some.start]


def test_no_visits_and_no_outcome_are_needed(fit):
    (visits, timed), ask = timed_tables(), {"horizon": 2, "draws": 16}
    expected = fit.predict(visits[:0], one(timed, 2), landmark=0, **ask)
    for nothing in (None, pd.DataFrame(), visits[visits.id != 2]):
        found = fit.predict(nothing, one(timed, 2).assign(years="01/02/2020"), landmark="last", **ask)
        pd.testing.assert_frame_equal(found, expected)
    assert "no value yet" in expected.flag.item()


@pytest.mark.parametrize("style", ["{:03}", "P{}", "{}.0", "STUDY-01-{:04}", " {}"])
def test_ids_that_fail_to_match_are_refused(fit, style):
    visits, subjects = timed_tables()
    with pytest.raises(jm.InputError, match="one way in both tables"):
        fit.predict(visits.assign(id=visits.id.map(style.format)), one(subjects, 7), landmark=1, horizon=2)


def test_batches_refits_folds_and_commands_read_registry_tables(fit, tmp_path, capsys):
    lab, subjects = registry_tables()
    # The second centre has the same ids, and other dates.
    moved = [
        table.apply(lambda x: x + pd.Timedelta(days=99) if x.dtype.kind == "M" else x) for table in (lab, subjects)
    ]
    both = [
        pd.concat([a.assign(centre="a"), b.assign(centre="b")]) for a, b in zip((lab, subjects), moved, strict=True)
    ]
    model = replace(REGISTRY, markers=MARKERS[0], lab={"test": "PARAMCD", "value": "AVAL"})
    quick = QUICK | {"chains": 1}
    table = jm.batch(model, tuple(both), tmp_path / "out", by="centre", workers=1, **quick)
    assert set(table.cohort) == {"a", "b"} and set(table.subjects) == {40}
    for path in table.file.unique()[-1:]:
        stored = jm.load(tmp_path / "out" / path)
        assert stored.frozen.training.layout.columns["bili"].unit == "mg/dL"
        assert stored.with_data(lab, subjects).refit(*moved, **quick).was_fitted_to(*timed_tables())
    scores = jm.cross_validate(model, lab, subjects, landmark=1, horizon=3, folds=2, workers=1, **quick)
    assert set(scores.predictions.id) == set(subjects.id[timed_tables()[1].years > 1])

    fit.save(tmp_path / "fit.nc")
    lab.to_csv(tmp_path / "lab.csv", index=False)
    one(subjects, 7).to_csv(tmp_path / "one.csv", index=False)
    command = ["predict", f"{tmp_path}/fit.nc", "--subjects", f"{tmp_path}/one.csv", "--horizon", "1", "--draws", "16"]
    for extra, visits in ((["--visits", f"{tmp_path}/lab.csv"], lab), ([], None)):
        assert main([*command, *extra, "--landmark", "last"]) == 0
        expected = fit.predict(visits, one(subjects, 7), landmark="last", horizon=1, draws=16)
        assert pd.read_csv(io.StringIO(capsys.readouterr().out)).risk.item() == pytest.approx(expected.risk.item())
