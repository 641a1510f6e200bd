"""Baseline hazards. A new one is a file here."""

from collections.abc import Mapping

from jmstan.components import declared
from jmstan.components.baselines.base import Baseline
from jmstan.components.baselines.cox import Cox
from jmstan.components.baselines.piecewise import Piecewise
from jmstan.components.baselines.spline import Spline
from jmstan.components.baselines.weibull import Weibull
from jmstan.support.errors import check_names

__all__ = ["Baseline", "Cox", "Piecewise", "Spline", "Weibull", "as_baseline"]

_KINDS: dict[str, type[Baseline]] = declared(__name__, Baseline, "kind")


def as_baseline(given: object) -> Baseline:
    """From a name, an object, or a mapping such as {"kind": "piecewise", "cuts": [2, 4]}."""
    if isinstance(given, Baseline):
        return given
    options = dict(given) if isinstance(given, Mapping) else {"kind": given}
    kind = str(options.pop("kind", None)).lower()
    check_names("baseline", [kind], [name for name, each in _KINDS.items() if each.is_timed])
    return _KINDS[kind](**options)
