"""A run's progress on disk, from which the same fit resumes or is extended. A NumPy archive, without pickle."""

import json
import time
import warnings
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from jmstan.inference.draws import Draws
from jmstan.inference.nuts.sampling import Progress
from jmstan.inference.nuts.tuning import Tuning
from jmstan.inference.nuts.whitening import Whitening
from jmstan.support.errors import InputError
from jmstan.support.storage import replacing

FORMAT = 1
# Writing may take about this share of the time.
WRITING_SHARE = 0.02


@dataclass
class Checkpoint:
    path: Path
    key: str  # of the model, the data and the options that shape the chains
    due: float = 0.0
    has_warned: bool = False

    def read(self, seed: int | None) -> tuple[int, np.random.Generator, Progress] | None:
        if not self.path.exists():
            return None
        try:
            with np.load(self.path, allow_pickle=False) as archive:
                record = json.loads(archive["record"].tobytes())
                arrays = {
                    group: {name: archive[f"{group}{k}"] for k, name in enumerate(names)}
                    for group, names in record["groups"].items()
                }
        except (BadZipFile, ValueError, KeyError, EOFError, TypeError):
            raise InputError(
                f"{self.path} is damaged or is not a checkpoint. Delete it, or choose another path."
            ) from None
        if record["format"] != FORMAT or record["key"] != self.key or seed not in (None, record["seed"]):
            raise InputError(
                f"{self.path} is the checkpoint of another model, cohort, seed, option or version. Delete it, or "
                "choose another path."
            )
        rng = np.random.default_rng()
        rng.bit_generator.state = record["rng"]
        tuning = Tuning(
            Whitening(**arrays["whitening"]), arrays["chains"]["positions"], guide=arrays["guide"], **record["tuning"]
        )
        draws = Draws(arrays["parameters"], arrays["statistics"], arrays["chains"].get("effects"), record["thinning"])
        return (
            record["seed"],
            rng,
            Progress(tuning, record["target_accept"], record["factor"], draws, tuple(record["mends"])),
        )

    def write(self, seed: int, rng: np.random.Generator, progress: Progress, is_last: bool) -> None:
        if (start := time.monotonic()) < self.due and not is_last:
            return
        tuning, draws = progress.tuning, progress.draws
        groups: dict[str, Any] = {
            "whitening": {f.name: getattr(tuning.whitening, f.name) for f in fields(Whitening)},
            "chains": {"positions": tuning.positions} | ({} if draws.effects is None else {"effects": draws.effects}),
            "guide": tuning.guide,
            "parameters": draws.parameters,
            "statistics": draws.statistics,
        }
        record = {
            **{
                "format": FORMAT,
                "key": self.key,
                "seed": seed,
                "rng": rng.bit_generator.state,
                "thinning": draws.thinning,
            },
            **{"target_accept": progress.target_accept, "factor": progress.factor, "mends": progress.mends},
            "tuning": {name: getattr(tuning, name) for name in ("step_size", "max_depth", "nodes", "speed_up")},
            "groups": {group: list(arrays) for group, arrays in groups.items()},
        }
        flat = {f"{group}{k}": x for group, arrays in groups.items() for k, x in enumerate(arrays.values())}
        try:
            with replacing(self.path) as temporary, temporary.open("wb") as file:
                np.savez(file, record=np.frombuffer(json.dumps(record).encode(), np.uint8), **flat)
        except OSError as error:
            # The checkpoint is there to protect the sampling, so its failure must not end it.
            if not self.has_warned:
                warnings.warn(
                    f"The checkpoint was not saved: {error}. Sampling goes on, and saving will be tried again.",
                    stacklevel=1,
                )
            self.has_warned = True
        self.due = start + (time.monotonic() - start) / WRITING_SHARE
