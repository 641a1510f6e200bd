"""Threads, pools and servers, Ctrl-C, first runs at once, and awkward folders."""

import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest
from threadpoolctl import threadpool_info

import jmstan as jm
from jmstan.stan.engines import cmdstan_build
from jmstan.support.resources import STAN_MODELS
from jmstan.support.running import available_cores, one_blas_thread
from jmstan.support.storage import is_alive
from jmstan.support.workers import Workers
from tests.api.test_batch import wait_until
from tests.models import QUICK, pbc_model, small_pbc

FIT = """
import sys, jmstan as jm
from tests.models import pbc_model, small_pbc
fit = pbc_model().fit(*small_pbc(), engine=sys.argv[1], draws=int(sys.argv[2]), seed=1, progress=True)
print(fit.summary()["mean"].tolist())
"""


def quick_means(_=None, **options):
    return pbc_model().fit(*small_pbc(), cores=1, **QUICK, **options).summary()["mean"].tolist()


def in_a_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def run_script(script):
    """In a new process, as a crash or a hang must not take the tests along."""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result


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


def test_ctrl_c_while_a_model_is_freed_is_not_lost():
    run_script("""
import signal, pytest
from tests.support.test_processes import quick_means
signal.signal(signal.SIGINT, signal.default_int_handler)
quick_means()
import stanli
stanli.Model.__del__ = lambda _: signal.raise_signal(signal.SIGINT)
with pytest.raises(KeyboardInterrupt):
    quick_means()
""")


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
        summaries.append(in_a_thread(quick_means))  # whose sampling process starts with nothing in memory
        assert len(list((tmp_path / "cache").iterdir())) == 1
    assert summaries == [quick_means()] * 3


@pytest.mark.parametrize("engine", ["stanli", pytest.param("cmdstan", marks=pytest.mark.cmdstan)])
def test_fits_in_threads_equal_one_in_the_main_thread(engine):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: quick_means(engine=engine), range(3))) == [quick_means(engine=engine)] * 3


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_fits_in_pools_equal_one_in_the_parent():
    run_script("""
import multiprocessing as mp
from tests.support.test_processes import in_a_thread, quick_means

def in_a_pool(method, tasks):
    with mp.get_context(method).Pool(1, maxtasksperchild=1) as pool:  # its own thread forks all but the first worker
        return pool.map(quick_means, range(tasks), chunksize=1)

results = [in_a_thread(quick_means), *in_a_pool("fork", 1), quick_means()]
results += in_a_pool("fork", 2) + in_a_thread(lambda: in_a_pool("fork", 1)) + in_a_pool("spawn", 1)
assert results == [results[0]] * 7
""")


def test_a_fit_after_another_thread_has_loaded_stanli():
    script = (
        "from tests.support.test_processes import *; in_a_thread(lambda: __import__('stanli')); print(quick_means())"
    )
    assert json.loads(run_script(script).stdout) == quick_means()


def batch_and_cross_validation():
    options = QUICK | {"workers": 2}
    del options["require_convergence"]
    table = jm.batch(pbc_model(), {"a": small_pbc(), "b": small_pbc(50)}, **options)
    scores = jm.cross_validate(pbc_model(), *small_pbc(), landmark=2, horizon=5, folds=2, workers=2, **QUICK)
    return set(table.status), type(scores).__name__


def test_a_pools_daemon_worker_can_run_a_batch_and_cross_validation():
    run_script("""
import multiprocessing as mp
from tests.support.test_processes import batch_and_cross_validation
with mp.get_context("spawn").Pool(1) as pool:
    assert pool.apply(batch_and_cross_validation) == ({"not converged"}, "Evaluation")
""")


def test_a_fit_in_a_web_servers_handler():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = json.dumps(quick_means()).encode()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request).start()
        connection = HTTPConnection(*server.server_address)
        connection.request("GET", "/")
        assert json.load(connection.getresponse()) == quick_means()


