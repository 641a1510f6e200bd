"""Example cohorts, each as (visits, subjects). Only `pbc` is real; the others are simulated."""

import numpy as np
import pandas as pd

from jmstan.api.model import JointModel
from jmstan.predict.simulation import simulate
from jmstan.spec.markers import Curve
from jmstan.support.resources import DATA

Tables = tuple[pd.DataFrame, pd.DataFrame]

GRAFT_MODEL = JointModel(
    "log(scr) ~ year + (year | id)",
    "Surv(years, failure) ~ scr3 + ar + age + cv + aci + p2008 + gr + value(scr) + slope(scr)",
    time="year",
    effects="t",
    errors="t",
)
GRAFT_TRUTH = {
    **{"scr.Intercept": 4.85, "scr.year": 0.015, "scr.sigma": 0.08, "scr.df": 3.0, "effects.df": 4.0},
    **{"sd(scr.Intercept)": 0.26, "sd(scr.year)": 0.03, "cor(scr.Intercept, scr.year)": 0.15},
    **{"event.scr3": -0.003, "event.ar": 0.35, "event.age": 0.022, "event.cv": 0.35, "event.aci": 0.4},
    **{"event.p2008": -0.25, "event.gr": 0.3, "event.value(scr)": 2.1, "event.slope(scr)": 4.0},
    **{"baseline.log_rate": -15.2, "baseline.shape": 1.3},
}
PERFUSION_HOURS = (0, 1 / 6, 0.5, 1, 2, 4, 6)
_PHI = ("phi1", "phi2", "phi3")


def pbc() -> Tables:
    """The Mayo Clinic trial in primary biliary cirrhosis: `pbcseq` of R's survival package (LGPL >= 2)."""
    return pd.read_csv(DATA / "pbc_visits.csv"), pd.read_csv(DATA / "pbc_subjects.csv")


def graft(subjects: int = 2584, seed: int = 1) -> Tables:
    """Simulated kidney grafts with yearly creatinine, as in Asar et al., from GRAFT_MODEL and GRAFT_TRUTH."""
    rng = np.random.default_rng([seed, 1])
    table = pd.DataFrame({"id": np.arange(subjects) + 1, "scr3": np.exp(rng.normal(4.87, 0.35, subjects)).round()})
    table["age"] = np.clip(rng.normal(50, 13.5, subjects), 18, 85).round()
    for name, share in [("ar", 0.2), ("cv", 0.35), ("aci", 0.33), ("p2008", 0.55), ("gr", 0.17)]:
        table[name] = (rng.random(subjects) < share).astype(int)
    # Recent grafts have had less time to be followed.
    shortest, longest = np.where(table.p2008.to_numpy()[:, None], [0.05, 5], [3, 13]).T
    visits = table[["id"]].merge(pd.DataFrame({"year": np.arange(14.0)}), how="cross")
    visits["year"] += np.where(visits.year > 0, rng.normal(0, 0.06, len(visits)), 0)
    return simulate(
        GRAFT_MODEL, GRAFT_TRUTH, subjects=table, times=visits, follow_up=rng.uniform(shortest, longest), seed=seed
    )


def perfusion_model(covariates: str = "1", **options: object) -> JointModel:
    """The model of Murawska et al.: renal resistance decays on the perfusion machine, before the graft is followed."""
    parameters = dict.fromkeys(_PHI, f"{covariates} + (1 | id)")
    curve = Curve("rr ~ exp(phi1) + exp(phi2) * exp(-exp(phi3) * hour)", parameters, before_followup=True)
    return JointModel(curve, "Surv(years, failure) ~ phi1 + phi2 + phi3", time="hour", **options)  # type: ignore[arg-type]


def perfusion_truth(error_variance: float = 1.0) -> dict[str, float]:
    """The paper's simulation design. It gives no fixed effects, so (0, 1, 0) is our choice."""
    sd = np.sqrt([0.6, 0.6, 0.3])
    truth = {"rr.sigma": error_variance**0.5, "baseline.log_rate": 0.0, "baseline.shape": 1.0}
    for name, mean, spread, gamma in zip(_PHI, (0.0, 1.0, 0.0), sd, (0.5, 0.5, -0.2), strict=True):
        truth |= {f"{name}.Intercept": mean, f"sd({name}.Intercept)": float(spread), f"event.{name}": gamma}
    for i, j, covariance in [(0, 1, 0.01), (0, 2, -0.01), (1, 2, 0.01)]:
        truth[f"cor({_PHI[i]}.Intercept, {_PHI[j]}.Intercept)"] = float(covariance / (sd[i] * sd[j]))
    return truth


def perfusion(subjects: int = 500, error_variance: float = 1.0, censoring_rate: float = 2 / 3, seed: int = 1) -> Tables:
    """Simulated kidneys from `perfusion_truth`, with exponential censoring: rates 0.37 and 1.07 censor 20% and 40%."""
    follow_up = np.random.default_rng([seed, 1]).exponential(1 / censoring_rate, subjects)
    truth = perfusion_truth(error_variance)
    return simulate(perfusion_model(), truth, subjects=subjects, times=PERFUSION_HOURS, follow_up=follow_up, seed=seed)


def perfusion_application(seed: int = 1) -> Tables:
    """Simulated in the shape of the paper's application: 337 kidneys, about 26 failures within one year.

    The model is `perfusion_model("age + donor + region")`; the parameter values are our own.
    """
    rng = np.random.default_rng([seed, 1])
    table = pd.DataFrame({"id": np.arange(337) + 1, "age": np.clip(rng.normal(50, 14, 337), 16, 81).round()})
    table["donor"] = rng.choice(["DBD", "DCD"], 337, p=[0.85, 0.15])
    table["region"] = rng.choice(["A", "B", "C"], 337, p=[0.45, 0.3, 0.25])
    truth = perfusion_truth(0.1**2) | {"baseline.log_rate": -1.55, "baseline.shape": 0.5}
    truth |= {"event.phi1": 0.8, "event.phi2": 0.2, "event.phi3": -0.1}
    columns = ("Intercept", "age", "donor[DCD]", "region[B]", "region[C]")
    effects = [(-1.6, 0.006, 0.1, 0.05, -0.1), (-0.9, 0.008, 0.2, -0.1, 0.1), (1.0, -0.003, -0.1, 0.1, 0.0)]
    for name, values, spread in zip(_PHI, effects, (0.45, 0.7, 0.5), strict=True):
        truth |= {f"{name}.{c}": x for c, x in zip(columns, values, strict=True)} | {f"sd({name}.Intercept)": spread}
    model = perfusion_model("age + donor + region")
    return simulate(model, truth, subjects=table, times=PERFUSION_HOURS, follow_up=1.0, seed=seed)
