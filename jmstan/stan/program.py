"""The fast Stan program's text: the hand-written files, with any curves put in."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jmstan.model.frozen import FrozenModel
from jmstan.model.trajectory import Trajectory
from jmstan.spec.markers import Curve
from jmstan.stan.source import FAST, read_program

if TYPE_CHECKING:
    from jmstan.formula.curves import CurveExpression


def curves_of(frozen: FrozenModel) -> list[tuple[Trajectory, CurveExpression]]:
    """Each curve and its derivative, in the order of Stan's `curve` function."""
    curves = [(t, t.marker.expression) for t in frozen.trajectories if isinstance(t.marker, Curve)]
    return [(trajectory, each) for trajectory, curve in curves for each in (curve, curve.derivative())]


def stan_source(frozen: FrozenModel) -> str:
    labels = [label for marker in frozen.model.marker_list for label in marker.curve_labels]
    branches = [
        f"if (which == {number}) {{ return {curve.stan(labels.index(trajectory.parts[0].label))}; }}"
        for number, (trajectory, curve) in enumerate(curves_of(frozen), start=1)
    ]
    return read_program(FAST).replace("// CURVES", "\n    ".join(branches))
