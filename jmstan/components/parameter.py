"""One population parameter, with what the sampler needs to know of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf

from jmstan.components.priors import Prior

DF_RANGE = (2.0, 100.0)


@dataclass(frozen=True)
class Parameter:
    """`name` and `start` are on the user's scale.

    The sampler moves the centred parameter: the sum of `centring[name] * value` over names, such as an
    intercept at the covariates' means. Default priors describe that, so they hold in any unit; presets and
    users' priors describe the value itself.
    """

    name: str
    role: str
    start: float
    unit: float = 1.0  # a large step of the centred parameter, or of its log or logit if it is bounded
    prior: Prior | None = None  # by default normal around the start, with scale 2.5 units
    lower: float = -inf
    upper: float = inf
    centring: Mapping[str, float] = field(default_factory=dict)
    prior_is_centred: bool = True
    fixed: bool = False  # the centred parameter is a constant
    shrunk_by: str | None = None  # the parameter that is the scale of this one's normal prior
    information: float = 0.0  # roughly the likelihood's precision, for a shrunk parameter
    exposure: float = 1.0  # the length of time that a log rate covers


def positive(name: str, role: str, start: float, prior: Prior) -> Parameter:
    return Parameter(name, role, start, prior=prior, lower=0.0)


def half_t(scale: float) -> Prior:
    return Prior("student_t", (3.0, 0.0, scale))


def degrees_of_freedom(name: str, fixed: float | None) -> Parameter:
    if fixed is not None:
        return Parameter(name, "df", fixed, fixed=True)
    # Juárez and Steel's prior, which leans to the Gaussian no more than the data ask.
    return Parameter(name, "df", 5.0, 4.0, Prior("gamma", (2.0, 0.1)), *DF_RANGE)
