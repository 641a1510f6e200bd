import os
import subprocess
import sys
import threading
import time

import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster

import jmstan as jm
from jmstan.parallel import Workers
from tests.models import pbc_model, small_pbc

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
    script = "import sys; from tests.test_batch import run; run(sys.argv[1], workers=2)"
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


def test_a_task_that_kills_its_process_does_not_stop_the_rest():
    tasks = [(number, (number,)) for number in range(5)]
    results = dict(Workers(2).run(lambda number: os._exit(1) if number == 1 else number**2, tasks, 5))
    assert isinstance(results.pop(1), jm.EngineError)
    assert results == {0: 0, 2: 4, 3: 9, 4: 16}
