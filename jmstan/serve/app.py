"""The web application: its routes, and what guards them."""

import asyncio
import logging
import re
import traceback
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field

from jmstan.serve import limits, records
from jmstan.serve.entries import Entries, WrongEntriesError
from jmstan.serve.page import Page, Reply
from jmstan.support.errors import InputError, listing

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; "
    "connect-src 'self'; form-action 'none'; frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_REFUSALS: dict[int | str, dict[str, Any]] = {
    413: {"description": "The request is past a limit of size."},
    422: {"model": records.Refusal, "description": "The input is wrong; `detail` says how."},
}
_UNION_MEMBER = re.compile(r"int|float|bool|str|constrained-.*|.*\[.*")
_log = logging.getLogger("jmstan.serve")


class Typed(BaseModel):
    subject: dict[str, str] = Field(max_length=limits.COLUMNS)
    visits: list[dict[str, str]] = Field(max_length=limits.PAGE_VISITS)
    question: dict[str, str] = Field(max_length=3)
    step: Annotated[int, Field(ge=0)] = 0

    @property
    def entries(self) -> Entries:
        return Entries(self.subject, self.visits, self.question)


def make_app(page: Page, hosts: Iterable[str]) -> FastAPI:
    fit, form = page.answers.fit, page.form
    columns = [f"`{name}`" for name in (fit.model.id, fit.model.time, *form.fields)]
    app = FastAPI(
        title="jmstan calculator",
        version=version("jmstan"),
        description=f"A research tool, and no medical device. This model reads the columns {', '.join(columns)}.",
        # Both viewers load their scripts from elsewhere.
        docs_url=None,
        redoc_url=None,
        max_body_size=limits.BODY_BYTES,
        # Its records of failures would hold what was entered.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    # One at a time: the work is mostly Python's, so more threads would add memory and no speed.
    worker = ThreadPoolExecutor(1)

    async def in_turn(work: Callable[..., Any], *arguments: Any) -> Any:
        return await asyncio.wrap_future(worker.submit(work, *arguments))

    @app.get("/", include_in_schema=False)
    async def home() -> HTMLResponse:
        return HTMLResponse(page.html)

    @app.post("/page/result", include_in_schema=False)
    async def result(typed: Typed) -> Reply:
        return await in_turn(_reply, page.result, typed.entries)

    @app.post("/page/course", include_in_schema=False)
    async def course(typed: Typed) -> Reply:
        return await in_turn(_reply, page.course, typed.entries)

    @app.post("/page/visit", include_in_schema=False)
    async def visit(typed: Typed) -> Reply:
        return await in_turn(_reply, page.visit, typed.entries, typed.step)

    @app.post("/api/predict", response_model=list[records.RiskRow], responses=_REFUSALS, operation_id="predict")
    async def predict(question: records.RiskQuestion) -> JSONResponse:
        """The risk of the event within `horizon` after `landmark`, for subjects who are event-free at the landmark."""
        return JSONResponse(await in_turn(records.predict, fit, form.settings, question))

    @app.post("/api/forecast", response_model=list[records.ForecastRow], responses=_REFUSALS, operation_id="forecast")
    async def forecast(question: records.ForecastQuestion) -> JSONResponse:
        """The markers' trajectories at `times`, given the history and survival up to the landmark."""
        return JSONResponse(await in_turn(records.forecast, fit, question))

    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app.exception_handler(InputError)(_refuse_input)
    app.exception_handler(RequestValidationError)(_refuse_request)
    app.middleware("http")(_guard)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=list(hosts), www_redirect=False)
    return app


def _reply(answer: Callable[..., Reply], *arguments: Any) -> Reply:
    try:
        return answer(*arguments)
    except WrongEntriesError as error:
        return Reply(None, error.notes)


async def _refuse_input(_: Request, error: InputError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 413 if isinstance(error, records.TooLargeError) else 422)


async def _refuse_request(_: Request, error: RequestValidationError) -> JSONResponse:
    """Unlike FastAPI's own, it does not send the input back."""
    faults = error.errors()
    too_long = [fault for fault in faults if fault["type"] in ("too_long", "string_too_long")]
    # The deepest faults are those of the alternative that came nearest.
    faults = too_long or sorted(faults, key=lambda fault: -len(fault["loc"]))
    texts = (f"{'.'.join(_path(fault['loc']))}: {fault['msg']}" for fault in faults)
    return JSONResponse({"detail": f"{listing(texts, 4)}."}, 413 if too_long else 422)


def _path(location: tuple[str | int, ...]) -> list[str]:
    """Without pydantic's names for the members of a union."""
    return [part for part in map(str, location[1:] or location) if not _UNION_MEMBER.fullmatch(part)]


async def _guard(request: Request, respond: Callable[[Request], Awaitable[Response]]) -> Response:
    try:
        response = await respond(request)
    except Exception as error:
        # Its message may quote what was entered, so the log gets only its type and the lines of code.
        _log.error("%s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
        response = JSONResponse({"detail": "The calculator failed. Its log says where."}, 500)
    response.headers.update(_HEADERS)
    return response
