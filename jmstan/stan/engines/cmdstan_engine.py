"""Compiled CmdStan, through cmdstanpy."""

import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import cmdstanpy
import numpy as np
import psutil

from jmstan.stan.engines.base import STATISTICS, Engine, Nuts, Run, Target, as_json
from jmstan.stan.engines.cmdstan_build import executable
from jmstan.support.arrays import Array
from jmstan.support.errors import EngineError
from jmstan.support.running import SharedSetting
from jmstan.support.storage import private_folder, writing_to

DIGITS = 17
_DISK_BLOCK = 4096
_without_logging = SharedSetting(cmdstanpy.disable_logging)


@cache
def load(source: str) -> Engine:
    with _without_logging:
        model = cmdstanpy.CmdStanModel(exe_file=executable(source))

    @contextmanager
    def bind(data: Mapping[str, Any]) -> Iterator[Target]:
        # The files hold patient data: the folder is private, and goes however the block ends.
        with private_folder() as folder, _without_logging:
            with writing_to(path := folder / "data.json"):
                path.write_text(as_json(data), encoding="utf-8")
            yield _Target(model, folder)

    return bind


@contextmanager
def _output_folder(parent: Path) -> Iterator[Path]:
    """For one run of CmdStan, which says nothing of a write that fails. A file that can't grow was cut short."""
    with tempfile.TemporaryDirectory(dir=parent) as name:
        try:
            with writing_to(name):
                yield Path(name)
        finally:
            for path in Path(name).iterdir():
                with writing_to(path), path.open("ab") as file:
                    file.write(bytes(_DISK_BLOCK))


class _Target:
    def __init__(self, model: cmdstanpy.CmdStanModel, folder: Path) -> None:
        self.model, self.folder, self.data = model, folder, folder / "data.json"

    def gradients(self, points: Array) -> tuple[Array, Array]:
        # cmdstanpy's log_prob takes one point for each process; CmdStan itself takes many.
        with _output_folder(self.folder) as folder:
            given, output = folder / "points.json", folder / "gradients.csv"
            cmdstanpy.write_stan_json(str(given), {"params_r": points})
            command = [self.model.exe_file, "log_prob", f"unconstrained_params={given}", "data", f"file={self.data}"]
            command += ["output", f"file={output}", f"sig_figs={DIGITS}"]
            if subprocess.run(command, capture_output=True).returncode == 0:
                table = np.loadtxt(output, delimiter=",", comments=("#", "lp__"), ndmin=2)
                return np.fmax(table[:, 0], -np.inf), table[:, 1:]
        if len(points) == 1:
            return np.array([-np.inf]), np.zeros(points.shape)
        heights, gradients = zip(*(self.gradients(point[None]) for point in points), strict=True)
        return np.concatenate(heights), np.concatenate(gradients)

    def sample(self, start: Array, settings: Nuts) -> Run:
        with ThreadPoolExecutor(settings.cores) as pool:
            jobs = [pool.submit(self._chain, number, point, settings) for number, point in enumerate(start, start=1)]
            try:
                chains = [job.result() for job in jobs]
            finally:
                # After Ctrl-C or a failed chain, cmdstanpy would leave the others running.
                while not all(job.cancel() or job.done() for job in jobs[::-1]):
                    self._kill_chains()
                    wait(jobs, timeout=0.05)
        names, values = list(chains[0][0]), np.stack([draws for _, draws in chains])
        return Run.from_columns(names, values, {name: values[:, :, names.index(name)] for name in STATISTICS})

    def _chain(self, number: int, start: Array, settings: Nuts) -> tuple[tuple[str, ...], Array]:
        with _output_folder(self.folder) as folder:
            cmdstanpy.write_stan_json(inits := str(folder / "inits.json"), {"u": start})
            try:
                fit = self.model.sample(
                    self.data,
                    chains=1,
                    chain_ids=[number],
                    inits=inits,
                    seed=settings.seed,
                    iter_warmup=settings.warmup,
                    iter_sampling=settings.draws,
                    metric="unit_e",
                    step_size=settings.step_size,
                    adapt_engaged=settings.warmup > 0,
                    adapt_delta=settings.target_accept if settings.warmup else None,
                    max_treedepth=settings.max_depth,
                    output_dir=folder,
                    sig_figs=DIGITS,
                    show_progress=False,
                )
            except RuntimeError as error:
                raise EngineError(f"Stan could not sample: {str(error)[:1000]}") from None
            return fit.column_names, fit.draws()[:, 0]

    def _kill_chains(self) -> None:
        for child in psutil.Process().children():
            with suppress(psutil.Error):
                if f"file={self.data}" in child.cmdline():
                    child.kill()
