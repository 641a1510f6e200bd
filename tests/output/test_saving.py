import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jmstan as jm
from jmstan.serve.aggregates import read_aggregates
from tests.models import QUICK, pbc_model, small_pbc

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def saved(robust_fit, tmp_path):
    robust_fit.save(tmp_path / "a fit.nc")
    return tmp_path / "a fit.nc"


def test_a_new_process_predicts_identically(robust_fit, saved):
    script = (
        "import sys, jmstan as jm\n"
        "print(jm.load(sys.argv[1]).predict(*jm.datasets.pbc(), landmark=3, horizon=2).risk.tolist())\n"
        "assert 'stanli' not in sys.modules"
    )
    output = subprocess.run([sys.executable, "-c", script, saved], capture_output=True, text=True, check=True).stdout
    assert json.loads(output) == robust_fit.predict(*jm.datasets.pbc(), landmark=3, horizon=2).risk.tolist()


NAMES = st.text(st.characters(categories=("L", "N", "P", "S", "Zs"), exclude_characters="`"), min_size=1, max_size=8)


@settings(max_examples=8)
@given(name=NAMES.map("x{}".format), level=NAMES.map("l{}l".format), ids=st.sampled_from([int, float, "n/{}".format]))
def test_round_trip_with_any_names(tmp_path, name, level, ids):
    visits, subjects = (table.assign(id=table.id.map(ids)) for table in small_pbc(30))
    subjects[name] = pd.Categorical(np.where(subjects.age > 55, level, "base"), ["base", level])
    fit = pbc_model(f"`{name}` + I(1 / age) + value(bili)").fit(visits, subjects, **QUICK | {"draws": 10, "warmup": 30})
    fit.save(tmp_path / "fit.nc", patient_data=True)
    loaded = jm.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit) and loaded.model == fit.model and loaded.priors.equals(fit.priors)
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary(), check_exact=True)
    pd.testing.assert_frame_equal(loaded.residuals("martingale"), fit.residuals("martingale"), check_exact=True)


def test_no_patient_data_unless_asked_and_never_unused_columns(tmp_path):
    visits, subjects = (table.assign(id=table.id.map("patient-{}".format), note="private") for table in small_pbc())
    fit, path = pbc_model().fit(visits, subjects, **QUICK), tmp_path / "fit.nc"
    fit.save(path)
    assert b"patient-" not in path.read_bytes() and str(subjects.age[0]).encode() not in path.read_bytes()
    fit.save(path, patient_data=True)
    assert b"patient-" in path.read_bytes() and b"private" not in path.read_bytes()


def test_a_kill_during_save_leaves_the_old_file(saved):
    before = saved.read_bytes()
    script = "import os, sys, jmstan as jm\nos.fsync = lambda _: os._exit(9)\njm.load(sys.argv[1]).save(sys.argv[1])"
    saved.write_bytes(before + b"old")
    assert subprocess.run([sys.executable, "-c", script, saved]).returncode == 9
    assert saved.read_bytes() == before + b"old"


@pytest.mark.parametrize("damage", ["cut short", "a changed draw", "text", "newer"])
def test_damaged_and_newer_files_give_clear_errors(saved, damage):
    if damage in ("cut short", "text"):
        saved.write_bytes(saved.read_bytes()[:100_000] if damage == "cut short" else b"id,year")
    else:
        with h5py.File(saved, "r+") as file:
            file["posterior/event.age"][0, 0] = 1
            file.attrs["jmstan_format"] += damage == "newer"
    with pytest.raises(jm.InputError, match="newer format" if damage == "newer" else "damaged"):
        jm.load(saved)


def test_a_formula_inside_a_file_passes_the_allow_list(robust_fit, tmp_path):
    forged = replace(robust_fit.model)
    object.__setattr__(forged, "event", "Surv(years, death) ~ __import__('os').getcwd()")
    replace(robust_fit, frozen=replace(robust_fit.frozen, model=forged)).save(tmp_path / "forged.nc")
    with pytest.raises(jm.InputError, match="not allowed"):
        jm.load(tmp_path / "forged.nc")


def test_files_of_format_1_still_open():
    """tests/stored holds files as users have them. Never write them again; add a folder for a new format."""
    folder = STORED / "format-1"
    expected, tables = pd.read_csv(folder / "predictions.csv"), small_pbc(20)
    for name, risks in expected.groupby("file"):
        fit = jm.load(folder / name)
        ours = fit.predict(*tables, landmark=2, horizon=3)
        assert (abs(ours.risk - risks.risk.to_numpy()) <= 4 * ours.mcse + 1e-6).all()
        assert fit.model == jm.JointModel.from_toml((folder / name).with_suffix(".toml"))
    assert len(jm.load(folder / "markers.nc").effects()) == 40 * 4
    table = jm.read_batch(folder / "batch")
    np.testing.assert_allclose(table["mean"], pd.read_csv(folder / "batch" / "estimates.csv")["mean"])


def test_files_of_format_2_still_open():
    folder = STORED / "format-2"
    for name, risks in pd.read_csv(folder / "predictions.csv").groupby("file"):
        ours = jm.load(folder / name).predict(*small_pbc(20), landmark=2, horizon=3)
        assert (abs(ours.risk - risks.risk.to_numpy()) <= 4 * ours.mcse + 1e-6).all()
    assert len(jm.load(folder / "markers.nc").effects()) == 60 * 4
    (window,) = read_aggregates(folder / "aggregates.json", jm.load(folder / "drift.nc")).windows
    assert (window.landmark, window.horizon) == (2, 3)
