"""The method "nuts"."""

import hashlib
import json
from importlib.metadata import version
from pathlib import Path

import numpy as np

from jmstan.data.sources import Tables, digest_tables
from jmstan.inference.diagnostics import Diagnostics
from jmstan.inference.draws import Draws
from jmstan.inference.nuts.checkpoint import Checkpoint
from jmstan.inference.nuts.posterior import StanPosterior
from jmstan.inference.nuts.prior_draws import draw_prior
from jmstan.inference.nuts.sampling import Progress, sample, warm_up
from jmstan.inference.nuts.warmup import Sampler
from jmstan.inference.options import SHAPING, FitOptions
from jmstan.inference.posterior import Posterior
from jmstan.spec.model import Specification
from jmstan.stan.engines import make_engine
from jmstan.stan.program import stan_source
from jmstan.support.arrays import Parameters
from jmstan.support.errors import InputError
from jmstan.support.running import progress_bar

USES_PRIORS = True


def adapt(model: Specification) -> tuple[Specification, list[str]]:
    if model.is_binary:
        raise InputError('A binary outcome is fitted in two stages: use method="two-stage". For times write Surv().')
    return model, []


def run(
    posterior: Posterior, options: FitOptions, seed: int, known: Parameters, tables: Tables | None
) -> tuple[int, Draws, Diagnostics]:
    count = options.draws_for(len(posterior.cohort))
    if options.prior_only:
        drawn = draw_prior(posterior.table, options.chains * count, np.random.default_rng(seed))
        by_chain = {name: x.reshape(options.chains, -1, *x.shape[1:]) for name, x in drawn.items()}
        return seed, Draws(by_chain), Diagnostics()
    checkpoint = _checkpoint(posterior.frozen.model, tables, options)
    stored = checkpoint.read(options.seed) if checkpoint else None
    seed, rng, progress = stored or (seed, np.random.default_rng(seed), None)

    def record(progress: Progress, is_last: bool) -> None:
        if checkpoint:
            checkpoint.write(seed, rng, progress, is_last)

    engine = make_engine(options.engine, stan_source(posterior.frozen))
    steps = options.warmup + count
    with progress_bar(options.progress, total=steps, unit="draw") as bar:
        sampler = Sampler(StanPosterior.over(posterior), engine, options, rng, bar)
        if progress is None:
            progress = warm_up(sampler, {name: value for name, value in known.items() if name in posterior.reported})
            record(progress, False)
        return seed, *sample(sampler, progress, record)


def _checkpoint(model: Specification, tables: Tables | None, options: FitOptions) -> Checkpoint | None:
    if options.checkpoint is None or tables is None:
        return None
    path = Path(options.checkpoint).expanduser()
    if not path.resolve().parent.is_dir():
        raise InputError(f"Cannot write the checkpoint {path}: its folder does not exist.")
    identity = [version("jmstan"), model.to_dict(), options.recorded(SHAPING), digest_tables(tables)]
    return Checkpoint(path, hashlib.sha256(json.dumps(identity).encode()).hexdigest())
