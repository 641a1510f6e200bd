"""Stan without a compiler: in this process where that is safe, and otherwise in a child.

Stan Math keeps its autodiff tape in a thread-local pointer. stanli sets it only in the thread that loads the library
and in its own chains' threads, and has no call that gives another thread a lasting tape. A gradient in any other
thread follows a null pointer. A forked process has a tape only if the loading thread forked it.
"""

import importlib
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from jmstan.stan.engines.base import Engine, Target, as_json
from jmstan.stan.engines.stanli_process import target_in_a_child

# Like the tape, this follows its thread through a fork. `threading.main_thread()` does not: it becomes the forking one.
_thread = threading.local()


def load(source: str) -> Engine:
    @contextmanager
    def bind(data: Mapping[str, Any]) -> Iterator[Target]:
        if claim_tape():
            from jmstan.stan.engines.stanli_target import StanliTarget

            with StanliTarget(source, as_json(data)) as target:
                yield target
        else:
            with target_in_a_child(source, as_json(data)) as remote:
                yield remote

    return bind


def claim_tape() -> bool:
    """Whether this thread has the tape. It is kept for the main thread, which lasts and is the one to see Ctrl-C."""
    if "stanli" not in sys.modules and threading.current_thread() is threading.main_thread():
        _thread.has_tape = True
        importlib.import_module("stanli")
    return getattr(_thread, "has_tape", False)
