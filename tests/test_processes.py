"""Ctrl-C, first runs at once, and awkward folders."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from jmstan.engines import stanli_engine
from jmstan.resources import STAN_MODELS
from tests.models import QUICK, pbc_model, small_pbc
from tests.test_batch import wait_until

FIT = """
import sys, jmstan as jm
from tests.models import pbc_model, small_pbc
fit = pbc_model().fit(*small_pbc(), engine=sys.argv[1], draws=int(sys.argv[2]), seed=1, progress=True)
print(fit.summary()["mean"].tolist())
"""


def start(engine, draws, temporary):
    temporary.mkdir(exist_ok=True)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A test runner in the background may ignore Ctrl-C, and its children would inherit that.
    script = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler){FIT}"
    return subprocess.Popen(
        [sys.executable, "-c", script, engine, str(draws)], env=os.environ | {"TMPDIR": str(temporary)}, **pipes
    )


@pytest.mark.parametrize("engine", ["stanli", pytest.param("cmdstan", marks=pytest.mark.cmdstan)])
def test_ctrl_c_leaves_no_process_and_no_file(engine, tmp_path):
    process = start(engine, 100_000, temporary := tmp_path / "temporary files")
    assert any("sampling" in line for line in process.stderr)
    children = []
    wait_until(lambda: children.extend(psutil.Process(process.pid).children()) or children or engine == "stanli")
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=120)[1].rstrip().endswith("KeyboardInterrupt")
    assert not any(child.is_running() for child in children)
    assert not list(temporary.iterdir())


@pytest.mark.cmdstan
def test_two_runs_at_once_agree_and_write_nothing_into_the_package(tmp_path):
    before = sorted(STAN_MODELS.rglob("*"))
    outputs = [
        process.communicate()[0] for process in [start("cmdstan", 250, tmp_path / "with space") for _ in range(2)]
    ]
    assert outputs[0] == outputs[1] != ""
    assert sorted(STAN_MODELS.rglob("*")) == before


def test_a_fit_is_the_same_with_an_empty_a_filled_or_an_unusable_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    summaries = []
    for folder in ("cache", "cache", "file/cache"):
        monkeypatch.setenv("JMSTAN_CACHE", str(tmp_path / folder))
        stanli_engine.load.cache_clear()
        summaries.append(pbc_model().fit(*small_pbc(), **QUICK).summary())
        assert len(list((tmp_path / "cache").iterdir())) == 1
    assert all(summary.equals(summaries[0]) for summary in summaries)


def test_fits_in_threads_equal_one_in_the_main_thread():
    def fit(_=None):
        return pbc_model().fit(*small_pbc(), **QUICK).summary()

    expected = fit()
    with ThreadPoolExecutor(2) as pool:
        assert all(summary.equals(expected) for summary in pool.map(fit, range(2)))
