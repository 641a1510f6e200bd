"""How fine the integrals must be. Finer ones are tried until two in a row put the mode in the same place.

The difference in slope between the finest and a coarse one hardly changes over the posterior. So the many evaluations
use the coarse one, with that difference added: the tilt.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from jmstan.inference.laplace.marginal import Evaluation, Marginal
from jmstan.inference.laplace.rules import LEVELS
from jmstan.inference.options import MOST_NODES
from jmstan.support.arrays import Array

AGREEMENT = 0.05  # in SDs
# The most that a tilt may move the mode, in SDs. A given error in each subject moves it as the root of their number.
MOST_TILT, USUAL_SUBJECTS = 0.3, 1000
PROBES = 2  # pairs
# How far a change in the slope moves the mode, in SDs.
Measure = Callable[[Array], float]
Rung = tuple[Marginal, Evaluation]


@dataclass(frozen=True)
class Choice:
    marginal: Marginal  # the coarsest that will do
    top: Evaluation
    tilt: Array
    doubts: tuple[Array, ...]  # the slope's change at the last step of each ladder
    nodes: int  # in time, and the level for the effects, that are accurate without a tilt
    level: int


def choose(marginal: Marginal, top: Evaluation, measure: Measure) -> Choice:
    guide = marginal.coordinates.at(top.point).parameters
    counts = [marginal.layout.nodes]
    while counts[-1] < MOST_NODES:
        counts.append(min(counts[-1] * 3 // 2 + 1, MOST_NODES))
    # All with the same nodes for the effects, whose error then cancels.
    timed = chain([marginal], (marginal.with_nodes(count, guide) for count in counts[1:]))
    in_time = _ascend(((each, each.evaluate(top.point, top)) for each in timed), measure)
    levels = range(min(in_time.marginal.level, LEVELS - 2), LEVELS)
    in_effects = _ascend(_settled(map(in_time.marginal.at_level, levels), in_time.top), measure)
    tilt, doubts = in_time.tilt + in_effects.tilt, in_time.doubts + in_effects.doubts
    return Choice(in_effects.marginal, in_effects.top, tilt, doubts, in_time.nodes, in_effects.level)


def over_posterior(choice: Choice, root: Array, measure: Measure, rng: np.random.Generator) -> Choice:
    """Where the posterior is wide, a tilt may not hold over it. Go finer until it does, at a few mirrored draws."""
    top, steps = choice.top, rng.standard_normal((PROBES, len(root))) @ root.T
    points = top.point + np.r_[0 * steps[:1], steps, -steps]
    fine = choice.marginal.at_level(min(max(choice.level, choice.marginal.level + 1), LEVELS - 1))
    exact = np.array([fine.settle(point, fine.settle(point, top)).slope for point in points])
    while True:
        marginal = choice.marginal
        errors = exact - [marginal.evaluate(point, choice.top).slope for point in points]
        ahead, behind = np.split(errors[1:] - errors[0], 2)
        # What differs between the sides is an error of the curvature, which changes an SD by half as much.
        missed = (ahead + behind).mean(axis=0) / 2, (ahead - behind).sum(axis=0) / (4 * np.sqrt(PROBES))
        if max(map(measure, missed)) <= 1.5 * AGREEMENT or marginal.level >= fine.level:
            return replace(choice, doubts=(*choice.doubts, *missed))
        finer = marginal.at_level(marginal.level + 1)
        top = finer.settle(top.point, choice.top).checked()
        choice = replace(choice, marginal=finer, top=top, tilt=choice.tilt + choice.top.slope - top.slope)


def _settled(ladder: Iterable[Marginal], top: Evaluation) -> Iterator[Rung]:
    for marginal in ladder:
        yield marginal, (top := marginal.settle(top.point, top))


def _ascend(ladder: Iterable[Rung], measure: Measure) -> Choice:
    rungs: list[Rung] = []
    for marginal, top in ladder:
        rungs.append((marginal, top))
        if len(rungs) > 1 and measure(top.slope - rungs[-2][1].slope) <= AGREEMENT:
            break
    most = MOST_TILT * max(1, np.sqrt(len(top.means) / USUAL_SUBJECTS))
    marginal, own = next((rung for rung in rungs if measure(top.slope - rung[1].slope) <= most), rungs[-1])
    enough, before = rungs[-min(2, len(rungs))]
    doubt = top.slope - before.slope if top.is_finite else np.full(len(top.slope), np.nan)
    return Choice(marginal, own, top.slope - own.slope, (doubt,), enough.layout.nodes, enough.level)
