"""What every association provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import ClassVar, Protocol, TypeVar

Signal = TypeVar("Signal", covariant=True)


class Course(Protocol[Signal]):
    """A marker's trajectory at the points where a hazard reads it, with any lag taken off."""

    def value(self, slope: bool = False) -> Signal: ...
    def change(self, window: float) -> Signal: ...
    def integral(self, window: float, averaged: bool = False) -> Signal: ...
    def log_sigma(self) -> Signal: ...
    def effect(self, number: int) -> Signal: ...
    def parameter(self, number: int) -> Signal: ...


@dataclass(frozen=True)
class Association(ABC):
    marker: int
    lag: float = 0.0
    part: int = 0  # which of a curve's parameters
    window: float = inf  # how far back it looks, but never past time zero

    kind: ClassVar[str]  # the function that writes it in a formula
    meaning: ClassVar[str]  # in symbols, from the marker's {name}, the times {since} and {at}, and the formula's {term}
    is_timed: ClassVar[bool] = True
    takes_window: ClassVar[bool] = False
    needs_sigma: ClassVar[bool] = False  # the marker's model of it
    is_level: ClassVar[bool] = False  # it is on the trajectory's own scale, and moves with it one for one

    @property
    def delays(self) -> tuple[float, ...]:
        """How long before the hazard's time it reads the trajectory."""
        return (self.lag, self.lag + self.window) if self.window < inf else (self.lag,)

    def columns(self, term: str, effects: Sequence[str]) -> list[str]:
        """A name for each of its coefficients, given those of the marker's effects."""
        return [term]

    @abstractmethod
    def signal(self, course: Course[Signal], column: int) -> Signal: ...
