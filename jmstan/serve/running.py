"""Make a fit's calculator, and serve it. Only this and what it imports late need the extra `serve`."""

import ipaddress
import re
import socket
import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from jmstan.api.fit import Fit
from jmstan.assess.validation.evaluation import Evaluation
from jmstan.data.reading import Names, as_names
from jmstan.serve import limits
from jmstan.serve.aggregates import read_aggregates
from jmstan.serve.answers import Answers
from jmstan.serve.form import Form
from jmstan.serve.settings import read_settings
from jmstan.support.errors import InputError, check_count, lists_arguments
from jmstan.support.storage import PathLike

LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_HOST = re.compile(r"[\w.-]+|\[[0-9a-fA-F:.]+\]")
_EXPOSED = (
    "jmstan: warning: {host} can be reached from other machines. The calculator has no accounts and no encryption, so "
    "anyone there can use it, and can read what others enter. Put a reverse proxy with TLS and a sign-in in front of "
    "it. It answers only to the names given with --host and --allow-host."
)


@lists_arguments
def calculator(
    fit: Fit, *, settings: PathLike | None = None, evaluation: Evaluation | PathLike | None = None, hosts: Names = ()
) -> Any:
    """The fit's calculator, as an ASGI application.

    settings: a TOML file with its title, labels, units, eligibility, horizons and validated landmarks.
    evaluation: an Evaluation, or the file that `save_aggregates` wrote.
    hosts: the names by which browsers may ask for it, besides those of loopback.
    """
    try:
        import uvicorn  # noqa: F401

        from jmstan.serve.app import make_app
        from jmstan.serve.page import Page
    except ModuleNotFoundError as error:
        raise InputError(
            f'The calculator needs {error.name}. In the folder of jmstan, run: pip install ".[serve]"'
        ) from None
    if not isinstance(fit, Fit):
        raise InputError("calculator takes a fit, as from jmstan.load.")
    names = as_names("hosts", hosts)
    if wrong := [name for name in names if not _HOST.fullmatch(name)]:
        raise InputError(f"{wrong[0]!r} is no host name. Give one such as risk.example.org, with no port or wildcard.")
    # What the application does not hold, no fault in it can show.
    fit = replace(fit, cohort=None, tables=None, draws=replace(fit.draws, effects=None))
    form = Form(fit.frozen, read_settings(settings, fit.model))
    aggregates = None if evaluation is None else read_aggregates(evaluation, fit)
    return make_app(Page(Answers(fit, form), aggregates), (*LOOPBACK, *names))


def serve(fit: Fit, host: str, port: int, hosts: Iterable[str] = (), **options: Any) -> None:
    """Until it is interrupted. `options` are those of `calculator`."""
    check_count("port", port, 0, 65535)
    name = f"[{host}]" if ":" in host else host
    app = calculator(fit, hosts=[name, *hosts], **options)
    with _listening(host, port) as listener:
        address, port = listener.getsockname()[:2]
        if warning := exposure(address):
            print(warning, file=sys.stderr)
        print(f"The calculator is at http://{name}:{port}/ (Ctrl+C stops it).", file=sys.stderr, flush=True)
        server_of(app).run([listener])


def exposure(address: str) -> str:
    """The warning that listening on this address deserves, if any."""
    return "" if ipaddress.ip_address(address).is_loopback else _EXPOSED.format(host=address)


def server_of(app: Any) -> Any:
    import uvicorn

    # The log of requests is off, as a mistaken caller may put a patient in the URL.
    return uvicorn.Server(
        uvicorn.Config(
            app, access_log=False, log_level="warning", server_header=False, limit_concurrency=limits.CONNECTIONS
        )
    )


def _listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error.strerror}. Try another --port.") from None
    # Connections inherit this. Without it the body of each reply waits 40 ms for the header's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
