"""The method "laplace"."""

from dataclasses import replace

import numpy as np

from jmstan.data.sources import Tables
from jmstan.inference.diagnostics import Diagnostics
from jmstan.inference.draws import Draws
from jmstan.inference.laplace.coverage import check_density, check_model
from jmstan.inference.laplace.drawing import draw
from jmstan.inference.laplace.gaussian import Gaussian, fit_gaussian, local_root
from jmstan.inference.laplace.ladder import Choice, choose
from jmstan.inference.laplace.marginal import Marginal
from jmstan.inference.laplace.mode import climb
from jmstan.inference.laplace.rules import LEVELS
from jmstan.inference.laplace.scales import Scales
from jmstan.inference.options import FitOptions
from jmstan.inference.posterior import Posterior
from jmstan.spec.model import Specification
from jmstan.support.arrays import Array, Parameters
from jmstan.support.errors import EngineError
from jmstan.support.running import progress_bar

USES_PRIORS = True
INTEGRATION_ERROR, SHAPE_ERROR = 0.15, 0.15  # the limits
NEAR = 0.5  # the mode, in SDs
CLIMBS = 4
PROBES = 2
SUBJECTS_EACH = 200  # for each parameter, in a large cohort
NODES_BETWEEN_KNOTS = 2


def adapt(model: Specification) -> tuple[Specification, list[str]]:
    check_model(model)
    return model, []


def run(
    posterior: Posterior, options: FitOptions, seed: int, known: Parameters, tables: Tables | None
) -> tuple[int, Draws, Diagnostics]:
    rng = np.random.default_rng(seed)
    nodes = max(hazard.baseline.usual_nodes for hazard in posterior.frozen.hazards)
    nodes = min(nodes, NODES_BETWEEN_KNOTS) if posterior.drifts else nodes
    with progress_bar(options.progress, unit=" passes", desc="integrating") as bar, np.errstate(all="ignore"):
        marginal = Marginal.of(posterior, nodes, rng, bar.update)
        start = {name: value for name, value in known.items() if name in posterior.reported}
        top = marginal.start(marginal.coordinates.unconstrain(posterior.pilot.parameters | start))
        if not top.is_finite:
            raise EngineError(
                'The log density is not finite at the start. Check for wild values, or use method="nuts".'
            )
        check_density(marginal, top)
        tilt = np.zeros(len(top.point))
        for _ in range(2 * any(row.shrunk_by for row in posterior.table.free)):
            top = climb(marginal, top, tilt, NEAR)[0]
            coordinates, point = marginal.coordinates.following_penalties(top.point, top.information)
            marginal = replace(marginal, coordinates=coordinates)
            top = marginal.settle(point, top)
        for _ in range(CLIMBS):
            top, root = climb(marginal, top, tilt, NEAR)
            root = local_root(marginal, top, root) if _is_small(marginal) else root
            scales, rough = Scales.at(marginal, top.point), root @ root.T
            choice = choose(marginal, top, lambda slope: scales.worst(scales.shifts(rough, slope))[0])  # noqa: B023
            marginal, top, tilt = choice.marginal, choice.top, choice.tilt
            if scales.worst(scales.shifts(rough, top.slope + tilt))[0] < 2 * NEAR:
                break
        gaussian, diagnostics = _approximate(choice, root, scales, rng)
        draws = draw(marginal, gaussian, options.draws_for(len(posterior.cohort)), rng)
    if posterior.drifts:
        diagnostics = replace(posterior.drifts, anchors=(None,) * len(posterior.drifts.anchors)).checked(
            diagnostics, draws.flat, *draws.with_effects()
        )
    return seed, draws, diagnostics


def _is_small(marginal: Marginal) -> bool:
    """Otherwise the posterior is so narrow that its curvature, and each subject's nodes, hardly change over it."""
    return len(marginal.posterior.cohort) < SUBJECTS_EACH * len(marginal.posterior.reported)


def _approximate(choice: Choice, root: Array, scales: Scales, rng: np.random.Generator) -> tuple[Gaussian, Diagnostics]:
    while True:
        marginal = choice.marginal
        gaussian = fit_gaussian(marginal, choice.top, root, choice.tilt, scales, rng)
        covariance, missed = gaussian.root @ gaussian.root.T, _missed_by_tilt(choice, gaussian, rng)
        stray = scales.shifts(covariance, missed)
        if scales.worst(stray)[0] <= INTEGRATION_ERROR / 2 or marginal.level >= choice.level or not gaussian.is_settled:
            break
        finer = marginal.at_level(marginal.level + 1)
        top = finer.settle(choice.top.point, choice.top)
        choice, root = (
            replace(choice, marginal=finer, top=top, tilt=choice.tilt + choice.top.slope - top.slope),
            gaussian.root,
        )
    doubts = [stray, *(scales.shifts(covariance, doubt) for doubt in choice.doubts)]
    integration, moved = scales.worst(np.linalg.norm(doubts, axis=0))
    shape, bent = scales.worst(scales.sd(covariance + gaussian.excess) / scales.sd(covariance) - 1)
    checks = [
        (gaussian.is_settled, "no Gaussian settles on the posterior"),
        (
            shape <= SHAPE_ERROR,
            f"the posterior of {bent} is far from Gaussian (shape error {shape:.2f}, limit {SHAPE_ERROR})",
        ),
        (
            integration <= INTEGRATION_ERROR,
            f"the integration error of {moved} is {integration:.2f} SD (limit {INTEGRATION_ERROR})",
        ),
    ]
    problems = [message for passed, message in checks if not passed]
    problems += ['use method="nuts", which needs no approximation'] * bool(problems)
    figures = np.minimum([integration, shape], 1e6).tolist()
    diagnostics = Diagnostics(
        nodes=choice.nodes, problems=tuple(problems), integration_error=figures[0], shape_error=figures[1]
    )
    return gaussian, diagnostics


def _missed_by_tilt(choice: Choice, gaussian: Gaussian, rng: np.random.Generator) -> Array:
    """The slope's mean error at a few draws."""
    size, top = len(gaussian.mean), gaussian.top
    if not _is_small(choice.marginal) or not gaussian.is_settled:
        return np.zeros(size)
    fine = choice.marginal.at_level(min(max(choice.level, choice.marginal.level + 1), LEVELS - 1))

    def error(point: Array) -> Array:
        return fine.settle(point, fine.settle(point, top)).slope - choice.marginal.evaluate(point, top).slope

    steps = rng.standard_normal((PROBES, size)) @ gaussian.root.T
    return np.mean([error(point) for point in gaussian.mean + np.r_[steps, -steps]], axis=0) - error(top.point)
