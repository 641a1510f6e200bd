"""A fit's draws in the container that the installed ArviZ takes."""

from typing import Any

import xarray as xr

from jmstan.assess.checks.loo import log_likelihood
from jmstan.formula.frame import sort_ids
from jmstan.inference.result import Result
from jmstan.output.saving import draws_tree, variable_name


def to_arviz(fit: Result, with_log_likelihood: bool) -> Any:
    try:
        import arviz
    except ModuleNotFoundError:
        raise ModuleNotFoundError("This needs ArviZ: pip install arviz") from None

    groups: dict[str, Any] = {name: node.to_dataset() for name, node in draws_tree(fit).children.items()}
    kind = "prior" if "prior" in groups else "posterior"
    groups[kind] = groups[kind][[variable_name(name) for name in fit.names]]
    if with_log_likelihood:
        densities = log_likelihood(fit)
        # ArviZ pairs two fits' subjects by position.
        ids, chain, draw = sort_ids(densities.index), groups[kind].chain, groups[kind].draw
        values = densities.loc[ids].to_numpy().T.reshape(len(chain), len(draw), len(ids))
        coordinates = {"chain": chain, "draw": draw, "subject": ids.to_numpy()}
        groups["log_likelihood"] = xr.Dataset({"joint": (("chain", "draw", "subject"), values)}, coordinates)
    # ArviZ 1 needs Python 3.12, and the versions before it have a container of their own.
    return arviz.InferenceData(**groups) if arviz.__version__.startswith("0.") else xr.DataTree.from_dict(groups)
