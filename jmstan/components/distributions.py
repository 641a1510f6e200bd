"""The names of distributions, such as "normal", "t" or "t(4)"."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from jmstan.components.families import FAMILIES
from jmstan.support.errors import InputError, unknown

EFFECT_DISTRIBUTIONS = ("normal", "t")
ERROR_DISTRIBUTIONS = tuple(name for name, family in FAMILIES.items() if family.is_additive)


@dataclass(frozen=True)
class Distribution:
    name: str
    df: float | None = None  # set when the user fixes it


def parse_distribution(what: str, text: object, valid: Collection[str] = FAMILIES) -> Distribution:
    match = re.fullmatch(r"([a-z _-]+?)\s*(?:\(\s*(?:df\s*=\s*)?(\d+\.?\d*)\s*\))?", str(text).strip().lower())
    name = re.sub("[ _]", "-", match[1]).replace("gaussian", "normal") if match else ""
    if match is None or name not in valid:
        raise unknown(what, text, [*valid, "t(4)"])
    df = None if match[2] is None else float(match[2])
    if df is not None and (not FAMILIES[name].heavy_tailed or df < 1):
        raise InputError(
            f"{what}={text!r}: only a t distribution takes degrees of freedom, and they must be at least 1."
        )
    return Distribution(name, df)
