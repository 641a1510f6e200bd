"""The distributions of a marker's measurements, given its trajectory."""

from __future__ import annotations

from jmstan.components.distributions import Distribution
from jmstan.components.families.base import Family
from jmstan.components.families.continuous import Normal, StudentT, SubjectT
from jmstan.components.families.discrete import Binomial, NegativeBinomial, Poisson

_FAMILIES: dict[str, type[Family]] = {
    "normal": Normal,
    "t": StudentT,
    "subject-t": SubjectT,
    "bernoulli": Binomial,
    "binomial": Binomial,
    "poisson": Poisson,
    "negative-binomial": NegativeBinomial,
}


def make_family(marker: str, distribution: Distribution) -> Family:
    return _FAMILIES[distribution.name](marker, distribution.df)
