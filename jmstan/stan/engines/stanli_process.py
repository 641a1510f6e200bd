"""A stanli target in a child process. Calls and results go through pipes, so no data reach the disk."""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from jmstan.stan.engines.base import Nuts, Run, Target
from jmstan.support.arrays import Array
from jmstan.support.errors import EngineError

# What a launcher or a start-up script prints comes before this line.
_READY = b"jmstan is ready\n"


@contextmanager
def target_in_a_child(source: str, data: str) -> Iterator[Target]:
    # Not multiprocessing, which allows a daemon such as a pool's worker no children.
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as child:
        assert child.stdin and child.stdout
        try:
            if not any(line.endswith(_READY) for line in child.stdout):
                raise EngineError(f"The sampling process {sys.executable} did not start. Standard error has the cause.")
            target = _Remote(child.stdin, child.stdout)
            target.call(source, data)
            del data
            yield target
        finally:
            # Closing alone would not do, as a process forked meanwhile holds the pipe open.
            with suppress(OSError), child.stdin:
                _send(None, child.stdin)


class _Remote:
    def __init__(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        self.requests, self.replies = requests, replies

    def gradients(self, points: Array) -> tuple[Array, Array]:
        return self.call("gradients", points)

    def sample(self, start: Array, settings: Nuts) -> Run:
        return self.call("sample", start, settings)

    def call(self, *request: Any) -> Any:
        try:
            _send(request, self.requests)
            reply = pickle.load(self.replies)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise EngineError("The sampling process died, perhaps for lack of memory.") from None
        if isinstance(reply, BaseException):
            raise reply
        return reply


def serve() -> None:
    """The child: the first request makes the target, and the others call its methods."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()
    from jmstan.stan.engines.stanli_target import StanliTarget

    def listen() -> None:
        """The pipe ends with the parent, also behind a launcher and in the middle of sampling."""
        try:
            for request in iter(lambda: pickle.load(sys.stdin.buffer), None):
                requests.put(request)
                del request
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    replies.write(_READY)
    replies.flush()
    target = None
    while True:
        try:
            if target is None:
                target, reply = StanliTarget(*requests.get()), None
            else:
                method, *arguments = requests.get()
                reply = getattr(target, method)(*arguments)
        except (Exception, KeyboardInterrupt) as error:  # stanli answers Ctrl-C while it samples
            reply = error
        _send(reply, replies)
        del reply


def _send(message: object, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()
