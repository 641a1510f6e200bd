"""What to change for each finding. None proposes what the model already has, or cannot take."""

from __future__ import annotations

from jmstan.formula.syntax import Name, names_in
from jmstan.formula.terms import factors_of
from jmstan.inference.result import Result
from jmstan.model.hazard import Hazard
from jmstan.spec.markers import Curve


def serial_correlation(fit: Result, number: int) -> str:
    marker, time = fit.model.marker_list[number], fit.model.time
    if isinstance(marker, Curve):
        shared = [part.label for part in marker.parts if not part.random]
        more = f"Add (1 | {fit.model.id}) to {' or '.join(shared)}, or try" if shared else "Try"
        return f"{more} a curve of another shape for {marker.name}."
    random = factors_of(term for bracket in marker.parts[0].random for term in bracket.terms)
    slope = f"a slope for each subject, ({time} | {fit.model.id})" * (time not in names_in(*random))
    if not _can_drift(fit, number):
        return f"Give {marker.name} {slope or f'a further term in {time} among its effects'}."
    return f"Add drift() to the formula of {marker.name}{f', or {slope}' * bool(slope)}."


def _can_drift(fit: Result, number: int) -> bool:
    markers = fit.model.marker_list
    return not markers[number].before_followup and not any(isinstance(marker, Curve) for marker in markers)


def error_tails(fit: Result, number: int) -> str:
    trajectory = fit.frozen.trajectories[number]
    name, family = trajectory.marker.name, trajectory.family
    option = "family" if trajectory.marker.family or len(fit.model.marker_list) > 1 else "errors"
    if family.name == "poisson":
        return f'Give {name} family="negative-binomial".'
    if not family.is_additive:
        return f"Look for wrong values of {name} in residuals(), or model a transformation of it with Gaussian errors."
    if family.name != "t":
        return f'Give {name} {option}="t", so that an outlying value has less weight.'
    if family.fixed_df is not None:
        return f'Let the degrees of freedom be estimated: {option}="t".'
    logged = f", or model log({name})" * isinstance(trajectory.marker.response, Name)
    return f"Look for wrong values of {name} in visit_outliers(){logged}."


def effect_tails(fit: Result) -> str:
    distribution = fit.model.effects_distribution
    if distribution.name != "t":
        return 'Use effects="t", so that an outlying subject has less weight.'
    if distribution.df is not None:
        return 'Let the degrees of freedom be estimated: effects="t".'
    return "Look in subject_outliers() for wrong records, or for a group that needs a covariate."


def mean_over_time(fit: Result, number: int) -> str:
    marker, time = fit.model.marker_list[number], fit.model.time
    if isinstance(marker, Curve):
        return f"Try a curve of another shape for {marker.name}."
    timed = {term for term in marker.parts[0].fixed if len(term) == 1 and time in names_in(*term)}
    columns = sum(time in name for name in fit.frozen.trajectories[number].parts[0].fixed.names if ":" not in name)
    if not timed:
        return f"Add a term in time to the mean of {marker.name}: {time}, or ns({time}, 3)."
    return (
        f"Let the mean of {marker.name} bend more: write ns({time}, {columns + 2}) for its terms in {time}, outside "
        "the brackets of the effects."
    )


def forecast_coverage(fit: Result, number: int, too_wide: bool) -> str:
    # Outliers inflate a Gaussian's SD, and so its bands.
    return error_tails(fit, number) if too_wide else serial_correlation(fit, number)


def survival(fit: Result, hazard: Hazard) -> str:
    kind, of = hazard.baseline.kind, f" for {hazard.cause.name}" * fit.model.names_causes
    if fit.options.method in ("plug-in", "two-stage-published"):
        return 'Use method="two-stage": this method biases the associations.'
    if kind in ("weibull", "piecewise"):
        return f'Use a baseline that can bend more{of}: baseline="spline" or "cox".'
    other = 'try baseline="cox"; ' * (kind != "cox")
    return (
        f"The baseline{of} is already flexible. Mend any fault in the markers first; {other}look for a group that "
        "needs a covariate or a stratum with check_survival(by=...)."
    )
