import errno
import os
import shutil
import subprocess
import sys
import threading
import time
import warnings
from dataclasses import replace

import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster

import jmstan as jm
from jmstan.support.workers import Workers
from tests.models import LINE, pbc_model, small_pbc
from tests.support.test_writes import contents, file_size_limit

MODELS = {"normal": pbc_model(), "robust": pbc_model(errors="t")}
OPTIONS = {"chains": 2, "draws": 200, "warmup": 45, "mend": False}
VISITS, SUBJECTS = small_pbc(160)
SUBJECTS["centre"] = (SUBJECTS.id % 4).map("../{} <x>".format)


def run(out=None, tables=(VISITS, SUBJECTS), models=MODELS, **more):
    return jm.batch(models, tables, out, by="centre", **OPTIONS, **more)


def stamps(folder):
    return {path.name: path.stat().st_mtime_ns for path in (folder / "results").glob("[!.]*.json")}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("batch")
    return run(folder, workers=2), folder


def test_each_result_is_the_single_fit_with_its_seed(local):
    table, folder = local
    rows = table[(table.cohort == "../1 <x>") & (table.model == "robust")]
    own = VISITS[VISITS.id % 4 == 1], SUBJECTS[SUBJECTS.id % 4 == 1]
    single = MODELS["robust"].fit(*own, seed=int(rows.seed.iloc[0]), require_convergence=False, **OPTIONS)
    assert (
        rows["mean"].tolist()
        == single.summary()["mean"].tolist()
        == jm.load(folder / rows.file.iloc[0]).summary()["mean"].tolist()
    )
    pd.testing.assert_frame_equal(jm.read_batch(folder), table)


def test_a_rerun_skips_what_is_done_and_redoes_what_changed(local, tmp_path):
    first, before = run(tmp_path, workers=1), stamps(tmp_path)
    pd.testing.assert_frame_equal(first, local[0])
    run(tmp_path, (VISITS[::-1], SUBJECTS), workers=1)
    assert stamps(tmp_path) == before
    bad = SUBJECTS.assign(age=SUBJECTS.age.where(SUBJECTS.id != 1), trt=SUBJECTS.trt.where(SUBJECTS.id != 2, 0))
    table = run(tmp_path, (VISITS, bad), workers=1)
    assert sum(stamps(tmp_path)[name] != before[name] for name in before) == 4
    failed = table[table.status == "failed"]
    assert set(failed.cohort) == {"../1 <x>"} and failed.message.str.contains("age is missing for subject 1").all()


