"""The right side of a formula, expanded into terms."""

from collections.abc import Iterable
from dataclasses import dataclass

from jmstan.formula.syntax import Call, Constant, Node, is_call
from jmstan.support import limits
from jmstan.support.errors import InputError

# A product of factors. The empty product is the intercept.
Term = tuple[Node, ...]


@dataclass(frozen=True)
class RandomTerms:
    """One bracket such as `(year | id)`."""

    terms: tuple[Term, ...]
    group: Node
    correlated: bool


def expand(node: Node) -> tuple[tuple[Term, ...], tuple[RandomTerms, ...]]:
    """The fixed terms in R's order, intercept first, and the random-effect brackets."""
    expander = _Expander()
    terms = expander.terms(node, adding=True)
    fixed = [term for term in terms if not any(map(_is_bar, term))]
    bars = [term for term in terms if term not in fixed]
    if any(len(term) > 1 for term in bars):
        raise InputError(f"In {node}, add the random effects as a term of their own: x + (time | id).")
    return (((),) * expander.intercept + tuple(sorted(fixed, key=len))), tuple(_random(t[0]) for t in bars)


def factors_of(terms: Iterable[Term]) -> tuple[Node, ...]:
    return tuple(dict.fromkeys(factor for term in terms for factor in term))


def _is_bar(node: Node) -> bool:
    return is_call(node, "|", "||")


def _random(bar: Node) -> RandomTerms:
    assert isinstance(bar, Call)
    terms, nested = expand(bar.arguments[0])
    if nested or not terms:
        raise InputError(f"({bar}) must list effects and one subject column, as in (time | id).")
    return RandomTerms(terms, bar.arguments[1], bar.function == "|")


def _distinct(terms: Iterable[Term]) -> list[Term]:
    found: dict[frozenset[Node], Term] = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
        if len(found) > limits.COLUMNS:
            raise InputError(f"A formula expands to more than {limits.COLUMNS} terms, which is the limit.")
    return list(found.values())


def _interact(left: list[Term], right: list[Term]) -> list[Term]:
    return _distinct(factors_of([first, second]) for first in left for second in right)


class _Expander:
    def __init__(self) -> None:
        self.intercept = True

    def terms(self, node: Node, adding: bool) -> list[Term]:
        match node:
            case Constant(value) if value in (0, 1):
                self.intercept = bool(value) == adding
                return []
            case Constant():
                raise InputError(f"{node} cannot be a term. Put arithmetic inside I(), as in I(age / 10).")
            case Call("(", (inner,)):
                return [(inner,)] if _is_bar(inner) else self.terms(inner, adding)
            case Call("+" | "-" as sign, (*first, last)):
                left = self.terms(first[0], adding) if first else []
                right = self.terms(last, adding == (sign == "+"))
                removed = set(map(frozenset, right))
                return _distinct(left + right) if sign == "+" else [t for t in left if set(t) not in removed]
            case Call("^", (base, Constant(float(power)))) if power >= 1 and power.is_integer():
                result = single = self.terms(base, adding)
                if len(single) == 1:
                    raise InputError(f"In a formula {node} means just {base}. For the power write I({node}).")
                for _ in range(1, int(min(power, len(single)))):
                    result = _distinct(result + _interact(result, single))
                return result
            case Call("*" | ":" | "/" | "%in%" as sign, (first_side, second_side)):
                left, right = self.terms(first_side, adding), self.terms(second_side, adding)
                if not left or not right:
                    raise InputError(f"{node} cannot be a term. Put arithmetic inside I().")
                if sign == "/":
                    return _distinct(left + _interact([factors_of(left)], right))
                return _distinct((left + right) * (sign == "*") + _interact(left, right))
            case Call(function) if not function[0].isalpha():
                raise InputError(f"{node} cannot be a term. Write I({node}), or (time | id) for effects.")
        return [(node,)]
