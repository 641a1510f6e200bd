"""The errors' inverse correlation, for any share and range of the transient, as a weighted sum of a few anchors'.

Stan then needs a Gaussian marker's sums at the anchors alone, and a gradient costs the same for any number of visits.
The weights are Chebyshev polynomials over a box that holds the posterior.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev
from scipy import linalg

from jmstan.inference.diagnostics import QUADRATURE
from jmstan.inference.drift.pilot import DriftPilot
from jmstan.inference.drift.sums import WorkingModel
from jmstan.support.arrays import Array, Parameters, stack

BOX_SDS = 8  # to each side of the pilot's mode
EDGE = 0.05  # of the box: draws this near a side that the prior does not have show that it cuts the posterior
DEGREES = (7, 13, 21, 33, 49)
TOLERANCE = QUADRATURE / 5  # of the log likelihood
PROBES = 4  # draws of each subject's errors


@dataclass(frozen=True)
class Anchors:
    names: tuple[str, ...]  # of the share and the range
    bounds: Array  # theirs in the prior, as (2, 2)
    box: Array
    places: Array  # (anchors, 2)
    polynomials: Array  # (1 + anchors, degrees, degrees): half the log determinant, then the weights

    @property
    def frame(self) -> tuple[Array, Array]:
        return _frame(self.box)

    def interpolated(self, share: float, reach: float) -> Array:
        x = (np.log([1 - share, reach]) - self.frame[0]) / self.frame[1]
        return chebyshev.chebval2d(x[0], x[1], self.polynomials.transpose(1, 2, 0))

    def error(self, model: WorkingModel, errors: Array, parameters: Parameters) -> float:
        """The SD over draws of the log likelihood's error, given the (visits, draws) errors in units of sigma."""
        at_anchors = np.array([model.squares(errors, *place)[0].sum(axis=0) for place in self.places])
        misses = []
        for draw, place in enumerate(stack(parameters, self.names).T):
            squares, log_scale = model.squares(errors[:, [draw]], *place)
            misses.append(squares.sum() / 2 + log_scale - self.interpolated(*place) @ np.r_[1, at_anchors[:, draw] / 2])
        return float(np.std(misses))

    def pressed(self, parameters: Parameters) -> list[str]:
        """The parameters whose draws come near a side of the box that is no bound of theirs."""
        values = stack(parameters, self.names)
        room = abs(np.c_[values.min(axis=1), values.max(axis=1)] - self.box)
        is_near = (room < EDGE * np.minimum(np.diff(self.box), self.box)) & (self.box != self.bounds)
        return [name for name, sides in zip(self.names, is_near, strict=True) if sides.any()]


def choose_anchors(pilot: DriftPilot, bounds: Array, is_boxed: bool) -> Anchors:
    """The fewest that give each subject's squared errors, and their total, anywhere in the box."""
    assert pilot.drift.transient
    names, model = (pilot.drift.transient.share_name, pilot.drift.transient.range_name), pilot.model
    box = _box(stack(pilot.parameters, names)[:, 0], pilot.doubt, bounds) if is_boxed else bounds
    centre, radius = _frame(box)
    errors = model.errors(np.zeros((len(model.alpha), 1)), pilot.draws(PROBES))
    errors /= model.term.family.get("sigma", pilot.parameters)
    for degrees in DEGREES:
        x = chebyshev.chebpts1(degrees)
        grid = np.exp(centre + radius * np.array(np.meshgrid(x, x, indexing="ij")).reshape(2, -1).T)
        grid[:, 0] = 1 - grid[:, 0]
        squares, log_scale = map(np.array, zip(*(model.squares(errors, *place) for place in grid), strict=True))
        totals = _polynomials(np.c_[log_scale, squares.sum(axis=1) / 2], x)
        if max(abs(totals[:, -1]).max(), abs(totals[:, :, -1]).max()) < TOLERANCE / 3:
            break
    probes = np.c_[squares.reshape(len(grid), -1), squares.sum(axis=1)].T / (2 * np.sqrt(PROBES))
    # Each pivot is the place that the earlier ones give worst, and its diagonal entry is by how much.
    triangle, order = linalg.qr(probes, mode="r", pivoting=True)
    count = max(1, int((abs(np.diag(triangle)) > TOLERANCE).sum()))
    weights = linalg.solve_triangular(triangle[:count, :count], triangle[:count])[:, np.argsort(order)]
    return Anchors(names, bounds, box, grid[order[:count]], _polynomials(np.c_[log_scale, weights.T], x))


def _box(mode: Array, doubt: Array, bounds: Array) -> Array:
    shares, reaches = np.outer(np.minimum(BOX_SDS * doubt, 100), [-1, 1])
    box = np.clip([mode[0] + shares, mode[1] * np.exp(reaches)], bounds[:, :1], bounds[:, 1:])
    return box if box[0, 0] > bounds[0, 0] else bounds  # a transient that may be absent has any range


def _frame(box: Array) -> tuple[Array, Array]:
    """The centre and radii in log(1 - share) and log(range); a little wide, as acos has no slope at 1."""
    ends = np.log([1 - box[0, ::-1], box[1]])
    return ends.mean(axis=1), np.diff(ends)[:, 0] * 0.5001


def _polynomials(values: Array, x: Array) -> Array:
    """(columns, degrees, degrees) from the columns' values on the grid of x by x."""
    inverse = np.linalg.inv(chebyshev.chebvander(x, len(x) - 1))
    return inverse @ values.T.reshape(-1, len(x), len(x)) @ inverse.T
