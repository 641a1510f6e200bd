"""What every baseline hazard provides. Its log is linear in a basis: log h0(t) = basis(t) . coefficients."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from jmstan.components.parameter import Parameter
from jmstan.support.arrays import Array, Parameters
from jmstan.support.errors import InputError
from jmstan.support.quadrature import Intervals, Nodes, Points, gauss_nodes

MOST_CUTS = 50


@dataclass(frozen=True)
class Outcomes:
    """One cause's events and the periods at risk, in the training data."""

    events: Points
    periods: Intervals
    hidden: Intervals  # each holds an event whose time is not known, and is in neither of the others

    @property
    def exposure(self) -> float:
        return float((self.periods.stop - self.periods.start).sum())

    @property
    def log_rate(self) -> float:
        return float(np.log(len(self.events) / self.exposure))

    @property
    def end(self) -> float:
        return float(self.periods.stop.max())


@dataclass(frozen=True)
class Grid:
    """What placing nodes needs to know besides the intervals."""

    count: int
    values: Array  # the baseline's rough parameters, (strata, parameters)
    varies: bool  # whether the rest of the log hazard changes within an interval


@dataclass(frozen=True)
class Baseline(ABC):
    kind: ClassVar[str]
    stan_function: ClassVar[str] = "linear_baseline"  # `coefficients`, in stan_models/functions/baselines.stan
    usual_nodes: ClassVar[int] = 2
    positive_rows: ClassVar[tuple[str, ...]] = ()
    has_jumps: ClassVar[bool] = False  # all of its hazard is at `jumps`, and their sizes are parameters
    is_timed: ClassVar[bool] = True  # if not, it is a single chance of the event
    ratio: ClassVar[str] = "Hazard"  # what exp(coefficient) is a ratio of

    def placed(self, outcomes: Outcomes) -> Self:
        """With the options that depend on the data filled in."""
        return self

    @property
    def is_placed(self) -> bool:
        return True

    @property
    def breaks(self) -> Array:
        """Sorted times at which it is not smooth."""
        return np.empty(0)

    @property
    def jumps(self) -> Array:
        """Sorted (stratum, time) pairs."""
        return np.empty(0, complex)

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def rows(self) -> list[tuple[str, ...]]:
        """One stratum's parameters, each a name and any index."""

    @abstractmethod
    def basis(self, time: Array) -> Array: ...

    def coefficients(self, values: Array) -> Array:
        """From the (strata, parameters, draws) array of its parameters."""
        return values

    @abstractmethod
    def parameters(
        self, prefix: str, names: Sequence[Sequence[str]], outcomes: Outcomes, centre: Mapping[str, float]
    ) -> list[Parameter]:
        """With default priors. `names` is by stratum; `centre` holds each coefficient's typical covariate."""

    def nodes(self, intervals: Intervals, stratum: Array, grid: Grid) -> Nodes:
        return gauss_nodes(intervals, stratum, grid.count)

    def hazard(self, log_hazard: Array) -> Array:
        """In place. exp(500) means certain failure as much as infinity does, and stays usable in sums."""
        return np.exp(np.minimum(log_hazard, 500, out=log_hazard), out=log_hazard)

    def weights(self, nodes: Nodes, parameters: Parameters, prefix: str) -> Array:
        """(nodes, draws or 1): the cumulative hazard is the sum of weight * exp(log hazard)."""
        return nodes.weight[:, None]

    def event_terms(self, events: Points, parameters: Parameters, prefix: str) -> Array | float:
        """What an event adds to the log likelihood besides its log hazard."""
        return 0.0


def level(name: str, outcomes: Outcomes, centring: Mapping[str, float]) -> Parameter:
    """A log rate. Its prior is wide, since a typical subject's hazard can lie far below the crude rate."""
    return Parameter(name, "log_rate", outcomes.log_rate, unit=2.0, centring=centring)


def increasing(what: str, given: Any, most: float = MOST_CUTS) -> tuple[float, ...]:
    try:
        times = np.array(given, float, ndmin=1)
    except (TypeError, ValueError):
        times = np.array([np.nan])
    if times.ndim > 1 or len(times) > most or not np.isfinite(times).all() or (np.diff(times, prepend=0) <= 0).any():
        limit = f", at most {most}" if most < np.inf else ""
        raise InputError(f"{what} must be positive times in increasing order{limit}; got {given!r}.")
    return tuple(times.tolist())


def inner_quantiles(outcomes: Outcomes, count: int) -> tuple[float, ...]:
    """Distinct quantiles of the event times that leave some follow-up after them."""
    times = np.unique(np.quantile(outcomes.events.time, np.arange(1, count + 1) / (count + 1)))
    return tuple(times[times < outcomes.end].tolist())