def test_a_dask_cluster_gives_the_same_numbers_when_a_worker_is_killed(local, tmp_path):
    options = {
        "n_workers": 2,
        "threads_per_worker": 2,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "local_directory": str(tmp_path),
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        pids, killed = client.run(os.getpid), []

        def kill_a_busy_worker():
            wait_until(lambda: any(client.processing().values()))
            killed.append(next(pids[address] for address, tasks in client.processing().items() if tasks))
            psutil.Process(killed[0]).kill()

        killer = threading.Thread(target=kill_a_busy_worker)
        killer.start()
        table = run(tmp_path / "out", client=cluster.scheduler_address)
        killer.join()
        assert killed[0] not in client.run(os.getpid).values()
        pd.testing.assert_frame_equal(table, local[0])
        assert Workers(client=client).map(pow, [(2, 3), (3, 2)]) == [8, 9]


def test_a_killed_batch_leaves_no_orphan_and_resumes(local, tmp_path):
    script = "import sys; from tests.api.test_batch import run; run(sys.argv[1], workers=2)"
    process = subprocess.Popen([sys.executable, "-c", script, tmp_path], stderr=subprocess.DEVNULL)
    wait_until(lambda: len(stamps(tmp_path)) >= 2)
    children = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.wait()
    wait_until(lambda: all(not child.is_running() or child.status() == psutil.STATUS_ZOMBIE for child in children))
    before = stamps(tmp_path)
    assert len(before) < 8
    table = run(tmp_path, workers=1)
    pd.testing.assert_frame_equal(table, local[0])
    assert before.items() <= stamps(tmp_path).items()
    assert all(jm.load(tmp_path / file).counts["subjects"] == 40 for file in table.file.unique())


DAMAGE = {
    "an empty object": (".json", lambda _: b"{}"),
    "a list": (".json", lambda _: b"[1]"),
    "only a format": (".json", lambda _: b'{"format": 1}'),
    "not UTF-8": (".json", lambda _: b"\xff\x00\x80"),
    "half a record": (".json", lambda whole: whole[: len(whole) // 2]),
    "another number": (".json", lambda whole: whole.replace(b'"subjects": 40', b'"subjects": 41')),
    "a fit of one byte": (".nc", lambda whole: whole[:1]),
    "half a fit": (".nc", lambda whole: whole[: len(whole) // 2]),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_result_is_redone(damage, local, tmp_path):
    folder, (suffix, spoil) = shutil.copytree(local[1], tmp_path / "copy"), DAMAGE[damage]
    path, before = (folder / local[0].file.iloc[0]).with_suffix(suffix), stamps(folder)
    path.write_bytes(spoil(path.read_bytes()))
    if suffix == ".json":
        with pytest.raises(jm.InputError, match=f"{path.name} is damaged"):
            jm.read_batch(folder)
    pd.testing.assert_frame_equal(run(folder, workers=1), local[0])
    assert [name for name in before if stamps(folder)[name] != before[name]] == [path.with_suffix(".json").name]
    assert jm.load(path.with_suffix(".nc")).counts["subjects"] == 40


def test_the_cause_of_a_failure_is_returned_and_never_stored(tmp_path, monkeypatch):
    def unreadable():
        raise KeyError("MARK-own")

    def crash(*_):
        raise ZeroDivisionError("MARK-crash")

    visits, subjects = (table.assign(id=table.id.map("MARK-{}".format)) for table in small_pbc(30))
    cohorts = {
        "id": (visits, subjects.assign(age=subjects.age.where(subjects.id != "MARK-7"))),
        "path": (tmp_path / "MARK-file.csv", subjects),
        "function": unreadable,
    }
    table = jm.batch(pbc_model(), cohorts, tmp_path / "a", workers=1)
    monkeypatch.setattr("jmstan.api.batches.running.fit_model", crash)
    table = pd.concat([table, jm.batch(pbc_model(), {"sound": (visits, subjects)}, tmp_path / "b")])
    assert table.message.str.extract(r"MARK-(\w+)")[0].tolist() == ["7", "file", "own", "crash"]
    assert table.failure.tolist() == ["input", "input", "input", "engine"]
    assert not any(b"MARK" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert jm.read_batch(tmp_path / "a").message.str.contains("Run the batch again").all()


def test_a_batch_sees_unused_columns_and_value_labels(tmp_path):
    visits, subjects = jm.datasets.pbc()
    own = visits[["id", "year", "bili"]]
    long = pd.concat([own.assign(test="bilirubin"), own.assign(test="platelets", bili=visits.platelet).dropna()])
    assert "told apart by test" in jm.batch(pbc_model(), {"long": (long, subjects)}).message.item()
    coded = SUBJECTS[["id", "years", "death", "age"]].assign(half=SUBJECTS.id % 2)
    coded.to_stata(tmp_path / "subjects.dta", write_index=False, value_labels={"death": {0: "alive", 1: "dead"}})
    model = jm.JointModel(LINE, 'Surv(years, death == "dead") ~ age + value(bili)', time="year")
    table = jm.batch(model, (VISITS, tmp_path / "subjects.dta"), by="half", workers=2, **OPTIONS)
    assert table.groupby("cohort").events.first().tolist() == coded.groupby("half").death.sum().tolist()
    assert table.message.str.contains("events with .*dead").all()


def test_a_fits_warnings_and_status_labels_reach_the_user(normal_fit, monkeypatch):
    def fit(*_):
        warnings.warn("a solver failed", stacklevel=1)
        return replace(normal_fit, counts={"subjects": 312, "events with status 'death'": 140, "bili values": 9})

    monkeypatch.setattr("jmstan.api.batches.running.fit_model", fit)
    with pytest.warns(UserWarning, match="a solver failed"):
        table = jm.batch(pbc_model(), {"all": small_pbc()})
    assert set(table.message) == {"events with status 'death': 140"}


@pytest.mark.parametrize(("limit", "name"), [(500, ".json"), (20_000, ".nc")])
def test_a_result_that_cannot_be_written_stops_the_batch_and_keeps_the_rest(limit, name, local, tmp_path):
    folder = shutil.copytree(local[1], tmp_path / "copy")
    before = contents(folder)
    changed = VISITS, SUBJECTS.assign(age=SUBJECTS.age + (SUBJECTS.id == 1))
    with pytest.raises(OSError, match="3 of 8 fits had finished") as caught, file_size_limit(limit):
        run(folder, changed, workers=1)
    assert caught.value.errno == errno.EFBIG and caught.value.filename.endswith(name)
    assert caught.value.table.groupby(["cohort", "model"])["mean"].count().gt(5).tolist() == [True] * 3
    assert contents(folder) == before


def test_a_table_that_cannot_be_written_is_in_the_error(local, tmp_path):
    folder = shutil.copytree(local[1], tmp_path / "copy")
    before = contents(folder)
    with pytest.raises(OSError, match=r"estimates\.csv") as caught, file_size_limit(2000):
        run(folder, workers=1)
    pd.testing.assert_frame_equal(caught.value.table, local[0])
    assert contents(folder) == before


def test_a_task_that_kills_its_process_does_not_stop_the_rest():
    tasks = [(number, (number,)) for number in range(5)]
    results = dict(Workers(2).run(lambda number: os._exit(1) if number == 1 else number**2, tasks, 5))
    assert isinstance(results.pop(1), jm.EngineError)
    assert results == {0: 0, 2: 4, 3: 9, 4: 16}
