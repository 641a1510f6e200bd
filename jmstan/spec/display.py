"""A model in words and symbols."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jmstan.formula.syntax import Node
from jmstan.spec.events import Association, Cause
from jmstan.spec.laws import Law
from jmstan.spec.markers import Curve
from jmstan.spec.priors import parse_priors

if TYPE_CHECKING:
    from jmstan.model import JointModel

_MEANINGS = {
    "value": "m_{name}({at})",
    "slope": "m_{name}'({at})",
    "area": "integral(m_{name}, 0, {at})",
    "average": "integral(m_{name}, 0, {at}) / {at}",
    "effects": "b_{name}",
}


def describe_model(model: JointModel, with_priors: bool = True) -> str:
    lines = ["Joint model"]
    for marker, law in zip(model.marker_list, model.families, strict=True):
        notes = [_law(law), *["censored"] * marker.censored, *["before follow-up"] * marker.before_followup]
        lines.append(f"  marker   {marker.formula}   [{', '.join(notes)}]")
        if isinstance(marker, Curve):
            lines += [f"           {name} ~ {formula}" for name, formula in marker.parameters.items()]
    lines.append(f"  effects  {_law(model.effects_law)}{', independent by marker' * model.independent_markers}")
    for cause, baseline in zip(model.causes, model.baselines, strict=True):
        products = [" * ".join(_factor(model, cause, factor) for factor in term) for term in cause.terms[1:]]
        terms = [f"coef{number} * {product}" for number, product in enumerate(products, start=1)]
        by = f", one for each {' and '.join(str(s.children[0]) for s in cause.strata)}" if cause.strata else ""  # type: ignore[union-attr]
        relative = f" * exp({' + '.join(terms)})" if terms else ""
        lines += [
            f"  {cause.name:<8} Surv({', '.join(map(str, cause.outcome))})",
            f"           h(t) = h0(t){relative}",
            f"           {baseline.describe()}{by}",
        ]
    preset, overrides = parse_priors(model.priors)
    lines.append(f"  priors   {'; '.join([preset, *(f'{name}: {prior}' for name, prior in overrides.items())])}")
    return "\n".join(lines if with_priors else lines[:-1])


def _law(law: Law) -> str:
    return law.name if law.df is None else f"{law.name}, {law.df:g} df"


def _factor(model: JointModel, cause: Cause, factor: Node) -> str:
    association: Association | None = cause.associations.get(factor)
    if association is None or association.kind == "parameter":
        return str(factor)
    at = f"max(t - {association.lag:g}, 0)" if association.lag else "t"
    return _MEANINGS[association.kind].format(name=model.marker_list[association.marker].name, at=at)
