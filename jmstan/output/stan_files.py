"""Write a model and a cohort as model.stan, data.json and inits.json, which any Stan interface runs."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from jmstan.data.sources import Source, Visits
from jmstan.formula.frame import sort_ids
from jmstan.inference.fitting import prepare, read_training
from jmstan.inference.nuts.posterior import StanPosterior
from jmstan.inference.nuts.sampling import warm_up
from jmstan.inference.nuts.warmup import Sampler
from jmstan.inference.options import FitOptions
from jmstan.inference.posterior import Posterior
from jmstan.spec.model import Specification
from jmstan.stan.engines import make_engine
from jmstan.stan.engines.base import as_json
from jmstan.stan.plain import plain_program
from jmstan.stan.plain_priors import NotCovered
from jmstan.stan.program import stan_source
from jmstan.stan.schema import to_json
from jmstan.stan.source import FAST, read_program
from jmstan.support.errors import InputError, check_names
from jmstan.support.running import one_blas_thread, progress_bar
from jmstan.support.storage import PathLike, replacing

_OPTIONS = ("drop", "check_units", "trust", "seed", "nodes", "cores", "progress")
_PRIVACY = "data.json and inits.json hold patient data: keep them as you keep the tables."


@dataclass(frozen=True)
class StanFiles:
    """What `to_stan` wrote. `names` maps the program's output to the rows of a fit's summary."""

    folder: Path
    program: str  # its source, within stan_models/
    names: Mapping[str, str]
    lacking: str | None  # what the model has that the plain programs have not

    def __str__(self) -> str:
        why = f", as the plain programs lack {self.lacking}" if self.lacking else ""
        return f"Wrote model.stan (from {self.program}{why}), data.json and inits.json in {self.folder}.\n{_PRIVACY}"


@dataclass(frozen=True)
class _Contents:
    program: str
    source: str
    data: bytes
    inits: bytes
    names: Mapping[str, str]


def to_stan(
    model: Specification,
    folder: PathLike,
    visits: Visits,
    subjects: Source | None = None,
    *,
    fast: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> StanFiles:
    """The plain program whose posterior is exactly the model's; if there is none, or with `fast`, the fast one."""
    check_names("argument of to_stan", options, ("fast", "overwrite", *_OPTIONS))
    if not isinstance(fast, bool) or not isinstance(overwrite, bool):
        raise InputError("fast and overwrite must be True or False.")
    if model.is_binary:
        raise InputError("A binary outcome is fitted in two stages, without Stan. For times write Surv().")
    options.setdefault("seed", 1)
    folder, settings = Path(folder).expanduser(), FitOptions(**options)
    _check_folder(folder, overwrite)
    cohort, lacking = read_training(model, visits, subjects, settings), None
    with one_blas_thread():
        posterior = _in_order_of_id(prepare(model, cohort, settings)[0])
        try:
            contents = _fast(StanPosterior.over(posterior), settings) if fast else _plain(posterior)
        except NotCovered as reason:
            contents, lacking = _fast(StanPosterior.over(posterior), settings), str(reason)
    _check_folder(folder, overwrite)  # again, as a large cohort's warm-up leaves time for an edit
    folder.mkdir(parents=True, exist_ok=True)
    files = {"model.stan": _signed(_legend(contents.names) + contents.source).encode()}
    files |= {"data.json": contents.data, "inits.json": contents.inits}
    # No file takes its place until all three are written.
    with ExitStack() as stack:
        for name, content in files.items():
            stack.enter_context(replacing(folder / name)).write_bytes(content)
    return StanFiles(folder, contents.program, contents.names, lacking)


def _in_order_of_id(posterior: Posterior) -> Posterior:
    """A fit orders subjects by their data, which no user could match to the output. The priors stay the fit's."""
    ids = posterior.cohort.ids
    cohort = posterior.cohort.take(ids.get_indexer(sort_ids(ids)))
    return replace(Posterior.of(posterior.frozen, cohort), table=posterior.table)


def _check_folder(folder: Path, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; to_stan needs a folder.")
    if (program := folder / "model.stan").exists() and not overwrite:
        text = program.read_text("utf-8", errors="replace")
        if text != _signed(text.partition("\n")[2]):
            raise InputError(
                f"{program} has been edited, or was not written by jmstan. Choose another folder, or replace it "
                "with overwrite=True (--overwrite)."
            )


def _signed(text: str) -> str:
    checksum = hashlib.sha256(text.encode()).hexdigest()[:16]
    return f"// Written by jmstan, which won't replace it unasked once you edit it (checksum {checksum}).\n{text}"


def _legend(names: Mapping[str, str]) -> str:
    width = max(map(len, names))
    lines = [_PRIVACY, "Subjects are numbered in the order of their sorted ids.", "", "In a fit's summary:"]
    # repr escapes every line break, so no column's or level's name can leave the comment.
    lines += [f"  {element:{width}}  is {name!r}" for element, name in names.items()]
    return "".join(f"// {line}".rstrip() + "\n" for line in lines) + "\n"


def _plain(posterior: Posterior) -> _Contents:
    start = posterior.rough_parameters, posterior.pilot.effects
    plain = plain_program(posterior.frozen, posterior.cohort, posterior.table, *start)
    return _Contents(plain.file, read_program(plain.file), _by_line(plain.data), _by_line(plain.inits), plain.names)


def _by_line(data: Mapping[str, Any]) -> bytes:
    """One field on each line, so that a prior or a switch is easy to find and change."""
    return b"{\n" + b",\n".join(to_json(name) + b": " + to_json(value) for name, value in data.items()) + b"\n}\n"


def _fast(posterior: StanPosterior, options: FitOptions) -> _Contents:
    """Its data include a change of variables and the number of nodes, which a fit's warm-up learns."""
    source = stan_source(posterior.frozen)
    with progress_bar(options.progress, total=options.warmup, unit="draw") as bar:
        rng = np.random.default_rng(options.seed)
        sampler = Sampler(posterior, make_engine(options.engine, source), options, rng, bar)
        tuning = warm_up(sampler, {}).tuning.sped_up(1.0)
    data = as_json(posterior.stan_data(tuning.whitening, tuning.nodes, tuning.guide)).encode()
    table, names = posterior.table, dict[str, str]()
    lines = ["matrix[q, q] Sigma = inverse_spd(crossprod(W));"]
    for name in posterior.reported:
        # Letters and digits after a prefix that no word of Stan, C++ or the program has.
        variable = "_".join(["theta", *re.findall("[A-Za-z0-9]+", name)])
        while variable in names or variable == "theta":
            variable += f"_{table.position(name)}"
        names[variable], value = name, f"theta[{table.position(name)}]"
        if name in table.distribution.pairs:  # theta holds the partial correlation
            i, j = np.add(table.distribution.pairs[name], 1)
            value = f"Sigma[{i}, {j}] / sqrt(Sigma[{i}, {i}] * Sigma[{j}, {j}])"
        lines.append(f"real {variable} = {value};")
    source += "generated quantities {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
    return _Contents(FAST, source, data, _by_line({"u": tuning.positions[0]}), names)
