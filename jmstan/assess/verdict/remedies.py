"""What to change for each finding. None proposes what the model already has, or cannot take."""

from jmstan.formula.syntax import Name, names_in
from jmstan.formula.terms import factors_of
from jmstan.inference.result import Result
from jmstan.model.hazard import Hazard
from jmstan.spec.drift import MOST_KNOTS


def serial_correlation(fit: Result, number: int) -> str:
    model, marker = fit.model, fit.model.marker_list[number]
    if marker.curve_labels:
        shared = [part.label for part in marker.parts if not part.random]
        more = f"Add (1 | {model.id}) to {' or '.join(shared)}, or try" if shared else "Try"
        return f"{more} a curve of another shape for {marker.name}."
    random = factors_of(term for bracket in marker.parts[0].random for term in bracket.terms)
    has_slope, slope = model.time in names_in(*random), f"add a slope for each subject, ({model.time} | {model.id})"
    if drift := marker.drift:
        options = {
            "remove transient = FALSE": drift.transient is False,
            "average the visits that lie close in time": model.is_spaced[number],
            "let the drift's range be estimated": drift.range is not None,
            slope: not has_slope,
            f"try drift(knots = {min(2 * len(fit.frozen.drifts[0]), MOST_KNOTS)})": len(fit.frozen.drifts[0])
            < MOST_KNOTS,
            "look for a covariate that changes over time": True,
        }
    else:
        can_drift = not any(each.curve_labels or each.before_followup or each.log_sigma for each in model.marker_list)
        options = {
            "add drift() to the formula": can_drift,
            slope: not has_slope,
            f"add a further term in {model.time} to the effects": has_slope and not can_drift,
        }
    return f"For {marker.name}, {', or '.join(option for option, applies in options.items() if applies)}."


def error_tails(fit: Result, number: int) -> str:
    marker, family = fit.model.marker_list[number], fit.model.families[number]
    name, option = marker.name, "family" if marker.family or len(fit.model.marker_list) > 1 else "errors"
    if family.name == "poisson":
        return f'Give {name} family="negative-binomial".'
    if not family.is_additive:
        return f'Look for wrong values of {name} in residuals(), or model a transformation of it with {option}="t".'
    if family.name != "t":
        price = " Of visits close in time, only the last is then used."
        price *= fit.model.transients[number]
        return f'Give {name} {option}="t", so that an outlying value has less weight.{price}'
    if family.fixed_df is not None:
        return f'Let the degrees of freedom of {name} be estimated: write "t" without a number.'
    logged = f", or model log({name})" * isinstance(marker.response, Name)
    return f"Look for wrong values of {name} in visit_outliers(){logged}."


def effect_tails(fit: Result) -> str:
    distribution = fit.model.effects_distribution
    if distribution.name != "t":
        return 'Use effects="t", so that an outlying subject has less weight.'
    if distribution.df is not None:
        return 'Let the degrees of freedom of the effects be estimated: write "t" without a number.'
    return "Look in subject_outliers() for wrong records, or for a group that needs a covariate."


def mean_over_time(fit: Result, number: int) -> str:
    marker, time = fit.model.marker_list[number], fit.model.time
    if marker.curve_labels:
        return f"Try a curve of another shape for {marker.name}."
    timed = {term for term in marker.parts[0].fixed if len(term) == 1 and time in names_in(*term)}
    design = fit.frozen.trajectories[number].parts[0].fixed
    columns = sum(tuple(atom.factor for atom in column) in timed for column in design.columns)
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
    can_be_cox = kind != "cox" and not fit.model.has_intervals
    if kind in ("weibull", "piecewise"):
        return f'Use a baseline that can bend more{of}: baseline="spline"' + ' or "cox"' * can_be_cox + "."
    other = f'Try baseline="cox"{of}, or look' if can_be_cox else "Look"
    return f"{other} with check_survival(by=...) for a group that needs a covariate or a stratum."
