"""Markers: linear mixed models and nonlinear curves."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import pairwise
from math import isfinite
from numbers import Real
from typing import TYPE_CHECKING

from jmstan.components.distributions import parse_distribution
from jmstan.components.families import FAMILIES, Family
from jmstan.formula.bases import BASES
from jmstan.formula.evaluate import check
from jmstan.formula.syntax import Call, Name, Node, is_call, names_in, parse, parse_sides, walk
from jmstan.formula.terms import RandomTerms, Term, expand, factors_of
from jmstan.spec.centres import split_centres, subject_group
from jmstan.spec.drift import DriftTerm, split_drift
from jmstan.spec.offsets import split_offset
from jmstan.support.errors import InputError, check_names, listing, lists_arguments

if TYPE_CHECKING:
    from jmstan.formula.curves import CurveExpression


@dataclass(frozen=True)
class LinearFormula:
    """Fixed and random terms: a linear marker's trajectory, or one parameter of a curve."""

    label: str
    fixed: tuple[Term, ...]
    random: tuple[RandomTerms, ...]
    drift: DriftTerm | None = None
    offset: Node | None = None

    @cached_property
    def factors(self) -> tuple[Node, ...]:
        return factors_of([*self.fixed, *(term for bracket in self.random for term in bracket.terms)])


def _right_side(text: object) -> Node:
    return parse(str(text).strip().removeprefix("~"))


def _linear_formula(label: str, right_side: Node, subject: Node | None) -> LinearFormula:
    terms, random = split_centres(label, *expand(right_side), subject)
    effects = factors_of(term for bracket in random for term in bracket.terms)
    terms, offset = split_offset(label, terms, effects)
    fixed, drift = split_drift(label, terms, effects)
    formula = LinearFormula(label, fixed, random, drift, offset)
    for factor in filter(None, (*formula.factors, offset)):
        check(factor)
    if not formula.fixed and not formula.random:
        raise InputError(f"The formula of {label} has no terms.")
    return formula


