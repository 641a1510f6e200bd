"""The event formula: its outcome, covariates, associations and strata."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import inf

from jmstan.components.associations import ASSOCIATIONS, Association
from jmstan.components.associations.parameter import CurveParameter
from jmstan.formula.evaluate import check, constant
from jmstan.formula.functions import Function
from jmstan.formula.syntax import Call, Constant, Name, Node, is_call, names_in, parse_sides, walk
from jmstan.formula.terms import Term, expand, factors_of
from jmstan.spec.centres import split_centres
from jmstan.spec.markers import Marker
from jmstan.spec.offsets import split_offset
from jmstan.support.errors import InputError, check_names, unknown

_EXAMPLE = "Surv(years, death) ~ age + value(bili)"
_FORMS = {
    "right": ("exit", "status"),
    "counting": ("entry", "exit", "status"),
    "left": ("time", "status"),
    "interval": ("time", "time2", "status"),
    "interval2": ("lo", "hi"),
}


@dataclass(frozen=True)
class Cause:
    name: str
    entry: Node | None
    exit: Node
    status: Node
    terms: tuple[Term, ...] = ()
    strata: tuple[Node, ...] = ()
    # By each factor that is an association, or a function of one.
    associations: Mapping[Node, Association] = field(default_factory=dict)
    offset: Node | None = None
    functions: Mapping[Node, Function] = field(default_factory=dict)
    censoring: str = "right"  # or Surv's type "left", "interval" or "interval2", whose first time is in `exit`
    upper: Node | None = None  # the second time of an interval

    @property
    def is_binary(self) -> bool:
        return self.exit == _binary_exit(self.status)

    @property
    def covariates(self) -> tuple[Node, ...]:
        factors = (factor for factor in factors_of(self.terms) if factor not in self.associations)
        return (*factors, *self.strata, *filter(None, [self.offset]))

    @property
    def outcome(self) -> tuple[Node, ...]:
        """Its times, and last its status. That is a constant where the times tell it."""
        return (*filter(None, [self.entry]), *self.ends, self.status)

    @property
    def ends(self) -> tuple[Node, ...]:
        """The times that tell of the event, which a new subject does not have."""
        return (self.exit, *filter(None, [self.upper]))

    @property
    def open_ends(self) -> tuple[str, ...]:
        """The columns that are empty where an interval has no such end."""
        return names_in(*self.ends[self.censoring != "interval2" :])

    @property
    def left_side(self) -> str:
        parts = [str(node) for node in self.outcome if names_in(node) or self.censoring == "right"]
        return f"Surv({', '.join(parts + [f'type={Constant(self.censoring)}'] * (self.censoring != 'right'))})"


def parse_cause(name: str, formula: str, markers: tuple[Marker, ...]) -> Cause:
    left, right = parse_sides(formula, _EXAMPLE)
    terms, brackets = expand(right)
    if any(bracket.group == marker.subject for bracket in brackets for marker in markers):
        raise InputError(
            "The event formula takes a frailty for centres, but none for subjects. Share their effects with "
            "effects(marker). If this group is the centre, write the subject's bracket first in the marker's formula."
        )
    terms = split_centres(name, terms, brackets, None)[0]
    terms, offset = split_offset(name, terms)
    strata = [term[0] for term in terms if len(term) == 1 and is_call(term[0], "strata")]
    # The baseline is the intercept, with or without "- 1", as in R's coxph.
    terms = ((), *(term for term in terms if term and term not in [(stratum,) for stratum in strata]))
    arguments = {factor: _argument(factor, markers) for factor in factors_of(terms)}
    functions = {factor: Function.read(factor, x) for factor, x in arguments.items() if x and x != factor}
    found = {factor: x and _association(x, markers) for factor, x in arguments.items()}
    associations = {factor: association for factor, association in found.items() if association}
    if any(sum(factor in associations for factor in term) > 1 for term in terms):
        raise InputError(f"In {formula!r}, a term may hold one association; products of two are not supported.")
    by = tuple(Call("factor", (part,)) for stratum in strata for part in stratum.children)  # type: ignore[union-attr]
    outcome = _outcome(name, left)
    cause = replace(outcome, terms=terms, strata=by, associations=associations, offset=offset, functions=functions)
    reserved = {marker.name: f"value({marker.name})" for marker in markers}
    reserved |= {label: label for marker in markers for label in marker.curve_labels}
    for factor in cause.covariates:
        if any(is_call(part, *ASSOCIATIONS, "strata") for part in walk(factor)):
            raise InputError(
                f"{factor} is not supported. strata() stands alone, and neither it nor offset() takes an association."
            )
        check(factor)
        for column in set(names_in(factor)) & set(reserved):
            raise InputError(
                f"{column} belongs to a marker, so {factor} is no covariate. Write {reserved[column]}, or give "
                "a baseline measurement a column of its own."
            )
    return cause


def _binary_exit(status: Node) -> Node:
    """See jmstan/components/baselines/logistic.py."""
    return Call("-", (Constant(2.0), status))


def _outcome(name: str, left: Node) -> Cause:
    """Without its right side."""
    if isinstance(left, Name) or is_call(left, "I", "==", "%in%"):
        check(left)
        return Cause(name, None, _binary_exit(left), left)
    if not isinstance(left, Call) or left.function != "Surv":
        raise InputError(f"The event's left side must be Surv(exit, status) or Surv(entry, exit, status), not {left}.")
    order = ("time", "time2", "event", "type")
    check_names("argument of Surv", dict(left.keywords), order)
    # As in R, named arguments take their places first.
    given = dict(left.keywords)
    given |= dict(zip((key for key in order if key not in dict(left.keywords)), left.arguments, strict=False))
    parts = [given[key] for key in order[:3] if key in given]
    kind = str(constant(given["type"])) if "type" in given else "counting" if len(parts) == 3 else "right"
    check_names("type of Surv", [kind], _FORMS)
    if len(given) != len(left.children) or len(parts) != len(_FORMS[kind]):
        forms = [kind] if "type" in given else ["right", "counting"]
        shown = " or ".join(f"Surv({', '.join(_FORMS[each])}{', type = ...' * ('type' in given)})" for each in forms)
        raise InputError(f"The event's left side must be {shown}, not {left}.")
    for part in parts:
        check(part)
    if kind in ("right", "counting"):
        return Cause(name, parts[0] if kind == "counting" else None, parts[-2], parts[-1])
    status, upper = Constant(True) if kind == "interval2" else parts[-1], None if kind == "left" else parts[1]
    if not all(map(names_in, parts)):
        raise InputError(f"Each argument of {left} but its type must name a column.")
    return Cause(name, None, parts[0], status, censoring=kind, upper=upper)


def _argument(factor: Node, markers: tuple[Marker, ...]) -> Node | None:
    """The one association that a factor is, or is a function of."""
    found = list(dict.fromkeys(part for part in walk(factor) if _association(part, markers)))
    if not found or found[0] == factor:
        return factor if found else None
    uses = sum(part == found[0] for part in walk(factor))
    names = [sum(isinstance(part, Name) for part in walk(node)) for node in (factor, found[0])]
    if len(found) > 1 or names[0] > uses * names[1] or is_call(found[0], "effects"):
        raise InputError(
            f"{factor} is not supported. A function takes one association other than effects(), and otherwise only "
            "numbers. Write an interaction with a covariate as exp(value(bili)):trt."
        )
    return found[0]


def _association(factor: Node, markers: tuple[Marker, ...]) -> Association | None:
    for position, marker in enumerate(markers):
        if isinstance(factor, Name) and factor.text in marker.curve_labels:
            return CurveParameter(position, part=marker.curve_labels.index(factor.text))
    if not isinstance(factor, Call) or factor.function not in ASSOCIATIONS:
        return None
    kind = ASSOCIATIONS[factor.function]
    timed, options = kind.is_timed, dict(factor.keywords)
    check_names(f"argument of {factor.function}", options, ["lag"] * timed + ["window"] * kind.takes_window)
    if len(factor.arguments) > 1 and factor.function == "change":
        raise InputError(f"Name the time in {factor}: change({factor.arguments[0]}, window = 1), or lag = 1.")
    if not factor.arguments or len(factor.children) > 1 + timed + ("window" in options):
        raise InputError(f"{factor} takes one marker, as in value(bili) or value(bili, lag=1).")
    names, given = [marker.name for marker in markers], factor.arguments[0]
    if not isinstance(given, Name) or given.text not in names:
        raise unknown("marker", str(given), names)
    position = names.index(given.text)
    options |= dict(zip(["lag"], factor.arguments[1:], strict=False))
    lag, window = (constant(options[key]) if key in options else x for key, x in (("lag", 0.0), ("window", inf)))
    if not isinstance(window, float) or not window > 0:
        raise InputError(f"The window in {factor} must be a positive length of time.")
    if not isinstance(lag, float) or not 0 <= lag < inf:
        raise InputError(f"The lag in {factor} must be zero or more: a hazard cannot depend on the future.")
    if timed and markers[position].before_followup:
        raise InputError(
            f"{given} is measured before follow-up on its own clock, so {factor} has no meaning. "
            f"Use effects({given}) or a curve's parameters."
        )
    if kind.needs_sigma and not ((sigma := markers[position].log_sigma) and sigma.random):
        raise InputError(f'{factor} needs each subject to have its own sigma: Marker(..., sigma="1 + (1 | id)").')
    if not timed and not any(part.random for part in markers[position].parts):
        raise InputError(f"{factor} needs a marker with random effects.")
    return kind(position, float(lag), window=float(window))
