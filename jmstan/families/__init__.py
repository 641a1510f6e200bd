"""The distributions of a marker's measurements, given its trajectory."""

from __future__ import annotations

from jmstan.families.base import Family
from jmstan.families.continuous import Normal, StudentT, SubjectT
from jmstan.families.discrete import Binomial, NegativeBinomial, Poisson
from jmstan.spec.laws import Law

_FAMILIES: dict[str, type[Family]] = {
    "normal": Normal,
    "t": StudentT,
    "subject-t": SubjectT,
    "bernoulli": Binomial,
    "binomial": Binomial,
    "poisson": Poisson,
    "negative-binomial": NegativeBinomial,
}


def make_family(marker: str, law: Law) -> Family:
    return _FAMILIES[law.name](marker, law.df)