@lists_arguments
@dataclass(frozen=True)
class Marker:
    """A marker whose trajectory is a linear mixed model, such as "log(bili) ~ year + (year | id)".

    family: the distribution of the measurements; by default the model's `errors`.
    sigma: for normal or t errors, a formula for the log of their scale, such as "age + (1 | id)".
    trials: for "binomial", a number or the column that holds it.
    levels: for "ordinal", its values or codes in increasing order. By default those seen in training.
    lower_limit, upper_limit: detection limits in the data's unit, each a number or a column.
        A value at or beyond its limit is censored there.
    before_followup: the marker is measured before follow-up starts, on a clock of its own.
    """

    formula: str
    _: KW_ONLY
    family: str | None = None
    sigma: str | None = None
    trials: int | str | None = None
    levels: Sequence[float] | None = None
    lower_limit: float | str | None = None
    upper_limit: float | str | None = None
    before_followup: bool = False

    def __post_init__(self) -> None:
        check(self.response)
        if len(names_in(self.response)) != 1 or any(is_call(part, *BASES) for part in walk(self.response)):
            raise InputError(
                f"The left side {self.response} must be one column, or a fixed transformation of one such as "
                "log(x). Compute anything else in the table; for counts out of a total use trials=."
            )
        family = Family if self.family is None else FAMILIES[parse_distribution("family", self.family).name]
        if self.levels is not None:
            self._check_levels(family.has_levels)
        if family.takes_trials != (self.trials is not None):
            raise InputError(f'{self.name}: trials= and family="binomial" go together.')
        for option in ("trials", "lower_limit", "upper_limit"):
            if not isinstance(getattr(self, option), Real | str | None):
                raise InputError(f"{self.name}: {option} must be a number or a column's name.")
        if not isinstance(self.sigma, str | None):
            raise InputError(f'{self.name}: sigma is a formula for the log of the scale, such as "1 + (1 | id)".')
        if not isinstance(self.before_followup, bool):
            raise InputError(f"{self.name}: before_followup must be True or False.")
        if self.name in (*names_in(*self.factors), *self.offset_columns):
            raise InputError(f"{self.name} is on both sides of {self.formula!r}.")

    @cached_property
    def response(self) -> Node:
        return self._sides[0]

    @property
    def name(self) -> str:
        return names_in(self.response)[0]

    @property
    def title(self) -> str:
        """The left side, divided by any exposure."""
        match self.offset:
            case None:
                return str(self.response)
            case Call("log", (Name() as exposure,), ()):
                return f"{self.response} / {exposure}"
        return f"{self.response} / exp({self.offset})"

    @cached_property
    def parts(self) -> tuple[LinearFormula, ...]:
        return tuple(_linear_formula(label, side, self.subject) for label, side in self._right_sides.items())

    @property
    def factors(self) -> tuple[Node, ...]:
        return tuple(factor for part in self.formulas for factor in part.factors)

    @cached_property
    def log_sigma(self) -> LinearFormula | None:
        if self.sigma is None:
            return None
        formula = _linear_formula(f"{self.name}.log_sigma", _right_side(self.sigma), self.subject)
        if formula.drift or formula.offset or () not in formula.fixed:
            raise InputError(f"The sigma of {self.name} keeps its intercept, and takes no drift() or offset().")
        return formula

    @property
    def formulas(self) -> tuple[LinearFormula, ...]:
        """The trajectory's, and any of sigma."""
        return (*self.parts, *filter(None, [self.log_sigma]))

    @property
    def drift(self) -> DriftTerm | None:
        return next((part.drift for part in self.parts if part.drift), None)

    @property
    def offset(self) -> Node | None:
        """The log of each count's exposure. It belongs to the measurements, and not to the trajectory."""
        return next((part.offset for part in self.parts if part.offset), None)

    @property
    def offset_columns(self) -> tuple[str, ...]:
        return names_in(self.offset) if self.offset else ()

    @property
    def curve_labels(self) -> tuple[str, ...]:
        """The names of a curve's parameters."""
        return tuple(part.label for part in self.parts if part.label != self.name)

    @property
    def censored(self) -> bool:
        return self.lower_limit is not None or self.upper_limit is not None

    @property
    def option_columns(self) -> tuple[str, ...]:
        options = (self.trials, self.lower_limit, self.upper_limit, *self.offset_columns)
        return tuple(option for option in options if isinstance(option, str))

    def _check_levels(self, has_levels: bool) -> None:
        if not has_levels:
            raise InputError(f'{self.name}: levels= needs family="ordinal".')
        levels = list(self.levels) if isinstance(self.levels, Iterable) else []
        are_numbers = bool(levels) and all(isinstance(level, Real) and isfinite(level) for level in levels)
        if not are_numbers or any(low >= high for low, high in pairwise(levels)):
            raise InputError(
                f"{self.name}: levels must be numbers in increasing order. For labels, make the column an ordered "
                "categorical, whose codes are 1, 2, ..."
            )
        object.__setattr__(self, "levels", tuple(map(float, levels)))

    @cached_property
    def subject(self) -> Node | None:
        """The group of its brackets that is no centre."""
        sides = [*self._right_sides.values(), *([] if self.sigma is None else [_right_side(self.sigma)])]
        return subject_group([bracket for side in sides for bracket in expand(side)[1]])

    @property
    def _right_sides(self) -> Mapping[str, Node]:
        return {self.name: self._sides[1]}

    @cached_property
    def _sides(self) -> tuple[Node, Node]:
        return parse_sides(self.formula, "log(bili) ~ year + (year | id)")


@lists_arguments
@dataclass(frozen=True)
class Curve(Marker):
    """A marker that follows a smooth curve in time, such as "rr ~ a + b * exp(-c * hour)".

    parameters: each parameter's own formula, such as {"a": "age + (1 | id)", "b": "1", ...}.
    start: rough population values of some or all parameters. By default they are searched for.
    """

    parameters: Mapping[str, str]
    _: KW_ONLY
    start: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.parameters, Mapping) or not self.parameters:
            raise InputError('A Curve needs parameters={"name": "1 + (1 | id)", ...}.')
        super().__post_init__()
        check_names("curve parameter", self.start or {}, self.parameters)
        if not all(isinstance(value, Real) for value in (self.start or {}).values()):
            raise InputError("start must map parameters to numbers.")
        if unused := [name for name in self.parameters if name not in self.expression.names]:
            raise InputError(f"The curve {self.formula!r} does not use the parameters {listing(unused)}.")

    @property
    def _right_sides(self) -> Mapping[str, Node]:
        return {name: _right_side(text) for name, text in self.parameters.items()}

    @cached_property
    def expression(self) -> CurveExpression:
        from jmstan.formula.curves import CurveExpression  # SymPy is slow to import

        return CurveExpression.read(self._sides[1], tuple(self.parameters))
