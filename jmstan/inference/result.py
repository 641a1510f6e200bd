"""What fitting ends in, whatever the method: plain data, on which all later layers work."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from jmstan.data.cohort import Cohort
from jmstan.data.sources import Tables
from jmstan.inference.diagnostics import Diagnostics, mixing_table
from jmstan.inference.draws import Draws
from jmstan.inference.options import FitOptions
from jmstan.model.frozen import FrozenModel
from jmstan.spec.model import Specification
from jmstan.support.errors import InputError


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    frozen: FrozenModel
    draws: Draws
    names: tuple[str, ...]
    diagnostics: Diagnostics
    counts: Mapping[str, int]
    notes: tuple[str, ...]
    prior_texts: Mapping[str, str]
    options: FitOptions  # those that decide the draws, with the seed and their number filled in
    versions: Mapping[str, str]
    cohort: Cohort | None = None
    tables: Tables | None = None  # the columns that were read, for saving on request
    changes: pd.DataFrame | None = None
    verdict: pd.DataFrame | None = None  # of check_model, as it was when the fit was saved

    @property
    def model(self) -> Specification:
        return self.frozen.model

    @property
    def converged(self) -> bool:
        return not self.diagnostics.problems

    @property
    def approximate(self) -> bool:
        return self.diagnostics.is_approximate

    @property
    def mixing(self) -> pd.DataFrame:
        return mixing_table({name: self.draws.parameters[name] for name in self.names})

    @cached_property
    def estimates(self) -> pd.DataFrame:
        draws = {name: self.draws.parameters[name] for name in self.names}
        values = np.array([chains.ravel() for chains in draws.values()])
        table = pd.DataFrame({"mean": values.mean(axis=1), "sd": values.std(axis=1, ddof=1)}, index=list(draws))
        table[["q2.5", "q50", "q97.5"]] = np.quantile(values, [0.025, 0.5, 0.975], axis=1).T
        table = table.join(self.mixing)
        table.attrs |= {"converged": self.converged, "approximate": self.approximate}
        return table

    def training(self) -> Cohort:
        if self.cohort is None:
            raise InputError(
                "This needs the training data, which was not saved. Use with_data, or save with patient_data=True."
            )
        if self.draws.effects is None:
            raise InputError("This needs the subjects' effects, which a prior-only fit does not have.")
        return self.cohort
