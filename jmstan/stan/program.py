"""The fast Stan program's text: the hand-written files, with any curves put in."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jmstan.model.frozen import FrozenModel
from jmstan.model.trajectory import Trajectory
from jmstan.spec.markers import Curve
from jmstan.spec.model import Specification
from jmstan.stan.source import FAST, read_program

if TYPE_CHECKING:
    from jmstan.formula.curves import CurveExpression


def curves_of(frozen: FrozenModel) -> list[tuple[Trajectory, CurveExpression]]:
    """Each curve and its derivative, in the order of Stan's `curve` function."""
    curves = [(t, t.marker.expression) for t in frozen.trajectories if isinstance(t.marker, Curve)]
    return [(trajectory, each) for trajectory, curve in curves for each in (curve, curve.derivative())]


def functions_of(model: Specification) -> list[CurveExpression]:
    """The functions of associations that are more than a basis or a line. Stan's `curve` has them after the curves."""
    functions = (function for cause in model.causes for function in cause.functions.values())
    bent = (each.inner for each in functions if not each.inner.is_identity and (each.basis or not each.inner.is_line))
    return list(dict.fromkeys(bent))


def stan_source(frozen: FrozenModel) -> str:
    labels = [label for marker in frozen.model.marker_list for label in marker.curve_labels]
    texts = [curve.stan(labels.index(trajectory.parts[0].label)) for trajectory, curve in curves_of(frozen)]
    texts += [function.stan(0) for function in functions_of(frozen.model)]
    branches = [f"if (which == {number}) {{ return {text}; }} else" for number, text in enumerate(texts, start=1)]
    return read_program(FAST).replace("// CURVES", "\n    ".join(branches))
