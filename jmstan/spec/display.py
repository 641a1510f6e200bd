"""A model in words and symbols."""

from jmstan.components.priors import parse_priors
from jmstan.formula.evaluate import CENTRE
from jmstan.formula.syntax import Call, Node, is_call, names_in
from jmstan.spec.events import Cause
from jmstan.spec.markers import Curve
from jmstan.spec.model import Specification


def describe_model(model: Specification, with_priors: bool = True) -> str:
    lines = ["Joint model"]
    for marker, family in zip(model.marker_list, model.families, strict=True):
        notes = [_distribution(family.name, family.fixed_df), *[f"{family.link} link"] * (not family.is_additive)]
        notes += ["censored"] * marker.censored + ["before follow-up"] * marker.before_followup
        lines.append(f"  marker   {marker.formula}   [{', '.join(notes)}]")
        if marker.drift:
            error = "; visits close in time share a transient error" * model.transients[model.marker_list.index(marker)]
            lines.append(f"           the drift is a random walk, and part of m_{marker.name}(t){error}")
        if marker.log_sigma:
            lines.append(f"           log(sigma) ~ {str(marker.sigma).strip().removeprefix('~').strip()}")
        if isinstance(marker, Curve):
            lines += [f"           {name} ~ {formula}" for name, formula in marker.parameters.items()]
    effects = _distribution(model.effects_distribution.name, model.effects_distribution.df)
    lines.append(f"  effects  {effects}{', independent by marker' * model.independent_markers}")
    for cause, baseline in zip(model.causes, model.baselines, strict=True):
        frailties = [term for term in cause.terms[1:] if is_call(term[0], CENTRE)]
        others = (term for term in cause.terms[1:] if term not in frailties)
        products = [" * ".join(_factor(model, cause, factor) for factor in term) for term in others]
        terms = [f"coef{number} * {product}" for number, product in enumerate(products, start=1)]
        terms += [f"frailty({names_in(*term)[0]})" for term in frailties]
        terms += [str(cause.offset)] * bool(cause.offset)
        by = f", one for each {' and '.join(str(s.children[0]) for s in cause.strata)}" if cause.strata else ""  # type: ignore[union-attr]
        relative = f" * exp({' + '.join(terms)})" if terms else ""
        lines += [
            f"  {cause.name:<8} {cause.left_side}",
            f"           h(t) = h0(t){relative}",
            f"           {baseline.describe()}{by}",
        ]
    if model.causes[0].entry:
        whom = "the population at the first entry" if model.entry == "marginal" else "those who enter"
        lines.append(f"  entry    {model.entry}: the effects' distribution describes {whom}")
    preset, overrides = parse_priors(model.priors)
    lines.append(f"  priors   {'; '.join([preset, *(f'{name}: {prior}' for name, prior in overrides.items())])}")
    return "\n".join(lines if with_priors else lines[:-1])


def _distribution(name: str, df: float | None) -> str:
    return name if df is None else f"{name}, {df:g} df"


def _factor(model: Specification, cause: Cause, factor: Node) -> str:
    if (association := cause.associations.get(factor)) is None:
        return str(factor)
    at, since, *_ = (*(f"max(t - {delay:g}, 0)" if delay else "t" for delay in association.delays), "0")
    term = cause.functions[factor].argument if factor in cause.functions else factor
    meaning = association.meaning.format(name=model.marker_list[association.marker].name, at=at, since=since, term=term)
    return str(factor).replace(str(term), meaning) if isinstance(term, Call) else str(factor)
