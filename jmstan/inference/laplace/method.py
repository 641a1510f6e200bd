"""The method "laplace"."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from jmstan.data.sources import Tables
from jmstan.inference.diagnostics import Diagnostics
from jmstan.inference.draws import Draws
from jmstan.inference.laplace.coverage import check_density, check_model
from jmstan.inference.laplace.drawing import draw
from jmstan.inference.laplace.gaussian import Gaussian, fit_gaussian, local_root
from jmstan.inference.laplace.ladder import Choice, choose, over_posterior
from jmstan.inference.laplace.marginal import Evaluation, Marginal
from jmstan.inference.laplace.mode import climb
from jmstan.inference.laplace.scales import Scales
from jmstan.inference.options import FitOptions
from jmstan.inference.posterior import Posterior
from jmstan.spec.model import Specification
from jmstan.support.arrays import Array, Parameters
from jmstan.support.running import progress_bar

USES_PRIORS = True
INTEGRATION_ERROR, SHAPE_ERROR = 0.15, 0.15  # the limits
FEWEST_CENTRES = 6  # the tail that fewer leave lies beyond where the shape error looks
NEAR = 0.5  # the mode, in SDs
BONUS_DOUBT = 0.5  # a Cox model's bonus is the first term of a series, whose rest has come to about this share of it
CLIMBS = 4
SUBJECTS_EACH = 200  # for each parameter, in a large cohort
NODES_BETWEEN_KNOTS = 2


def adapt(model: Specification) -> tuple[Specification, list[str]]:
    check_model(model)
    return model, []


def run(
    posterior: Posterior, options: FitOptions, seed: int, known: Parameters, tables: Tables | None
) -> tuple[int, Draws, Diagnostics]:
    rng = np.random.default_rng(seed)
    with progress_bar(options.progress, unit=" passes", desc="integrating") as bar, np.errstate(all="ignore"):
        choice, root, scales = _find_mode(*_start(posterior, known, rng, bar.update), rng)
        gaussian = fit_gaussian(choice.marginal, choice.top, root, choice.tilt, scales, rng)
        draws = draw(choice.marginal, gaussian, options.draws_for(len(posterior.cohort)), rng)
        diagnostics = _check(gaussian, choice, scales)
    if drifts := posterior.drifts:
        # A transient's sums are exact here, so only the knots need their check.
        exact = replace(drifts, anchors=(None,) * len(drifts.anchors))
        diagnostics = exact.checked(diagnostics, draws.flat, *draws.with_effects())
    return seed, draws, diagnostics


def _start(
    posterior: Posterior, known: Parameters, rng: np.random.Generator, count_pass: Callable[[], object]
) -> tuple[Marginal, Evaluation]:
    """Near the mode, with coordinates and nodes in time that suit it."""
    nodes = max(hazard.baseline.usual_nodes for hazard in posterior.frozen.hazards)
    nodes = min(nodes, NODES_BETWEEN_KNOTS) if posterior.drifts else nodes
    marginal = Marginal.of(posterior, nodes, rng, count_pass)
    start = posterior.pilot.parameters | {name: value for name, value in known.items() if name in posterior.reported}
    top = marginal.start(posterior.table.unconstrain(start)).checked()
    check_density(marginal, top)
    size, is_shrunk = len(top.point), any(row.shrunk_by for row in posterior.table.free)
    for tolerance in (np.sqrt(size), *[NEAR] * is_shrunk):
        top = climb(marginal, top, np.zeros(size), tolerance)[0]
        coordinates, point = marginal.coordinates.adapted(top.point, top.information)
        marginal = replace(marginal, coordinates=coordinates).with_nodes(nodes, coordinates.at(point).parameters)
        top = marginal.settle(point, top).checked()
    return marginal, top


def _find_mode(marginal: Marginal, top: Evaluation, rng: np.random.Generator) -> tuple[Choice, Array, Scales]:
    """With integrals that are fine enough there, and a root of the covariance."""
    # A large cohort's posterior is so narrow that its curvature, and each subject's nodes, hardly change over it.
    is_small, tilt = len(top.means) < SUBJECTS_EACH * len(top.point), np.zeros(len(top.point))
    for _ in range(CLIMBS):
        top, root = climb(marginal, top, tilt, NEAR)
        root, scales = local_root(marginal, top, root) if is_small else root, Scales.at(marginal, top.point)
        measure = partial(scales.largest_shift, root @ root.T)
        choice = choose(marginal, top, measure)
        marginal, top, tilt = choice.marginal, choice.top.checked(), choice.tilt
        if measure(top.slope + tilt) < 2 * NEAR:
            break
    return over_posterior(choice, root, measure, rng) if is_small else choice, root, scales


def _check(gaussian: Gaussian, choice: Choice, scales: Scales) -> Diagnostics:
    """Each error is the size of the last correction that was made for it."""
    covariance = gaussian.root @ gaussian.root.T
    shifts = [scales.shifts(covariance, doubt) for doubt in (*choice.doubts, BONUS_DOUBT * gaussian.bonus_slope)]
    integration, moved = scales.worst(np.linalg.norm(shifts, axis=0))
    shape, bent = scales.worst(scales.sd(covariance + gaussian.excess) / scales.sd(covariance) - 1)
    checks = [
        (gaussian.is_settled, "no Gaussian settles on the posterior"),
        (shape <= SHAPE_ERROR, f"{bent} is far from Gaussian (shape error {shape:.2f}, limit {SHAPE_ERROR})"),
        (
            integration <= INTEGRATION_ERROR,
            f"the integration error of {moved} is {integration:.2f} SD (limit {INTEGRATION_ERROR})",
        ),
    ]
    checks += [
        (
            len(centres.levels) >= FEWEST_CENTRES,
            f"with under {FEWEST_CENTRES} centres {centres.sd_name} has a long tail, so the intervals are too narrow",
        )
        for centres in choice.marginal.posterior.frozen.centres
    ]
    problems = [message for passed, message in checks if not passed]
    problems += ['use method="nuts", which needs no approximation'] * bool(problems)
    return Diagnostics(nodes=choice.nodes, problems=tuple(problems), integration_error=integration, shape_error=shape)
