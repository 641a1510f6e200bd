"""Why a fit failed its checks: the parameters at fault, and what to change."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jmstan.formula.design import Atom
from jmstan.inference.diagnostics import ESS, R_HAT, Diagnostics
from jmstan.inference.draws import Draws
from jmstan.inference.nuts.integration import for_checks
from jmstan.inference.posterior import Posterior
from jmstan.model.hazard import Hazard
from jmstan.model.signals import CurveSignal, LinearSignal, Signal
from jmstan.support.arrays import average_draws
from jmstan.support.errors import listing

# Effective draws for each draw, above which a parameter lacks nothing but draws.
SLOW_MIXING = 0.1
# An SD is in doubt if its 2.5% point is under this share of its 97.5% point.
DOUBTFUL = 0.4
# How many times the marker's observed range a curve must leave it by, to be called wild.
WILD = 20


def advise(posterior: Posterior, draws: Draws, mixing: pd.DataFrame, found: Diagnostics) -> list[str]:
    """Findings in the draws of a failed fit, each with its remedy."""
    ess = mixing.ess_bulk.fillna(0).sort_values()
    passes = (mixing.ess_bulk >= ESS) & (mixing.ess_tail >= ESS) & (mixing.r_hat <= R_HAT)
    slow = [name for name in ess.index if not passes[name] and ess[name] < SLOW_MIXING * draws.size]
    if not slow and not found.divergences:
        return [] if passes.all() else ["the chains mix well, so raise draws="]
    advice = [f"the parameters that mix worst are {listing(slow)}"] if slow else []
    causes = [*_wild_curves(posterior, draws), *_doubtful_effects(posterior, draws)]
    if not causes:
        names = slow or _extreme_at_divergences(posterior, draws)
        causes = [f"the data say too little about {listing(names, 3)}: remove a term, or narrow its prior by priors="]
    return advice + causes


def unfounded_associations(posterior: Posterior, draws: Draws) -> list[str]:
    """The associations that rest only on effects whose SD is in doubt. With that SD they form a funnel."""
    distribution = posterior.frozen.effects
    is_doubtful = np.isin(distribution.sd_names, list(_doubtful_sds(posterior, draws)))
    if not is_doubtful.any():
        return []
    typical, none = average_draws(draws.flat), np.zeros((len(posterior.cohort), posterior.frozen.width))
    names = []
    for name, _, _, signal in _associations(posterior):
        if isinstance(signal, LinearSignal) and signal.path:
            continue  # it rests on the drift too
        is_used = signal.linearise(typical, none)[2].any(axis=0)
        if is_used.any() and is_doubtful[signal.effects][is_used].all():
            names.append(name)
    return names


def _doubtful_sds(posterior: Posterior, draws: Draws) -> dict[str, tuple[float, float]]:
    """With their 95% intervals."""
    ranges = {name: np.quantile(draws.parameters[name], [0.025, 0.975]) for name in posterior.frozen.effects.sd_names}
    return {name: (low, high) for name, (low, high) in ranges.items() if low < DOUBTFUL * high}


def _doubtful_effects(posterior: Posterior, draws: Draws) -> Iterator[str]:
    if not (doubtful := _doubtful_sds(posterior, draws)):
        return
    sds = listing(f"{name} ({low:.2g} to {high:.2g})" for name, (low, high) in doubtful.items())
    resting = unfounded_associations(posterior, draws)
    rests = f", and {listing(resting)} rests on that variation: remove the association or" if resting else ": remove"
    yield (
        f"the visits hardly show how much subjects differ in {sds}{rests} the effect, or give the SD a prior that "
        "keeps it from zero, such as a lognormal"
    )


def _wild_curves(posterior: Posterior, draws: Draws) -> Iterator[str]:
    parameters, effects = for_checks(*draws.with_effects())
    for name, hazard, atom, signal in _associations(posterior):
        if not isinstance(signal, CurveSignal):
            continue
        number, cohort = hazard.cause.associations[atom.factor].marker, posterior.cohort
        trajectory, exit_time = posterior.frozen.trajectories[number], cohort.follow_up.exit
        seen = trajectory.family.linked(cohort.markers[number].measurements)
        with np.errstate(all="ignore"):
            curve = trajectory.value(cohort.marker_covariates, signal.subject, exit_time, exit_time)
            reach = np.median(abs(curve.evaluate(parameters, effects) - seen.mean()).max(axis=0))
        if reach > WILD * np.ptp(seen):
            yield (
                f"{name} rests on curves that run far past all measured values before follow-up ends: model the log "
                f"of {trajectory.marker.name}, or put the curve's parameters in the event formula"
            )


def _associations(posterior: Posterior) -> Iterator[tuple[str, Hazard, Atom, Signal]]:
    """Each association's coefficient, and its signal at every subject's exit."""
    cohort = posterior.cohort
    for hazard in posterior.frozen.hazards:
        points = hazard.points(cohort, np.arange(len(cohort)), cohort.follow_up.exit)
        for name, column in zip(hazard.coefficients, hazard.design.columns[1:], strict=True):
            for atom in (atom for atom in column if atom.factor in hazard.cause.associations):
                yield name, hazard, atom, hazard.signal(atom, cohort, points, 4)


def _extreme_at_divergences(posterior: Posterior, draws: Draws) -> list[str]:
    """The parameters, from the one whose ranks at the divergent draws are furthest from the middle."""
    ranks = pd.DataFrame({name: draws.parameters[name].ravel() for name in posterior.reported}).rank(pct=True)
    return list((ranks[draws.statistics["diverging"].ravel() > 0].mean() - 0.5).abs().nlargest(3).index)
