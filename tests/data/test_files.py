"""Files as users save them give the clean file's result, or a message that names the cause."""

import gzip

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

import jmstan as jm
from jmstan.data.files.writing import write_table
from tests.data.test_inputs import stan_data
from tests.models import REFERENCE, pbc_model, small_pbc

MODEL = pbc_model("sex + value(bili)")
VISITS, SUBJECTS = small_pbc(30)
CLEAN = stan_data(MODEL, VISITS, SUBJECTS)


def workbook(table, path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"about": ["notes"]}).to_excel(book, sheet_name="notes", index=False)
        table.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
        book.sheets["data"].write(0, 0, "Registry extract")


TEXTS = {
    "plain": lambda t: t.to_csv(index=False),
    "semicolons and decimal commas": lambda t: t.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": lambda t: t.to_csv(index=False, decimal=","),
    "tabs": lambda t: t.to_csv(index=False, sep="\t"),
    "BOM and CRLF": lambda t: "\ufeff" + t.to_csv(index=False, lineterminator="\r\n"),
    "blank rows": lambda t: "\n" + t.to_csv(index=False).replace("\n", "\n\n,,,\n", 3),
    "a title": lambda t: 'Extract, by "centre", 2026\n\n' + t.to_csv(index=False, sep=";"),
    "spaces": lambda t: t.to_csv(index=False).replace(",", " , "),
    "upper case names": lambda t: t.rename(columns=str.upper).to_csv(index=False),
    "ids as floats": lambda t: t.astype({"id": float}).to_csv(index=False),
    "R's write.csv": lambda t: t.to_csv(na_rep="NA", quoting=2),
}
WRITERS = {
    **{f"{name}.csv": lambda t, path, text=text: path.write_bytes(text(t).encode()) for name, text in TEXTS.items()},
    "packed.csv.gz": lambda t, path: path.write_bytes(gzip.compress(t.to_csv(index=False).encode())),
    "book.xlsx": workbook,
    "indexed.parquet": lambda t, path: t.set_index("id").to_parquet(path),
    "stata.dta": lambda t, path: t.astype({"sex": "category"} if "sex" in t else {}).to_stata(path, write_index=False),
    "spss.sav": pyreadstat.write_sav,
    "sas.xpt": lambda t, path: pyreadstat.write_xport(t.rename(columns=str.upper), path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_files_give_the_clean_result(name, tmp_path):
    paths = tmp_path / f"v {name}", tmp_path / f"s {name}"
    for table, path in zip((VISITS, SUBJECTS), paths, strict=True):
        WRITERS[name](table, path)
    for key, value in stan_data(MODEL, *paths).items():
        np.testing.assert_allclose(value, CLEAN[key], rtol=1e-9, atol=1e-9)


def test_a_sas_data_set_gives_the_clean_result():
    for key, value in stan_data(MODEL, VISITS, REFERENCE / "pbc_subjects.sas7bdat").items():
        np.testing.assert_allclose(value, CLEAN[key], rtol=1e-9, atol=1e-9)


def test_ids_stay_as_given(tmp_path):
    (path := tmp_path / "ids.csv").write_text("id,x\n007,1\n7,2\n1.10,3\n1.1,4\n")
    assert jm.read_table(path, MODEL).id.tolist() == ["007", "7", "1.10", "1.1"]


def test_labelled_codes_are_categories(tmp_path):
    table = pd.DataFrame({"stage": [1.0, 3, 2], "dead": [0.0, 1, 1], "age": [50.0, 999, 60]})
    labels = {"stage": {1: "low", 2: "mid", 3: "high"}, "dead": {0: "no", 1: "yes"}, "age": {999: "unknown"}}
    pyreadstat.write_sav(table, tmp_path / "t.sav", variable_value_labels=labels)
    read = jm.read_table(tmp_path / "t.sav")
    assert list(read.stage.cat.categories) == ["low", "mid", "high"]
    assert read.dead.tolist() == [0, 1, 1] and read.age.tolist() == [50, "unknown", 60]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        ("id,year,bili\n1,0,é\n".encode("latin-1"), "not UTF-8"),
        ("id,year,bili\n1,0,1\n".encode("utf-16"), "not UTF-8"),
        (b"patient,year,bili\n1,0,1\n", "Unknown column .* 'id'"),
        (b"id,year,bili\n1,0,1\n1,0,5,2\n", "Expected 3 fields in line 3"),
        (b"id,year,bili,bili\n1,0,1,2\n", "two columns named bili"),
        (b"id;year;bili\n1;0;1,234\n", "bili looks numeric but holds '1,234'"),
        (b"id;year;bili\n1;0,5;1.234\n", "could be thousands"),
        (b"id,year,bili\n1,0,1\n1,1,<5\n", "holds '<5' for subject 1"),
    ],
)
def test_ambiguous_files_name_the_cause(content, message, tmp_path):
    (path := tmp_path / "visits.csv").write_bytes(content)
    with pytest.raises(jm.InputError, match=message):
        MODEL.check(path, SUBJECTS)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (path := tmp_path / "huge.csv").open("wb") as file:
        file.truncate(3 * 2**30)
    with pytest.raises(jm.InputError, match="larger than the limit"):
        jm.read_table(path)


def test_text_out_stays_text(tmp_path):
    table = pd.DataFrame({"id": ["=1+1", "@x", "a"], "risk": [-1.0, 0.5, 2]})
    write_table(table, tmp_path / "out.csv")
    write_table(table, tmp_path / "out.xlsx")
    assert (tmp_path / "out.csv").read_text().split() == ["id,risk", "'=1+1,-1.0", "'@x,0.5", "a,2.0"]
    cell = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")
