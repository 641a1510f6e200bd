"""Writes that fail or are killed, and numbers in spreadsheets."""

import errno
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import jmstan as jm
from jmstan.cli.outputs import save_picture
from jmstan.data.files.writing import write_table
from jmstan.support.storage import ABANDONED_SECONDS, private_folder, replacing
from tests.models import QUICK, pbc_model, small_pbc

TABLE = pd.DataFrame(np.random.default_rng(1).random((500, 3)), columns=["a", "b", "c"])
WRITERS = {
    "fit.nc": lambda fit, path: fit.save(path),
    "patients.nc": lambda fit, path: fit.save(path, patient_data=True),
    "report.html": lambda fit, path: fit.report(path),
    "model.toml": lambda fit, path: fit.model.to_toml(path),
    **{f"table.{kind}": lambda _, path: write_table(TABLE, path) for kind in ("csv", "tsv", "xlsx", "parquet")},
    **{
        f"picture.{kind}": lambda _, path: save_picture(Figure().subplots(), path)
        for kind in ("png", "pdf", "svg", "tiff", "jpg")
    },
}


@contextmanager
def file_size_limit(size):
    """Writes past `size` fail as on a full disk, here and in child processes."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.fixture(scope="module")
def fit():
    return pbc_model().fit(*small_pbc(), cores=1, **QUICK)


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return tmp_path


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", WRITERS)
def test_a_failed_write_names_the_file_and_leaves_the_old_one(name, fit, tmp_path):
    WRITERS[name](fit, path := tmp_path / name)
    before = contents(tmp_path)
    for share in [0.5] if name == "report.html" else [0, 0.5, 0.95]:
        with pytest.raises(OSError) as caught, file_size_limit(int(share * len(before[path]))):
            WRITERS[name](fit, path)
        assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(path))
        assert contents(tmp_path) == before
    if path.suffix == ".nc":
        WRITERS[name](fit, path)
        assert jm.load(path).summary().equals(fit.summary())


def test_only_a_file_in_a_folder_is_written(fit, tmp_path):
    (tmp_path / "folder").mkdir()
    for path in (tmp_path / "folder", tmp_path / "absent" / "fit.nc"):
        with pytest.raises(OSError) as caught:
            fit.save(path)
        assert caught.value.filename == str(path)
    assert not contents(tmp_path)


@pytest.mark.parametrize("buffering", ["", "1"])
def test_a_full_standard_output_is_named_once(buffering, fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    command = [sys.executable, "-B", "-m", "jmstan", "summary", tmp_path / "fit.nc"]
    with (tmp_path / "out").open("w") as output, file_size_limit(100):
        environment = os.environ | {"PYTHONUNBUFFERED": buffering}
        result = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True, env=environment)
    assert result.returncode == 2
    assert result.stderr.endswith("'standard output'\n") and "Exception" not in result.stderr


def test_a_later_write_clears_what_a_kill_left_and_spares_a_live_writer(temporary):
    script = """
import sys
from jmstan.support.storage import private_folder, replacing
with replacing(sys.argv[1]) as path, private_folder() as folder:
    path.write_text("theirs")
    (folder / "data.json").write_text("patients")
    print(flush=True)
    input()
"""

    def writer(name):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen([sys.executable, "-c", script, temporary / name], **pipes)
        process.stdout.readline()
        return process

    live, killed = writer("table.csv"), writer("other.nc")
    killed.kill()
    killed.communicate()
    assert len(contents(temporary)) == 4
    with replacing(temporary / "table.csv") as path, private_folder():
        path.write_text("ours")
    assert sorted(contents(temporary).values()) == [b"ours", b"patients", b"theirs"]
    live.communicate(b"\n")
    assert contents(temporary) == {temporary / "table.csv": b"theirs"}


def test_another_machines_partial_file_is_cleared_only_when_old(tmp_path):
    old, new = (tmp_path / f".{digit * 32}-elsewhere-99999999.partial.nc" for digit in "ab")
    users = tmp_path / ".notes.partial.txt"
    for path in (old, new, users):
        path.touch()
    for path in (old, users):
        os.utime(path, (path.stat().st_mtime - 2 * ABANDONED_SECONDS,) * 2)
    write_table(TABLE, tmp_path / "table.csv")
    assert set(tmp_path.iterdir()) == {new, users, tmp_path / "table.csv"}


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_checkpoint_that_cannot_be_written_does_not_cost_the_fit(fit, tmp_path):
    with pytest.warns(UserWarning, match=r"checkpoint was not saved.*run\.npz") as caught, file_size_limit(2000):
        again = pbc_model().fit(*small_pbc(), cores=1, checkpoint=tmp_path / "run.npz", **QUICK)
    assert again.summary().equals(fit.summary())
    assert len(caught) == 1 and not contents(tmp_path)


@pytest.mark.cmdstan
@pytest.mark.parametrize(("limit", "name"), [(1000, r"data\.json"), (150_000, r"\.csv")])
def test_cmdstans_temporary_files_are_named_when_they_cannot_be_written(limit, name, temporary):
    options = QUICK | {"engine": "cmdstan", "cores": 1}
    pbc_model().fit(*small_pbc(), **options)  # which compiles
    with pytest.raises(OSError, match=name), file_size_limit(limit):
        pbc_model().fit(*small_pbc(), **options)
    assert not contents(temporary)


def through_a_spreadsheet(column, folder):
    write_table(pd.DataFrame({"x": column}), folder / "x.xlsx")
    return [row[0] for row in openpyxl.load_workbook(folder / "x.xlsx").active.values][1:]


@pytest.mark.parametrize("dtype", ["int64", "uint64", "Int64", "int64[pyarrow]", "object", "category"])
def test_long_ids_are_exact_in_a_spreadsheet(dtype, tmp_path):
    ids = [123456789012345678, 123456789012345679, 7]
    assert through_a_spreadsheet(pd.Series(ids, dtype=dtype), tmp_path) == list(map(str, ids))


@pytest.mark.parametrize(
    ("given_cells", "cells"),
    [
        ([999_999_999_999_999, -3], [999_999_999_999_999, -3]),
        ([1234567890123456.0, None, 1.0], ["1234567890123456", None, "1"]),
        (pd.array([-(10**17) - 1, None, 0], "Int64"), ["-100000000000000001", None, "0"]),
        ([Decimal("123456789012345678"), Decimal("1.5")], ["123456789012345678", "1.5"]),
        ([10**30 + 1, "a"], [str(10**30 + 1), "a"]),
        ([True, False], [True, False]),
        ([np.inf, np.nan, 0.1 + 0.2], ["inf", None, 0.1 + 0.2]),
        (["{=1+1}"], ["{=1+1}"]),
    ],
)
def test_only_what_a_spreadsheet_would_round_becomes_text(given_cells, cells, tmp_path):
    assert through_a_spreadsheet(given_cells, tmp_path) == cells


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_every_float_comes_back_from_a_spreadsheet(tmp_path, numbers):
    assert list(map(float, through_a_spreadsheet(numbers, tmp_path))) == numbers
