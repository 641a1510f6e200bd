"""The effects of one (1 | site) in one formula. They are coefficients, with a Gaussian prior of their own SD."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jmstan.formula.design import Design
from jmstan.formula.syntax import Node, names_in


@dataclass(frozen=True)
class Centres:
    label: str  # of the formula: a marker, a curve's parameter or a cause
    factor: Node
    levels: tuple[str, ...]
    names: tuple[str, ...]  # each level's coefficient, and last that of a new centre

    @classmethod
    def of(cls, label: str, design: Design) -> Sequence[Centres]:
        names = np.array([f"{label}.{name}" for name in design.names], object)
        shapes = design.memory.shapes
        return [
            cls(label, factor, shapes[str(factor)].levels, tuple(names[at])) for factor, at in design.centres.items()
        ]

    @property
    def column(self) -> str:
        return names_in(self.factor)[0]

    @property
    def sd_name(self) -> str:
        return f"sd({self.label}.Intercept | {self.column})"
