"""The hazard ratio against a marker."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from jmstan.assess.association import association_table
from jmstan.inference.result import Result
from jmstan.plots.patients import as_recorded
from jmstan.plots.style import GREY, band, colour, legend, one_axes, plain_log_ticks, styled


@styled
def association(
    fit: Result,
    association: str | None = None,
    *,
    reference: float | None = None,
    given: Mapping[str, float | str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each cause's hazard ratio over the middle 95% of an association's values; see `Fit.association`.

    A marker with normal or t errors is shown in its column's own unit.
    """
    table, ax = association_table(fit, association, None, reference, given), one_axes(ax)
    name, x = table.attrs["association"], np.r_[table.attrs["reference"], table.value]
    link = next(
        hazard.cause.associations[atom.factor]
        for hazard in fit.frozen.hazards
        for atom in hazard.association_atoms
        if hazard.association_name(atom) == name
    )
    marker, family = fit.model.marker_list[link.marker], fit.model.families[link.marker]
    if link.is_level and family.is_additive and (recorded := as_recorded(fit, link.marker, x)) is not None:
        x, name = recorded, marker.name if name == f"value({marker.name})" else f"{name}, in the unit of {marker.name}"
        if fit.model.uses[marker.name].logged and (x > 0).all():
            ax.set_xscale("log")
    elif link.is_level:
        name += f", on the scale of {marker.response}" if family.is_additive else f", on the {family.link} scale"
    table["value"] = x[1:]
    causes = table.groupby("cause", sort=False) if "cause" in table else [(None, table)]
    for number, (cause, rows) in enumerate(causes):
        band(ax, rows.value, rows.ratio, rows.lower, rows.upper, colour(number), cause)
    ax.axhline(1, color=GREY, linewidth=0.8)
    ax.set(yscale="log", xlabel=name, ylabel=f"{fit.model.baselines[0].ratio} ratio against {x[0]:.3g}")
    held = table.attrs["given"].items()
    ax.set_title(", ".join(f"{key} = {value if isinstance(value, str) else f'{value:.3g}'}" for key, value in held))
    for axis in (axis for axis in (ax.xaxis, ax.yaxis) if axis.get_scale() == "log"):
        plain_log_ticks(axis)
    legend(ax)
    return ax
