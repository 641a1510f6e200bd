"""Estimates as people report them."""

from __future__ import annotations

import numpy as np
import pandas as pd

from jmstan.inference.result import Result


def hazard_ratios(fit: Result) -> pd.DataFrame:
    names = [name for hazard in fit.frozen.hazards for name in hazard.coefficients]
    with np.errstate(over="ignore"):
        return np.exp(fit.estimates.loc[names, ["q50", "q2.5", "q97.5"]]).set_axis(["ratio", "lower", "upper"], axis=1)
