"""Findings on the markers: serial correlation, tails, the mean over time and the coverage of forecasts."""

from collections.abc import Iterator

import numpy as np

from jmstan.assess.checks.errors import Errors, Sample
from jmstan.assess.validation.coverage import NOMINAL, Coverage, later_values
from jmstan.assess.verdict import remedies
from jmstan.assess.verdict.finding import Departure, Finding, rounded, strongest
from jmstan.inference.result import Result
from jmstan.model.entry import draw_entrants
from jmstan.support.arrays import Array, first_rows, last_rows, spread

# What is negligible, however sure: a correlation; a bias, in SDs of the error; the excess of `_tails` that a t with
# 15 degrees of freedom has over a Gaussian; a share of a count's variance; a share of values.
CORRELATION, BIAS, TAILS, DISPERSION, COVERAGE = 0.05, 0.1, 0.02, 0.1, 0.03
PERIODS = 8
FORECAST_SUBJECTS = 400


def serial_correlation(fit: Result, number: int, errors: Errors) -> Iterator[Finding]:
    successive = np.flatnonzero(~last_rows(errors.subject))
    if not len(successive):
        return
    # Under Gaussian errors an outlier drags its neighbours' residuals along, and only its full size offsets that.
    whole = fit.model.families[number].is_gaussian
    observed, replicated = (errors.observed, errors.replicated) if whole else errors.tamed
    observed, squares = observed.copy(), (observed**2).mean(axis=1)
    for rows in errors.periods(PERIODS):  # a wrong mean is another finding
        observed[rows] -= (observed[rows] - replicated[rows]).mean()
    pairs, departures = [(successive, successive + 1), *errors.pairs_by_lag()], []
    for first, second in pairs:
        products, expected = ((x[first] * x[second]).mean(axis=1) for x in (observed, replicated))
        variance = (squares[first] + squares[second]) / 2
        # Short-lived errors have a unit variance. A noisy period raises their products, but not their correlation.
        excess = products - (expected * variance if fit.model.transients[number] else expected)
        departures.append(Departure.of(errors.subject[first], excess / variance.mean(), CORRELATION))
    place, p_value = strongest(departures)
    name, lag = fit.model.marker_list[number].name, np.median(np.diff(errors.time[np.array(pairs[place])], axis=0))
    apart = f"about {rounded(lag, 2)} apart in {fit.model.time}" if place else "at successive visits"
    yield Finding(
        p_value,
        f"The residuals of {name} are no more alike from visit to visit than the model expects.",
        f"The residuals of {name} {apart} are correlated by {departures[place].size:.2f} more than the model expects: "
        "subjects stray from their fitted course for a while, and the model takes that for noise.",
        remedies.serial_correlation(fit, number),
    )


def error_tails(fit: Result, number: int, errors: Errors) -> Iterator[Finding]:
    trajectory = fit.frozen.trajectories[number]
    name, sizes = trajectory.marker.name, (abs(errors.observed), abs(errors.replicated))
    if not trajectory.family.is_discrete:
        excess, negligible, fault = _tails(*sizes), TAILS, f"The errors of {name} have heavy tails"
    elif not trajectory.family.is_bounded or trajectory.family.takes_trials:  # categories have no tails
        squares = [(x**2).mean(axis=1) for x in errors.tamed]
        excess, negligible = (squares[0] - squares[1]) / squares[1].mean(), DISPERSION
        fault = f"The counts of {name} vary too much"
    else:
        return
    yield Finding(
        strongest([Departure.of(errors.subject, excess, negligible)])[1],
        f"The errors of {name} have no more outliers than the model expects.",
        f"{fault}: {_beyond(*sizes)}.",
        remedies.error_tails(fit, number),
    )


def effect_tails(fit: Result, sample: Sample, rng: np.random.Generator) -> Iterator[Finding]:
    distribution, parameters = fit.frozen.effects, sample.parameters
    both = sample.effects, draw_entrants(fit.frozen, sample.cohort, parameters, rng)
    sizes = [np.sqrt(distribution.distance(parameters, effects)[0][:, 0]) for effects in both]
    yield Finding(
        strongest([Departure.of(np.arange(len(sample.cohort)), _tails(*sizes), TAILS)])[1],
        "There are no more outlying subjects than the model expects.",
        f"The subjects' effects have heavy tails: {_beyond(*sizes)}.",
        remedies.effect_tails(fit),
    )


def _tails(observed: Array, replicated: Array) -> Array:
    """By row, from the sizes of errors: Geary's measure, which heavy tails raise and a change of scale does not."""
    typical, most = replicated.mean(), np.quantile(replicated, 0.999) * 1.25
    observed, replicated = (np.minimum(x, most) / typical for x in (observed, replicated))
    slope = np.cov(replicated.ravel(), replicated.ravel() ** 2)[1]
    measures = [(x**2 * slope[0] / slope[1] - x).mean(axis=1) for x in (observed, replicated)]
    return measures[0] - measures[1].mean()


