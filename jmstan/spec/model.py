"""The model that users write, checked before any data is seen."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, fields
from functools import cached_property
from typing import Any

from jmstan.components.baselines import Baseline, as_baseline
from jmstan.components.baselines.logistic import Logistic
from jmstan.components.distributions import EFFECT_DISTRIBUTIONS, ERROR_DISTRIBUTIONS, Distribution, parse_distribution
from jmstan.components.families import FAMILIES, Family
from jmstan.components.priors import parse_priors
from jmstan.formula.evaluate import CENTRE
from jmstan.formula.syntax import Node, is_call, names_in
from jmstan.formula.uses import Use, column_uses
from jmstan.spec.events import Cause, parse_cause
from jmstan.spec.markers import Curve, Marker
from jmstan.spec.registry import Dates, Lab, parse_dates, parse_lab
from jmstan.support.errors import InputError, check_names, listing


@dataclass(frozen=True, eq=False)
class Specification:
    """The model as a pure value. `JointModel` documents its fields."""

    markers: str | Marker | Sequence[str | Marker | Mapping[str, Any]]
    event: str | Mapping[str, str]
    time: str
    _: KW_ONLY
    baseline: str | Baseline | Mapping[str, Any] = "weibull"
    effects: str = "normal"
    errors: str = "normal"
    priors: str | Mapping[str, str] = "default"
    independent_markers: bool = False
    entry: str = "marginal"
    dates: Mapping[str, Any] | None = None
    lab: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.time, str) or not isinstance(self.independent_markers, bool):
            raise InputError("time must be a column's name, and independent_markers True or False.")
        for name in ("markers", "event", "baseline", "priors", "dates", "lab"):
            object.__setattr__(self, name, copy.deepcopy(getattr(self, name)))
        parse_priors(self.priors)
        check_names("entry", [self.entry], ("marginal", "conditional"))
        _ = self.id, self.effects_distribution, self.baselines, self.calendar, self.lab_columns
        self._check_markers()
        self._check_causes()
        self._check_drifts()

    @cached_property
    def marker_list(self) -> tuple[Marker, ...]:
        given = self.markers if isinstance(self.markers, list | tuple) else [self.markers]
        return tuple(map(_as_marker, given))

    @cached_property
    def causes(self) -> tuple[Cause, ...]:
        given = self.event if isinstance(self.event, Mapping) else {"event": self.event}
        return tuple(parse_cause(str(name), formula, self.marker_list) for name, formula in given.items())

    @cached_property
    def baselines(self) -> tuple[Baseline, ...]:
        if self.is_binary:
            return (Logistic(),)
        if not isinstance(self.baseline, Mapping) or "kind" in self.baseline:
            return (as_baseline(self.baseline),) * len(self.causes)
        names = [cause.name for cause in self.causes]
        check_names("cause", self.baseline, [*names, "kind"])
        return tuple(as_baseline(self.baseline.get(name, "weibull")) for name in names)

    @cached_property
    def calendar(self) -> Dates | None:
        return parse_dates(self.dates)

    @cached_property
    def lab_columns(self) -> Lab | None:
        return parse_lab(self.lab, [marker.name for marker in self.marker_list])

    @property
    def names_causes(self) -> bool:
        return not isinstance(self.event, str)

    @property
    def is_binary(self) -> bool:
        return any(cause.is_binary for cause in self.causes)

    @property
    def has_marginal_entry(self) -> bool:
        """Without an association, survival to entry says nothing of the effects, and both likelihoods are one."""
        return self.entry == "marginal" and any(cause.entry and cause.associations for cause in self.causes)

    @cached_property
    def families(self) -> tuple[Family, ...]:
        errors = parse_distribution("errors", self.errors, ERROR_DISTRIBUTIONS)
        chosen = [(m, parse_distribution("family", m.family) if m.family else errors) for m in self.marker_list]
        return tuple(FAMILIES[x.name](m.name, x.df, tuple(m.levels or ()), m.sigma is not None) for m, x in chosen)

    @property
    def needs_joint_fit(self) -> str | None:
        """A part of the model that the two-stage methods lack, in words."""
        parts = {
            "offset in the event formula": any(cause.offset for cause in self.causes),
            "interval or left censoring": self.has_intervals,
            "formula for sigma": self.has_variability,
        }
        return next((words for words, is_used in parts.items() if is_used), None)

    @property
    def has_intervals(self) -> bool:
        """Whether an event may only be known to lie between two times."""
        return any(cause.censoring != "right" for cause in self.causes)

    @property
    def has_variability(self) -> bool:
        return any(marker.log_sigma for marker in self.marker_list)

    @property
    def clock(self) -> str:
        """The name of the time of follow-up."""
        return "time" if self.causes[0].upper else str(self.causes[0].exit)

    @property
    def has_drift(self) -> bool:
        return any(marker.drift for marker in self.marker_list)

    @property
    def drift_knots(self) -> int | None:
        """As the formulas give it. All drifts share their knots."""
        given = {marker.drift.knots for marker in self.marker_list if marker.drift and marker.drift.knots}
        if len(given) > 1:
            raise InputError(f"All drifts share their knots, so give one number; found {listing(sorted(given))}.")
        return next(iter(given), None)

    @cached_property
    def transients(self) -> tuple[bool, ...]:
        """By marker: whether visits close in time share an error. Only Gaussian errors integrate out."""
        return tuple(
            bool(m.drift and m.drift.transient is not False and family.is_gaussian and not m.censored)
            for m, family in zip(self.marker_list, self.families, strict=True)
        )

    @cached_property
    def is_spaced(self) -> tuple[bool, ...]:
        """By marker: whether its errors may be shared by close visits, with no transient to model that."""
        markers = zip(self.marker_list, self.transients, strict=True)
        return tuple(bool(m.drift and m.drift.transient is None and not has_transient) for m, has_transient in markers)

    @cached_property
    def effects_distribution(self) -> Distribution:
        return parse_distribution("effects", self.effects, EFFECT_DISTRIBUTIONS)

    @cached_property
    def id(self) -> str:
        """The column that names the subject."""
        brackets = [bracket for marker in self.marker_list for part in marker.formulas for bracket in part.random]
        groups = names_in(*(bracket.group for bracket in brackets))
        if len(groups) != 1:
            found = f"found {listing(groups)}" if groups else "found none"
            raise InputError(
                f"Random effects need one subject column, as in (year | id), in each marker that has any; {found}."
            )
        return groups[0]

    @property
    def marker_covariates(self) -> tuple[Node, ...]:
        return tuple(factor for marker in self.marker_list for factor in marker.factors)

    @property
    def event_covariates(self) -> tuple[Node, ...]:
        return tuple(factor for cause in self.causes for factor in cause.covariates)

    @property
    def centre_columns(self) -> tuple[str, ...]:
        return names_in(*(f for f in (*self.marker_covariates, *self.event_covariates) if is_call(f, CENTRE)))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Every column that the model reads."""
        outcomes = [node for cause in self.causes for node in cause.outcome]
        markers = [name for marker in self.marker_list for name in (marker.name, *marker.option_columns)]
        return (self.id, self.time, *markers, *names_in(*outcomes, *self.marker_covariates, *self.event_covariates))

    @cached_property
    def uses(self) -> Mapping[str, Use]:
        outcomes = [node for cause in self.causes for node in cause.outcome]
        responses = [node for marker in self.marker_list for node in (marker.response, marker.offset) if node]
        return dict(column_uses([*outcomes, *responses, *self.marker_covariates, *self.event_covariates]))

    @cached_property
    def outcome_leaks(self) -> list[str]:
        """The outcome's columns among the covariates. Entry is known from the start, and time is the running time."""
        ends = names_in(*(node for cause in self.causes for node in (*cause.ends, cause.status)))
        known = (self.time, *names_in(*(cause.entry for cause in self.causes if cause.entry)))
        covariates = names_in(*self.marker_covariates, *self.event_covariates)
        covariates += tuple(name for marker in self.marker_list for name in marker.offset_columns)
        return [name for name in covariates if name in ends and name not in known]

    def to_dict(self) -> dict[str, Any]:
        """The constructor's arguments as plain data, defaults left out."""
        return _plain(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Specification) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(self.columns)

    def _check_markers(self) -> None:
        labels = [marker.name for marker in self.marker_list] + [cause.name for cause in self.causes]
        labels += [name for m in self.marker_list if isinstance(m, Curve) for name in m.parameters]
        labels += ["baseline", "effects"]
        if repeated := [label for label in labels if labels.count(label) > 1]:
            raise InputError(f"The name {listing(repeated)} would label two groups of parameters. Rename one.")
        for marker, family in zip(self.marker_list, self.families, strict=True):
            if marker.censored and not family.takes_limits:
                raise InputError(f'{marker.name}: detection limits need the family "normal" or "t".')
            if marker.offset and (not family.takes_exposure or isinstance(marker, Curve)):
                raise InputError(
                    f'{marker.name}: an offset is for the exposure of counts, in a Marker with the family "poisson" or '
                    '"negative-binomial". For other values, subtract it or divide by the exposure in the table.'
                )
            if marker.log_sigma and (not family.is_additive or family.shares_weight or isinstance(marker, Curve)):
                raise InputError(f'{marker.name}: sigma= needs a Marker, not a Curve, with the family "normal" or "t".')
            if marker.log_sigma and marker.log_sigma.random and not marker.parts[0].random:
                raise InputError(
                    f"{marker.name} has no effects, so a subject's own level would pass for its own sigma. Add "
                    f"(1 | {self.id}) to its formula."
                )
            if marker.log_sigma and self.has_drift:
                raise InputError(f"A model takes drift() or a formula for the sigma of {marker.name}. Remove one.")
            if self.time in marker.offset_columns:
                raise InputError(
                    f"The offset of {marker.name} cannot depend on {self.time}. Give each visit's exposure in a column."
                )
            if isinstance(marker, Curve):
                allowed = [*marker.parameters, self.time]
                check_names(f"name in the curve of {marker.name}", marker.expression.names, allowed)
                if self.time in (*names_in(*marker.factors), *marker.parameters):
                    raise InputError(f"The parameters of the curve {marker.name} cannot depend on {self.time}.")
        if self.errors != "normal" and all(marker.family for marker in self.marker_list):
            raise InputError(f"errors={self.errors!r} applies to no marker, as each has a family of its own.")

    def _check_drifts(self) -> None:
        _ = self.drift_knots
        for marker, has_transient in zip(self.marker_list, self.transients, strict=True):
            if self.has_drift and (marker.curve_labels or marker.before_followup):
                kind = "a Curve" if marker.curve_labels else "measured before follow-up"
                raise InputError(
                    f"{marker.name} is {kind}, and drift() needs all markers to be linear and measured during "
                    "follow-up. Remove one or the other."
                )
            if marker.drift and marker.drift.transient and not has_transient:
                raise InputError(
                    f'{marker.name}: a transient error needs the family "normal", without detection limits. Remove '
                    "transient = TRUE."
                )

    def _check_causes(self) -> None:
        if self.has_intervals and len(self.causes) > 1:
            raise InputError(
                "Interval and left censoring take one cause: with several, a subject may have had one event unseen "
                "before another. Model the first of any of them."
            )
        if self.has_intervals and self.baselines[0].has_jumps:
            raise InputError(
                'A Cox baseline jumps at the event times, which intervals hide. Use baseline="spline" or "piecewise".'
            )
        if len({(cause.entry, cause.exit) for cause in self.causes}) != 1:
            raise InputError("Give at least one event formula, and the same times in each cause's Surv().")
        if self.is_binary and not all(marker.before_followup for marker in self.marker_list):
            raise InputError(
                "The event's left side must be Surv(exit, status). A binary outcome needs markers that are "
                "measured before it: before_followup=True."
            )
        if self.is_binary and (len(self.causes) > 1 or self.causes[0].strata or self.baseline != "weibull"):
            raise InputError("A binary outcome has one formula, without strata or a baseline.")
        if self.is_binary and self.needs_joint_fit:
            raise InputError(f"A binary outcome takes no {self.needs_joint_fit}. Remove it, or write Surv().")
        for cause in self.causes:
            if self.time in names_in(*cause.strata) or any(
                term and set(names_in(*term)) == {self.time} for term in cause.terms
            ):
                raise InputError(
                    f"In the event formula {self.time} is the running time, whose effect is the baseline's. "
                    f"It can only enter an interaction, such as trt:{self.time}."
                )


def _as_marker(given: object) -> Marker:
    if isinstance(given, Mapping) and "formula" in given:
        return (Curve if "parameters" in given else Marker)(**given)
    if not isinstance(given, Marker | str):
        raise InputError(f"A marker is a formula, a Marker or a Curve, not {given!r}.")
    return given if isinstance(given, Marker) else Marker(given)


def _plain(value: Any) -> Any:
    if isinstance(value, Specification | Marker | Baseline):
        chosen = {f.name: _plain(getattr(value, f.name)) for f in fields(value)}
        chosen = {f.name: chosen[f.name] for f in fields(value) if f.default is MISSING or chosen[f.name] != f.default}
        return {"kind": value.kind, **chosen} if isinstance(value, Baseline) else chosen
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
