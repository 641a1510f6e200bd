"""Brackets such as (1 | site), whose groups are centres and not subjects."""

from collections.abc import Sequence

from jmstan.formula.evaluate import CENTRE
from jmstan.formula.syntax import Call, Name, Node
from jmstan.formula.terms import RandomTerms, Term
from jmstan.support.errors import InputError


def subject_group(brackets: Sequence[RandomTerms]) -> Node | None:
    """The group with more than an intercept, or else the one named id, or else the first."""
    groups = [bracket.group for bracket in brackets if bracket.terms != ((),)]
    groups += [bracket.group for bracket in brackets if str(bracket.group).lower() == "id"]
    return next(iter(groups + [bracket.group for bracket in brackets]), None)


def split_centres(
    label: str, terms: Sequence[Term], brackets: Sequence[RandomTerms], subject: Node | None
) -> tuple[tuple[Term, ...], tuple[RandomTerms, ...]]:
    """The fixed terms followed by one for each other bracket, and the subject's brackets."""
    centres: list[Term] = []
    for bracket in brackets:
        if not isinstance(bracket.group, Name):
            raise InputError(
                f"Effects are grouped by one column, not by {bracket.group}. For subjects within centres write "
                "(1 | id) + (1 | site)."
            )
        if bracket.group == subject:
            continue
        if bracket.terms != ((),):
            raise InputError(
                f"In the formula of {label}, only the subject's bracket takes slopes. Write (1 | {bracket.group})."
            )
        if (bracket.group,) in terms:
            raise InputError(f"In the formula of {label}, {bracket.group} is a term and a group. Remove one.")
        centres.append((Call(CENTRE, (bracket.group,)),))
    return (*terms, *centres), tuple(bracket for bracket in brackets if bracket.group == subject)