def _beyond(observed: Array, replicated: Array) -> str:
    middle, far = np.quantile(replicated, [0.5, 0.998])
    return (
        f"{np.mean(observed > far):.1%} lie outside the model's 99.8% range, and {np.mean(observed < middle):.0%} "
        "inside its 50% range"
    )


def mean_over_time(fit: Result, number: int, errors: Errors) -> Iterator[Finding]:
    periods, marker = errors.periods(PERIODS), fit.model.marker_list[number]
    if len(periods) < 2:
        return
    excess = (errors.tamed[0] - errors.tamed[1]).mean(axis=1)
    departures = []
    for rows in periods:
        # Skewed residuals understate their own variance where their rare large values happen not to occur.
        least = 0 if fit.model.families[number].is_additive else np.linalg.norm(errors.tamed[1][rows], axis=0).mean()
        departures.append(Departure.of(errors.subject[rows], excess[rows], BIAS, either_side=True, least_sd=least))
    place, p_value = strongest(departures)
    rows, size = periods[place], departures[place].size
    gap = rounded(abs(size) * errors.scale[rows].mean(), 2)
    first, last = (rounded(time) for time in np.quantile(errors.time[rows], [0, 1]))
    yield Finding(
        p_value,
        f"The mean of {marker.name} follows the fitted course.",
        f"Where {fit.model.time} is {first if first == last else f'{first} to {last}'}, {marker.response} lies on "
        f"average {gap} {'above' if size > 0 else 'below'} its fitted course.",
        remedies.mean_over_time(fit, number),
    )


def mean_drift(fit: Result, number: int, errors: Errors, sample: Sample) -> Iterator[Finding]:
    """Drifts can make up for a wrong mean. Over everyone who entered, survivor or not, they should average zero,
    but for what selection by late entry explains."""
    trajectory, everyone = fit.frozen.trajectories[number], np.arange(len(sample.cohort))
    if not trajectory.drift:
        return
    times = [np.median(errors.time[rows]) for rows in errors.periods(PERIODS)]
    values = [trajectory.drift.value(everyone, np.full(len(everyone), time)) for time in times]
    paths = [value.evaluate(sample.effects) for value in values]
    if len(fit.frozen.late_entrants(sample.cohort)):
        expected = draw_entrants(fit.frozen, sample.cohort, sample.parameters, np.random.default_rng(fit.options.seed))
        paths = [path - value.evaluate(expected).mean() for path, value in zip(paths, values, strict=True)]
    noise = errors.scale.mean() if trajectory.family.is_additive else 1.0
    place, p_value = strongest(
        [Departure.of(everyone, x.mean(axis=(1, 2)), BIAS * np.hypot(x.std(), noise), either_side=True) for x in paths]
    )
    name, size = trajectory.marker.name, paths[place].mean()
    yield Finding(
        p_value,
        f"The drifts of {name} average zero.",
        f"Where {fit.model.time} is {rounded(times[place])}, the drifts of {name} average {size:+.2g} and not "
        "zero: they stand in for a course that all subjects share.",
        remedies.mean_over_time(fit, number),
    )


def forecast_coverage(fit: Result, number: int, sample: Sample, seed: int) -> Iterator[Finding]:
    """Each subject's values of the first third of a long series forecast those of the other two thirds."""
    cohort = sample.cohort.take(spread(len(sample.cohort), FORECAST_SUBJECTS))
    visits = cohort.markers[number]
    subject, known = visits.measurements.subject, np.full(len(cohort), np.inf)
    first, last = visits.time[first_rows(subject)], visits.time[last_rows(subject)]
    if not (last > first).any():
        return
    third = np.quantile((last - first)[last > first], 0.75) / 3
    known[subject[first_rows(subject)]] = first + third
    values = later_values(fit, cohort, number, known, 2 * third, seed)
    if not len(values):
        return
    found = Coverage.of(values.id, values.held)
    gap = found.coverage - NOMINAL
    text = (
        f"The 95% forecasts of {visits.name}, up to {rounded(2 * third, 2)} ahead in {fit.model.time}, hold "
        f"{found.coverage:.0%} of {found.values:,} later values"
    )
    yield Finding(
        found.p_value if abs(gap) > COVERAGE else 1.0,
        f"{text}.",
        f"{text}: they are too {'wide' if gap > 0 else 'narrow, or off centre'}.",
        remedies.forecast_coverage(fit, number, too_wide=gap > 0),
    )