@pytest.mark.skipif(os.name != "posix", reason="needs a shell")
def test_python_may_be_a_launcher_that_runs_it_as_a_child(tmp_path, monkeypatch):
    launcher = tmp_path / "python"
    launcher.write_text(f'#!/bin/sh\nprintf starting\n"{sys.executable}" "$@"\nexit $?\n')
    launcher.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(launcher))
    assert in_a_thread(quick_means) == quick_means()
    assert Workers(2).map(lambda: psutil.Process().parent().name(), [(), ()]) == ["python"] * 2


def test_a_sampling_process_ends_with_its_parent():
    script = """
from tests.support.test_processes import *
in_a_thread(lambda: pbc_model().fit(*small_pbc(), draws=100_000, cores=1, progress=True))
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True) as process:
        assert any("sampling" in line for line in process.stderr)
        children = []
        wait_until(lambda: children.extend(psutil.Process(process.pid).children()) or children)
        process.kill()
        wait_until(lambda: not any(map(is_alive, children)))


def test_a_sampling_process_that_is_killed_is_an_engine_error():
    with ThreadPoolExecutor(1) as pool:
        fit = pool.submit(pbc_model().fit, *small_pbc(), draws=100_000, cores=1, mend=False)

        def kill_it():
            for child in psutil.Process().children():
                with suppress(psutil.Error):
                    if "stanli_process" in " ".join(child.cmdline()):
                        child.kill()
            return fit.done()

        wait_until(kill_it)
    assert isinstance(fit.exception(), jm.EngineError)


@pytest.mark.skipif(sys.platform != "linux", reason="looks in /dev/shm")
@pytest.mark.parametrize("size", [1, 5_000_000])
def test_a_pool_frees_its_semaphores_before_it_returns(size):
    for _ in range(2):
        outcomes = Workers(2).run(len, ((number, (bytes(size),)) for number in range(9)), 9)
        assert next(outcomes)[1] == size
        before = set(Path("/dev/shm").glob(f"sem.loky-{os.getpid()}-*"))
        outcomes.close()
        assert before and not any(path.exists() for path in before)


def test_a_batch_with_workers_ends_in_silence():
    script = """
import jmstan as jm
from tests.models import pbc_model, small_pbc
jm.batch(pbc_model(), {"a": small_pbc(), "b": small_pbc(50)}, workers=2, chains=2, draws=64, warmup=45, mend=False)
"""
    assert run_script(script).stderr == ""


def test_blas_stays_at_one_thread_until_the_last_user_leaves():
    def counts():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    before = counts()
    if before == {1}:
        pytest.skip("BLAS has only one thread here")
    with ThreadPoolExecutor(1) as other:
        for _ in range(2):
            theirs = one_blas_thread()
            with one_blas_thread():
                other.submit(theirs.__enter__).result()
            assert counts() == {1}
            other.submit(theirs.__exit__, None, None, None).result()
            assert counts() == before


def test_cores_follow_lokys_limits(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert available_cores() == 1


@pytest.mark.parametrize(("version", "is_used"), [("2.36.0", False), ("2.9.0", False), ("2.37.0", True)])
def test_a_cmdstan_too_old_for_cmdstanpy_is_passed_over(version, is_used, tmp_path, monkeypatch):
    (tmp_path / "makefile").write_text(f"CMDSTAN_VERSION := {version}\n")
    (ours := tmp_path / f"cmdstan-{cmdstan_build.VERSION}").mkdir()
    (ours / "installed").touch()
    monkeypatch.setenv("CMDSTAN", str(tmp_path))
    monkeypatch.setattr(sys, "platform", "linux")
    assert cmdstan_build._find_cmdstan(tmp_path)[0] == (tmp_path if is_used else ours / "bin" / "cmdstan")
    if not is_used:
        monkeypatch.setattr(sys, "platform", "win32")
        with pytest.raises(jm.EngineError, match=r"install_cmdstan\(compiler=True\)"):
            cmdstan_build._find_cmdstan(tmp_path)
