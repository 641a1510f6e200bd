"""The calculator's part of the command line. It imports nothing heavy, so that --help is instant."""

from __future__ import annotations

import shlex
import shutil
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jmstan.api.fit import Fit


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=8000, help="default: %(default)s; 0 takes a free one")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    parser.add_argument(
        "--allow-host", nargs="+", default=[], metavar="NAME", help="further names by which browsers may ask for it"
    )
    parser.add_argument("--settings", metavar="FILE.toml", help="title, labels, units, eligibility and horizons")
    parser.add_argument("--evaluation", metavar="FILE.json", help="from `jmstan evaluate --aggregates`")


def run_server(fit: Fit, given: Namespace) -> None:
    from jmstan.serve.running import serve

    serve(fit, given.host, given.port, given.allow_host, settings=given.settings, evaluation=given.evaluation)


def opening_advice(path: str) -> str:
    """It names the program as it was started, since `make demo` runs one that is not on the PATH."""
    program = Path(sys.argv[0])
    if program.stem != "jmstan":
        words = [sys.executable, "-m", "jmstan"]
    else:
        words = ["jmstan" if shutil.which("jmstan") == sys.argv[0] else sys.argv[0]]
    return f"To open the fit as a calculator in a browser:\n\n    {shlex.join([*words, 'serve', path])}"
