"""A simulated cohort that is followed to the end, and ways of leaving it sooner."""

import numpy as np
import pandas as pd

import jmstan as jm

MODEL = jm.JointModel("y ~ t + (t | id)", "Surv(years, death) ~ frail + value(y)", "t", baseline=jm.Weibull())
TRUTH = {"y.Intercept": 0.0, "y.t": 0.1, "y.sigma": 0.3, "sd(y.Intercept)": 0.7, "sd(y.t)": 0.25}
TRUTH |= {"cor(y.Intercept, y.t)": 0.2, "event.frail": 0.7, "event.value(y)": 0.8}
TRUTH |= {"baseline.log_rate": -3.3, "baseline.shape": 1.1}
WINDOW = {"landmark": 2, "horizon": 4}
STEP, END = 0.05, 7
WAYS = ("at random", "by a covariate", "by the marker at the landmark", "by the last value", "at a bad visit")
WAYS += ("by the unseen true value", "late recruits")


def whole_cohort(size, seed, truth=TRUTH):
    subjects = pd.DataFrame({"frail": np.random.default_rng([seed, 1]).integers(2, size=size)})
    return jm.simulate(MODEL, truth, subjects=subjects, times=range(END), follow_up=END, seed=seed, keep_effects=True)


def leave(visits, subjects, way, seed):
    """The tables as they are seen when subjects leave in that way after the landmark."""
    rng, grid = np.random.default_rng([seed, 2]), np.arange(2, END, STEP)
    frail, shape = subjects.frail.to_numpy()[:, None], (len(subjects), len(grid))
    yearly = visits.pivot(index="id", columns="t", values="y").reindex(subjects.id).ffill(axis=1).to_numpy()
    last = yearly[:, (grid + 1e-9).astype(int)]
    true = subjects[["y.Intercept"]].to_numpy() + (TRUTH["y.t"] + subjects[["y.t"]].to_numpy()) * grid
    rates = {
        "at random": 0.15,
        "by a covariate": 0.06 * np.exp(1.5 * frail),
        "by the marker at the landmark": 0.1 * np.exp(true[:, :1]),
        "by the last value": 0.1 * np.exp(last),
        "at a bad visit": np.isclose(grid, grid.round()) * (grid > 2.5) * 0.1 * np.exp(last) / STEP,
        "by the unseen true value": 0.1 * np.exp(true),
        # No frail subject can be followed to the horizon.
        "late recruits": np.where(frail, 1 / np.maximum(5 - grid, 1e-9), 0.1),
    }
    leaves = rng.exponential(size=shape) < np.broadcast_to(rates[way], shape) * STEP
    time = grid[leaves.argmax(axis=1)] + STEP * rng.random(len(subjects)) * (way != "at a bad visit")
    time = np.where(leaves.any(axis=1), time.round(9), np.inf)
    seen = subjects.assign(years=np.minimum(subjects.years, time), death=subjects.death * (subjects.years <= time))
    return visits[visits.t <= visits.id.map(seen.set_index("id").years)], seen
