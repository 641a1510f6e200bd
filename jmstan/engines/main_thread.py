"""stanli crashes in any thread but the one that loaded it, so other threads hand their work to a new process."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import cloudpickle

from jmstan.errors import EngineError
from jmstan.parallel import attempt, follow_parent

Result = TypeVar("Result")


def in_a_main_thread(function: Callable[..., Result], *arguments: Any) -> Result:
    if threading.current_thread() is threading.main_thread():
        return function(*arguments)
    # Not multiprocessing: a Dask worker is a daemon, which it allows no children.
    with tempfile.TemporaryDirectory(prefix="jmstan-") as folder:
        command = [sys.executable, "-P", "-m", __name__, str(os.getpid()), folder]
        task = cloudpickle.dumps((function, *arguments))
        if subprocess.run(command, input=task, env=os.environ | {"TMPDIR": folder}, check=False).returncode:
            raise EngineError("The sampling process died, perhaps for lack of memory.")
        result = pickle.loads(Path(folder, "result").read_bytes())
    if isinstance(result, Exception):
        raise result
    return cast(Result, result)


if __name__ == "__main__":
    follow_parent(int(sys.argv[1]), sys.argv[2])
    Path(sys.argv[2], "result").write_bytes(cloudpickle.dumps(attempt(*pickle.load(sys.stdin.buffer))))
