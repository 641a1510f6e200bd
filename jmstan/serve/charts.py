"""The geometry of the page's charts, which templates/parts.html draws as SVG. A figure by matplotlib takes too long."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from jmstan.serve.markers import Course
from jmstan.serve.wording import number
from jmstan.support.arrays import Array

WIDTH, HEIGHT = 360, 220
LEFT, RIGHT, TOP, BOTTOM = 44, 350, 10, 182
# A forecast's band can grow without bound. The axis ends this many times the span of values and median beyond them.
BAND_ROOM = 1.0
LEAST_RISK_AXIS = 10


@dataclass
class Chart:
    title: str
    x_title: str
    x_range: tuple[float, float]
    y_range: tuple[float, float]
    shapes: list[tuple[str, dict[str, Any]]] = field(default_factory=list)  # SVG elements, with their attributes

    size, frame = (WIDTH, HEIGHT), (LEFT, RIGHT, TOP, BOTTOM)

    def __post_init__(self) -> None:
        self.x_range, self.y_range = _padded(*self.x_range, 0.03), _padded(*self.y_range, 0.03)

    @property
    def x_ticks(self) -> list[tuple[float, str]]:
        return [(float(self._x(tick)), number(tick, 6)) for tick in _ticks(*self.x_range)]

    @property
    def y_ticks(self) -> list[tuple[float, str]]:
        return [(float(self._y(tick)), number(tick, 6)) for tick in _ticks(*self.y_range)]

    def line(self, x: Any, y: Any, style: str) -> None:
        self.shapes.append(("polyline", {"class": f"line {style}", "points": self._points(x, y)}))

    def band(self, x: Any, lower: Any, upper: Any, style: str) -> None:
        points = self._points(np.r_[x, np.flip(x)], np.r_[np.asarray(lower), np.flip(np.asarray(upper))])
        self.shapes.append(("polygon", {"class": f"band {style}", "points": points}))

    def dot(self, x: float, y: float, style: str, radius: float = 3) -> None:
        self.shapes.append(("circle", {"class": style, "cx": self._x(x), "cy": self._y(y), "r": radius}))

    def upright(self, x: float, style: str, **more: Any) -> None:
        self.shapes.append(("polyline", {"class": style, "points": self._points([x, x], self.y_range), **more}))

    def _x(self, x: Any) -> Array:
        return np.interp(x, self.x_range, (LEFT, RIGHT)).round(1)

    def _y(self, y: Any) -> Array:
        """Past the axis too, where the drawing is cut off."""
        low, high = self.y_range
        return (BOTTOM + (TOP - BOTTOM) * np.clip((np.asarray(y) - low) / (high - low), -10, 10)).round(1)

    def _points(self, x: Any, y: Any) -> str:
        return " ".join(f"{a},{b}" for a, b in zip(self._x(x), self._y(y), strict=True) if np.isfinite(b))


def marker_chart(course: Course, x_title: str, landmark: float, span: tuple[float, float]) -> Chart:
    """`span` is the time that it shows, unless the marker has a clock of its own."""
    table, values = course.forecast, course.values
    core, whole = np.r_[values.value, table["median"]], table.drop(columns="time").to_numpy().ravel()
    core, whole = (x[np.isfinite(x)] if np.isfinite(x).any() else np.zeros(1) for x in (core, np.r_[core, whole]))
    room = BAND_ROOM * max(np.ptp(core), abs(np.median(core)) / 2) or np.inf
    limits = (0, 1) if course.is_share else (max(whole.min(), core.min() - room), min(whole.max(), core.max() + room))
    span = (min([*values.time, table.time.min()]), table.time.max()) if course.has_own_clock else span
    chart = Chart(course.title, x_title, span, limits)
    if "predicted_lower" in table:
        chart.band(table.time, table.predicted_lower, table.predicted_upper, "marker pale")
    chart.band(table.time, table.lower, table.upper, "marker")
    chart.line(table.time, table["median"], "marker")
    if not course.has_own_clock:
        chart.upright(landmark, "now")
    for time, value, outlier in values.itertuples(index=False):
        chart.dot(time, value, "outlier" if outlier else "value", 5 if outlier else 3)
    return chart


def risk_chart(title: str, x_title: str, causes: list[pd.DataFrame], span: tuple[float, float], dots: bool) -> Chart:
    """Each cause's table has time, risk, lower and upper. A time without a risk leaves no mark."""
    causes = [table.dropna() for table in causes]
    top = 100 * max([0, *(upper for table in causes for upper in table.upper)])
    chart = Chart(title, x_title, span, (0, max(top, LEAST_RISK_AXIS)))
    for k, table in enumerate(causes):
        style = cause_style(k)
        chart.band(table.time, 100 * table.lower, 100 * table.upper, style)
        chart.line(table.time, 100 * table.risk, style)
        for time, risk in zip(table.time, table.risk, strict=True) if dots else ():
            chart.dot(time, 100 * risk, f"dot {style}")
    return chart


def cause_style(position: int) -> str:
    return f"cause{position % 4}"


def _padded(low: float, high: float, share: float) -> tuple[float, float]:
    room = share * (high - low) or max(abs(low) / 10, 0.5)
    return float(low - room), float(high + room)


def _ticks(low: float, high: float) -> list[float]:
    ticks = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high)
    return [round(float(tick), 12) + 0.0 for tick in ticks if low <= tick <= high]
