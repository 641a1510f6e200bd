"""The term offset() of a marker's formula or the event's: a part of the predictor whose coefficient is 1."""

from collections.abc import Iterable, Sequence
from functools import reduce

from jmstan.formula.bases import BASES
from jmstan.formula.evaluate import FACTORS
from jmstan.formula.syntax import Call, Node, is_call, names_in, walk
from jmstan.formula.terms import Term
from jmstan.support.errors import InputError


def split_offset(
    label: str, terms: Sequence[Term], effects: Iterable[Node] = ()
) -> tuple[tuple[Term, ...], Node | None]:
    """The other terms, and the sum of the offsets. `effects` are the factors in the brackets, where none can stand."""
    found = [term for term in terms if _has_offset(term)]
    parts = [term[0].arguments[0] for term in found if isinstance(term[0], Call) and _stands_alone(term)]
    if len(parts) < len(found) or _has_offset([*effects, *parts]):
        raise InputError(f"In the formula of {label}, add the offset as a term of its own: + offset(log(days)).")
    for part in parts:
        if not names_in(part) or any(is_call(node, *BASES, *FACTORS) for node in walk(part)):
            raise InputError(f"offset({part}) must be a column of numbers, or a fixed function such as log(days).")
    total = reduce(lambda first, second: Call("+", (first, second)), parts) if parts else None
    return tuple(term for term in terms if term not in found), total


def _stands_alone(term: Term) -> bool:
    match term:
        case (Call("offset", (_,), ()),):
            return True
    return False


def _has_offset(factors: Iterable[Node]) -> bool:
    return any(is_call(part, "offset") for factor in factors for part in walk(factor))
