"""The checks that every fit must pass."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jmstan.support.arrays import Array

R_HAT = 1.01
LOG_DENSITY_R_HAT = 1.05
ESS = 400
E_BFMI = 0.3
QUADRATURE = 0.05


@dataclass(frozen=True)
class Diagnostics:
    """The worst value of each check. One that does not apply to the fit's method is None."""

    r_hat: float | None = None
    ess_bulk: float | None = None
    ess_tail: float | None = None
    divergences: int | None = None
    e_bfmi: float | None = None
    quadrature_error: float | None = None  # the most that it can shift a posterior mean, in SDs
    nodes: int = 4
    problems: tuple[str, ...] = ()
    mends: tuple[str, ...] = ()
    knots: int | None = None  # the intervals of a drift's path
    knot_error: float | None = None  # the share of a trajectory's variance that lies between them
    interpolation_error: float | None = None  # of a transient's sums; like `quadrature_error`
    integration_error: float | None = None  # of an approximate fit, over the effects and time; in SDs
    shape_error: float | None = None  # the share by which the posterior's departure from a Gaussian widens an SD

    @property
    def is_approximate(self) -> bool:
        return self.shape_error is not None

    def __str__(self) -> str:
        formats = {
            "r_hat": "R-hat {:.3f}",
            "ess_bulk": "bulk ESS {:.0f}",
            "ess_tail": "tail ESS {:.0f}",
            "divergences": "{} divergences",
            "e_bfmi": "E-BFMI {:.2f}",
            "quadrature_error": "quadrature error {:.3f} SD",
            "integration_error": "integration error {:.2f} SD",
            "shape_error": "shape error {:.2f}",
            "knots": "{} knots",
            "knot_error": "knot error {:.1%}",
        }
        figures = ", ".join(
            text.format(value) for name, text in formats.items() if (value := getattr(self, name)) is not None
        )
        verdict = f"NOT CONVERGED: {'; '.join(self.problems)}" if self.problems else "Converged"
        if self.is_approximate:
            verdict, figures = f"{verdict}. The posterior is approximate (Laplace)", figures[:1].upper() + figures[1:]
        return "\n".join([f"{verdict}.{f' {figures}.' * bool(figures)}", *(f"Mended: {mend}." for mend in self.mends)])


def mixing_table(draws: Mapping[str, Array]) -> pd.DataFrame:
    """Bulk and tail ESS and R-hat of (chains, draws) arrays."""
    from arviz_stats.base import array_stats  # slow to import, and prediction does not need it

    values = np.array(list(draws.values()))
    if values.shape[1] == 1:
        values = values[:, 0, : values.shape[2] // 2 * 2].reshape(len(values), 2, -1)
    with np.errstate(all="ignore"):
        columns = {
            "ess_bulk": array_stats.ess(values),
            "ess_tail": array_stats.ess(values, method="tail", prob=(0.05, 0.95)),
            "r_hat": array_stats.rhat(values),
        }
    return pd.DataFrame(columns, index=list(draws))


def check_draws(
    mixing: pd.DataFrame, statistics: Mapping[str, Array], quadrature_error: float, nodes: int
) -> Diagnostics:
    from arviz_stats.base import array_stats

    with np.errstate(all="ignore"):
        e_bfmi = float(np.nan_to_num(array_stats.bfmi(statistics["energy"])).min())
    divergences = int(statistics["diverging"].sum())
    # A chain that never moved has no R-hat, which is a failure too.
    r_hat, bulk, tail = mixing.r_hat.fillna(np.inf), mixing.ess_bulk.fillna(0), mixing.ess_tail.fillna(0)
    density = mixing_table({"lp": statistics["lp"]}).r_hat.fillna(np.inf).item()
    checks = [
        (r_hat.max() <= R_HAT, f"R-hat of {r_hat.idxmax()} is {r_hat.max():.3f} (limit {R_HAT})"),
        (density <= LOG_DENSITY_R_HAT, f"R-hat of the log density is {density:.3f} (limit {LOG_DENSITY_R_HAT})"),
        (bulk.min() >= ESS, f"bulk ESS of {bulk.idxmin()} is {bulk.min():.0f} (needs {ESS})"),
        (tail.min() >= ESS, f"tail ESS of {tail.idxmin()} is {tail.min():.0f} (needs {ESS})"),
        (not divergences, f"{divergences} transitions diverged"),
        (e_bfmi >= E_BFMI, f"E-BFMI is {e_bfmi:.2f} (needs {E_BFMI})"),
        (
            quadrature_error <= QUADRATURE,
            f"quadrature error is {quadrature_error:.3f} SD at {nodes} nodes (limit {QUADRATURE})",
        ),
    ]
    problems = tuple(message for passed, message in checks if not passed)
    return Diagnostics(
        float(r_hat.max()), float(bulk.min()), float(tail.min()), divergences, e_bfmi, quadrature_error, nodes, problems
    )
