"""The options of a fit."""

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from numbers import Real
from typing import Any

from jmstan.data.reading import as_names
from jmstan.stan.engines import ENGINES
from jmstan.support.errors import InputError, check_count, check_names, listing, lists_arguments

# Each with its folder.
METHODS = {
    "nuts": "nuts",
    "laplace": "laplace",
    **dict.fromkeys(["plug-in", "two-stage", "two-stage-published"], "two_stage"),
}
MOST_NODES = 64
MANY_SUBJECTS = 10_000
# The options that shape the chains, and all that a fit records.
SHAPING = ("engine", "chains", "warmup", "target_accept", "nodes", "drop")
RECORDED = ("seed", "method", "draws", *SHAPING, "prior_only", "check_units", "trust")
_NUTS_ONLY = ("engine", "chains", "warmup", "target_accept", "nodes", "cores", "prior_only", "checkpoint")


@lists_arguments
@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The keyword arguments of `JointModel.fit`.

    seed: fixes every random number. By default a new one, which the fit records.
    method: "nuts"; "laplace", a fast approximation that checks its own error; or for markers measured before
        follow-up "two-stage", "plug-in" or "two-stage-published".
    engine: "stanli" (no compiler) or "cmdstan".
    chains, draws, warmup: draws and warm-up are per chain. Mending may add to both. There are 1,000 draws by
        default (500 for NUTS above 10,000 subjects), but a costly NUTS fit stops once it passes with a margin.
    target_accept: the step size is tuned to this acceptance rate.
    nodes: quadrature nodes for each smooth piece of follow-up. By default the fewest that are accurate enough.
    cores: how many chains run at once. By default as many as there are cores. It does not change the result.
    progress: show a progress bar. By default only in a terminal or a notebook.
    mend: when a check fails, try more draws, a smaller step or more nodes.
    require_convergence: raise ConvergenceError if a check still fails. Otherwise return the fit, marked.
    prior_only: draw from the prior.
    drop: what to leave out instead of refusing: "missing", "after_exit" or both. The fit counts it.
    check_units: refuse visit times that look to be in another unit than the follow-up.
    trust: columns to take as they are, where a check suspects them: of a missing code, copied rows, and so on.
    checkpoint: a file to which progress is saved, and from which the same fit resumes or is extended.
    """

    seed: int | None = None
    method: str = "nuts"
    engine: str = "stanli"
    chains: int = 4
    draws: int | None = None
    warmup: int = 150
    target_accept: float = 0.8
    nodes: int | None = None
    cores: int | None = None
    progress: bool | None = None
    mend: bool = True
    require_convergence: bool = True
    prior_only: bool = False
    drop: str | Iterable[str] = ()
    check_units: bool = True
    trust: str | Iterable[str] = ()
    checkpoint: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        check_names("method", [self.method], METHODS)
        check_names("engine", [self.engine], ENGINES)
        counts = {"seed": (0, 2**63 - 1), "nodes": (1, MOST_NODES), "cores": (1, 4096), "draws": (10, 1_000_000)}
        counts = {name: bounds for name, bounds in counts.items() if getattr(self, name) is not None}
        for name, bounds in {**counts, "chains": (1, 64), "warmup": (30, 100_000)}.items():
            check_count(name, getattr(self, name), *bounds)
            object.__setattr__(self, name, int(getattr(self, name)))
        if not isinstance(self.target_accept, Real) or not 0.5 <= self.target_accept < 1:
            raise InputError(f"target_accept must be at least 0.5 and below 1, not {self.target_accept!r}.")
        for name in ("mend", "require_convergence", "prior_only", "check_units"):
            if not isinstance(getattr(self, name), bool):
                raise InputError(f"{name} must be True or False.")
        changed = [f.name for f in fields(self) if f.name in _NUTS_ONLY and getattr(self, f.name) != f.default]
        if self.method != "nuts" and (changed := [name for name in changed if name != "cores"]):
            valid = [f.name for f in fields(self) if f.name not in _NUTS_ONLY]
            raise InputError(
                f"{listing(changed)} does not apply to method={self.method!r}. Valid: {listing(valid, 20)}."
            )
        for name in ("drop", "trust"):
            object.__setattr__(self, name, as_names(name, getattr(self, name)))

    def recorded(self, names: Iterable[str] = RECORDED) -> dict[str, Any]:
        given = asdict(self) | {"drop": list(self.drop), "trust": list(self.trust)}
        return {name: given[name] for name in names}

    def draws_for(self, subjects: int) -> int:
        """A large cohort's draws are dear, and half as many often pass the checks. If not, mending adds more."""
        is_dear = subjects > MANY_SUBJECTS and self.method == "nuts" and not self.prior_only
        return self.draws or (500 if is_dear else 1000)
