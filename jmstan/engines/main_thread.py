"""To be removed with its one call: the stanli engine now looks after its own thread."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def in_a_main_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)
