"""The `jmstan` command. Tables go to standard output, and everything else to standard error."""

import os
import signal
import sys
import warnings
from collections.abc import Sequence
from pkgutil import resolve_name

from jmstan.cli.arguments import make_parser
from jmstan.support.errors import ConvergenceError, EngineError, InputError

BAD_INPUT, NOT_CONVERGED, ENGINE_FAILED, INTERRUPTED = 2, 3, 4, 130


def main(arguments: Sequence[str] | None = None) -> int:
    given = make_parser().parse_args(arguments)
    os.environ.setdefault("MPLBACKEND", "agg")
    # Idle BLAS threads spin, and the chains need the cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A cluster's time limit ends a job in this way; unwinding removes temporary files.
    previous = signal.signal(signal.SIGTERM, _interrupt)
    try:
        from jmstan.cli import outputs
        from jmstan.support.storage import writing_to

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"jmstan: note: {message}", file=sys.stderr)
            outputs.check_outputs(given)
            resolve_name(given.function)(given)
        with writing_to("standard output"):
            sys.stdout.flush()
    except BrokenPipeError:
        _settle_output()
    except (InputError, OSError) as error:
        return _fail(error, BAD_INPUT)
    except ConvergenceError as error:
        return _fail(error, NOT_CONVERGED)
    except (EngineError, MemoryError) as error:
        return _fail(str(error) or "Out of memory.", ENGINE_FAILED)
    except KeyboardInterrupt:
        return _fail("Interrupted.", INTERRUPTED)
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def _interrupt(*_: object) -> None:
    # A job that a script starts in the background ignores SIGINT.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.raise_signal(signal.SIGINT)


def _settle_output() -> None:
    """Drop what standard output can't take. Python would try again at exit, and end with a code of its own."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: object, code: int) -> int:
    _settle_output()
    print(f"jmstan: {message}", file=sys.stderr)
    return code
