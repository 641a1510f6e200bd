"""The term drift() of a marker's formula."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import inf

from jmstan.formula.evaluate import constant
from jmstan.formula.syntax import Call, Name, Node, is_call, walk
from jmstan.formula.terms import Term
from jmstan.support.errors import InputError, check_names

MOST_KNOTS = 200
_USAGE = "drift(), or with options such as drift(knots = 20, range = Inf, transient = FALSE)"


@dataclass(frozen=True)
class DriftTerm:
    knots: int | None = None  # how many intervals; by default the fit chooses
    range: float | None = None  # by default it is estimated; infinity gives a plain random walk
    transient: bool | None = None  # by default there is one if the family allows it


def split_drift(
    label: str, terms: Sequence[Term], effects: Iterable[Node]
) -> tuple[tuple[Term, ...], DriftTerm | None]:
    """The other fixed terms, and the drift. `effects` are the factors in the brackets, where it cannot stand."""
    found, is_an_effect = [term for term in terms if _has_drift(term)], _has_drift(effects)
    if not found and not is_an_effect:
        return tuple(terms), None
    call, *others = [None] if is_an_effect else [factor for term in found for factor in term]
    if others or not isinstance(call, Call) or call.function != "drift" or call.arguments:
        raise InputError(f"In the formula of {label}, add the drift once, as a term of its own: + {_USAGE}.")
    check_names("argument of drift", dict(call.keywords), ("knots", "range", "transient"))
    given = {key: inf if node == Name("Inf") else constant(node) for key, node in call.keywords}
    knots, reach, transient = (given.get(key) for key in ("knots", "range", "transient"))
    if knots is not None and not (isinstance(knots, float) and knots.is_integer() and 1 <= knots <= MOST_KNOTS):
        raise InputError(f"In {call}, knots must be a whole number from 1 to {MOST_KNOTS}.")
    if reach is not None and not (isinstance(reach, float) and reach > 0):
        raise InputError(f"In {call}, range must be a positive time, or Inf for a walk that never forgets.")
    if not isinstance(transient, bool | None):
        raise InputError(f"In {call}, transient must be TRUE or FALSE.")
    drift = DriftTerm(int(knots) if knots else None, reach, transient)
    return tuple(term for term in terms if term not in found), drift


def _has_drift(factors: Iterable[Node]) -> bool:
    return any(is_call(part, "drift") for factor in factors for part in walk(factor))
