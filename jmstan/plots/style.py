"""The look that all plots share."""

import functools
from collections.abc import Mapping
from typing import Any, cast

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from jmstan.inference.result import Result
from jmstan.support.arrays import Array
from jmstan.support.errors import Function, InputError, lists_arguments

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
GREY = "#777777"
SETTINGS: Any = {
    "axes.prop_cycle": plt.cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "legend.frameon": False,
    "legend.fontsize": "small",
    "axes.formatter.use_mathtext": False,
    "text.parse_math": False,  # a $ in a user's label stays a $
}
Fits = Result | Mapping[str, Result]


def styled(plot: Function) -> Function:
    checked = lists_arguments(plot)

    @functools.wraps(plot)
    def draw(*args: Any, **kwargs: Any) -> Any:
        # Not rc_context: it would also undo what a notebook's backend sets when the first figure loads it.
        previous = {key: mpl.rcParams[key] for key in SETTINGS}
        mpl.rcParams.update(SETTINGS)
        try:
            return checked(*args, **kwargs)
        finally:
            mpl.rcParams.update(previous)

    return cast(Function, draw)


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def one_axes(ax: Axes | None, size: tuple[float, float] = (5.2, 3.8)) -> Axes:
    return ax or plt.subplots(figsize=size, layout="constrained")[1]


def grid(axes: Any, rows: int, columns: int, size: tuple[float, float] = (3.2, 2.6), **sharing: Any) -> Array:
    """A (rows, columns) array: the given axes, or new ones of `size` inches each."""
    if axes is None:
        inches = (size[0] * columns + 0.5, size[1] * rows + 0.4)
        return plt.subplots(rows, columns, figsize=inches, layout="constrained", squeeze=False, **sharing)[1]
    if np.size(axes) != rows * columns:
        raise InputError(f"This plot needs {rows} by {columns} axes.")
    return np.reshape(axes, (rows, columns))


def wrapped(axes: Any, count: int, columns: int, size: tuple[float, float] = (3.2, 2.6), **sharing: Any) -> Array:
    """`count` axes, filled row by row."""
    if axes is not None:
        return grid(axes, 1, count)[0]
    panels = grid(None, -(-count // columns), min(columns, count), size, **sharing).ravel()
    for unused in panels[count:]:
        unused.remove()
    return panels[:count]


def band(
    ax: Axes, x: Any, middle: Any, lower: Any, upper: Any, shade: str, label: str | None = None, **line: Any
) -> None:
    ax.fill_between(x, lower, upper, color=shade, alpha=0.16, linewidth=0)
    ax.plot(x, middle, color=shade, label=label, **line)


def plain_log_ticks(axis: Axis) -> None:
    """Label a logarithmic axis as 0.5, 1, 2, and not with powers of ten."""
    low, high = sorted(axis.get_view_interval())
    steps = (1,) if high / low > 2000 else (1, 2, 5) if high / low > 4 else (1, 1.2, 1.5, 2, 3, 4, 5, 6, 7, 8, 9)
    axis.set_major_locator(ticker.LogLocator(subs=steps))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(ticker.NullFormatter())


def legend(ax: Axes, **options: Any) -> None:
    if ax.get_legend_handles_labels()[0]:
        ax.legend(**options)


def named(fits: Fits) -> dict[str | None, Result]:
    return {str(name): fit for name, fit in fits.items()} if isinstance(fits, Mapping) else {None: fits}
