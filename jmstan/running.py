"""What long computations share: cores and progress bars."""

from __future__ import annotations

import os
import sys
from typing import Any

from tqdm import tqdm


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def progress_bar(show: bool | None, **options: Any) -> tqdm:
    """On standard error. With `show` None, only where a person is watching."""
    if show is None:
        show = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(disable=not show, leave=False, **options)
