"""Nothing made without `patient_data` holds an id, a postcode or a note."""

import re

import numpy as np
import pytest

import jmstan as jm
from jmstan.cli import main
from tests.data.test_columns import labelled
from tests.models import LINE, QUICK, small_pbc

WINDOW = {"landmark": 2, "horizon": 4}


def planted(ids):
    """Each mark is the word MARK and a number, or one of the ids, which start with 9753."""
    visits, subjects = (table.assign(id=table.id.map(ids)) for table in small_pbc())
    row = np.arange(len(subjects))
    subjects["postcode"] = np.where(row % 3 == 0, "ZZ1", [f"MARK{k} 1AA" for k in row])
    subjects["ward"] = np.resize(["A", "MARK1 ward", "MARK2 ward", "A"], len(row))
    subjects["zip"] = np.where(row % 4 == 1, 1000, 9753_1000 + row)
    subjects["status"] = np.where(subjects.death, "death", [f"moved in with MARK{k}" for k in row])
    subjects["name"], visits["note"] = [f"MARK{k}" for k in row], [f"MARK{k}" for k in range(len(visits))]
    return visits, subjects


def marks_in(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    pictures = rb"base64,[\w+/=]+"
    found = {
        path.name: re.findall(rb"MARK\d|(?<![\d.])9753\d{4}", re.sub(pictures, b"", path.read_bytes()))
        for path in files
    }
    return {name: marks[:3] for name, marks in found.items() if marks}


@pytest.mark.parametrize(("ids", "named"), [("MARK{}".format, '"a", "b"'), (lambda k: 9753_0000 + k, "1, 2")])
def test_no_planted_mark_reaches_a_file(tmp_path, ids, named):
    visits, subjects = planted(ids)
    shown = dict(zip(subjects.id[:2], ["a", "b"] if '"' in named else [1, 2], strict=True))
    visits, subjects = (table.assign(id=table.id.map(lambda x: shown.get(x, x))) for table in (visits, subjects))
    terms = f'I(postcode == "ZZ1") + I(ward == "A") + I(zip == 1000) + I(id %in% c({named})) + value(bili)'
    model = jm.JointModel(LINE, f'Surv(years, status == "death") ~ {terms}', "year", errors="t")
    (out := tmp_path / "out").mkdir()
    fit = model.fit(visits, subjects, **QUICK)
    fit.save(out / "fit.nc")
    fit.report(out / "report.html", fit.evaluate(visits, subjects, draws=16, **WINDOW))
    jm.load(out / "fit.nc").with_data(visits, subjects).refit(visits, subjects, **QUICK).save(out / "refit.nc")
    assert main(["summary", str(out / "fit.nc"), "-o", str(out / "summary.csv")]) == 0
    cohorts = {
        "sound": (visits, subjects),
        "no age": (visits, subjects.assign(years=subjects.years.mask(subjects.index == 5))),
        "text": (visits.assign(bili=visits.bili.mask(visits.index == 20, "see MARK1")), subjects),
    }
    options = {name: value for name, value in QUICK.items() if name != "require_convergence"}
    assert jm.batch(model, cohorts, out / "batch", workers=1, **options).status.eq("failed").sum() == 2
    assert marks_in(out) == {}
    fit.save(out / "private.nc", patient_data=True)
    assert list(marks_in(out)) == ["private.nc"]


def test_a_new_postcode_gets_its_risk_and_value_labels_stay_out(tmp_path):
    visits, subjects = planted(int)
    labels = dict(enumerate(subjects.postcode.unique(), start=1))
    coded = subjects.assign(postcode=subjects.postcode.map({text: code for code, text in labels.items()}))
    model = jm.JointModel(LINE, 'Surv(years, death) ~ I(postcode == "ZZ1") + value(bili)', "year")
    (out := tmp_path / "out").mkdir()
    model.fit(visits, labelled(coded, tmp_path / "s.sav", postcode=labels), **QUICK).save(out / "fit.nc")
    assert marks_in(out) == {}
    fit, moved = jm.load(out / "fit.nc"), subjects.replace({"postcode": "^MARK"}, "NEW", regex=True)
    np.testing.assert_allclose(fit.predict(visits, moved, **WINDOW).risk, fit.predict(visits, subjects, **WINDOW).risk)
    with pytest.raises(jm.InputError, match="'zz1'"):
        fit.predict(visits, subjects.replace("ZZ1", "zz1"), **WINDOW)
