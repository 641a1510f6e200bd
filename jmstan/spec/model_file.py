"""A model as a TOML file, whose top-level keys are JointModel's arguments."""

import re
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from jmstan.support import limits
from jmstan.support.errors import InputError, listing
from jmstan.support.storage import PathLike, check_format, replacing

# In a comment, so that the keys are the arguments and nothing else. A file without it is format 1.
FORMAT = 1
_STAMP = "# jmstan model, format "


def write_model(arguments: dict[str, Any], path: PathLike) -> None:
    with replacing(path) as temporary:
        temporary.write_text(f"{_STAMP}{FORMAT}\n{tomli_w.dumps(arguments)}", encoding="utf-8")


def read_model(path: PathLike) -> dict[str, Any]:
    file = Path(path).expanduser()
    if file.stat().st_size > limits.MODEL_FILE_BYTES:
        raise InputError(f"{path} is too large for a model file; the limit is {limits.MODEL_FILE_BYTES:,} bytes.")
    try:
        text = file.read_text(encoding="utf-8-sig")
        if stamp := re.match(rf"{_STAMP}(\d+)", text):
            check_format(path, int(stamp[1]), FORMAT)
        arguments = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InputError(f"{path} is not a TOML model file in UTF-8: {error}.") from None
    if missing := [name for name in ("markers", "event", "time") if name not in arguments]:
        raise InputError(
            f"{path} needs the top-level keys {listing(missing)}; it has {listing(arguments, 10) or 'none'}."
        )
    return arguments
