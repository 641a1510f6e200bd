"""The files that commands write."""

import io
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from jmstan.data.files.writing import WRITABLE
from jmstan.support.errors import InputError, check_names
from jmstan.support.storage import replacing

_INPUTS = (
    "model",
    "models",
    "fit",
    "fits",
    "visits",
    "subjects",
    "training_visits",
    "training_subjects",
    "parameters",
    "checkpoint",
)


def check_outputs(given: Namespace) -> None:
    """Before any work: the output can be written, and is not an input."""
    if given.command in ("check", "batch"):
        return
    outputs = [Path(name) for key in ("output", "save", "aggregates") if (name := getattr(given, key, None))]
    inputs = [name for key in _INPUTS for name in np.ravel(getattr(given, key, None) or [])]
    paths = {
        Path(spelling).resolve()
        for name in inputs
        for spelling in (name, name.partition("=")[2], name.partition("#")[0])
    }
    for output in simulated_paths(given) if given.command == "simulate" else outputs:
        if output.resolve() in paths:
            raise InputError(f"The output {output} is also an input. Choose another name.")
        if output.is_dir() or not output.resolve().parent.is_dir():
            raise InputError(f"Cannot write {output}: it must be a file in a folder that exists.")
    writes_table = given.command in ("summary", "predict", "evaluate", "compare", "characteristics", "standardise")
    if writes_table and given.output:
        check_names("output type", [Path(given.output).suffix.lower()], WRITABLE)


def simulated_paths(given: Namespace) -> list[Path]:
    return [Path(f"{given.output}_{name}.csv") for name in ("visits", "subjects")]


def save_picture(axes: Any, path: Path) -> None:
    figure = np.ravel(axes)[0].figure
    check_names("picture type", [path.suffix.lower()[1:]], figure.canvas.get_supported_filetypes())
    picture = io.BytesIO()  # the image libraries each report a failed write in their own way
    figure.savefig(picture, format=path.suffix.lower()[1:], dpi=150)
    with replacing(path) as temporary:
        temporary.write_bytes(picture.getvalue())
