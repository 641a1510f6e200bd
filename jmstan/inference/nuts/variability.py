"""The data of stan_models/fast/data/variability.stan, and the further markers that stand for log sigmas."""

import numpy as np

from jmstan.inference.pilot import Pilot
from jmstan.model.approximation import Averaged
from jmstan.model.likelihood import Likelihood, MarkerTerm
from jmstan.model.table import ParameterTable
from jmstan.stan.schema import Data, schema_of
from jmstan.stan.source import FAST
from jmstan.support.arrays import Array, cross_by, sum_by


def is_steady(marker: MarkerTerm) -> bool:
    """Whether all of each subject's visits have the same sigma."""
    if not marker.log_sigma:
        return True
    changes = np.diff(np.c_[marker.log_sigma.fixed, marker.log_sigma.random], axis=0)
    return not changes[np.diff(marker.data.subject) == 0].any()


def with_log_sigmas(ragged: Data, sent: list[MarkerTerm], table: ParameterTable) -> Data:
    """Each formula for a log sigma is one more marker, so that its effects are whitened with the others."""
    result = {name: list(rows) for name, rows in ragged.items()} | {"log_sigma_of": [0] * len(sent)}
    by_marker = [name for name in result if schema_of(FAST).fields[name].axes[0] == "n_markers"]
    for number, signal in enumerate(marker.log_sigma for marker in sent):
        if signal:
            own = {"first_effect": signal.effects.start + 1, "last_effect": signal.effects.stop, "X": signal.fixed}
            own["alpha_at"] = list(map(table.position, signal.coefficients))
            for name in by_marker:
                result[name].append(own.get(name, () if np.ndim(result[name][0]) else 0))
            result["log_sigma_of"][number] = place = len(result["family"])
            result["marker_of"] += [place] * signal.random.shape[1]
            result["Z"] += list(signal.random.T)
    return result


def variability_data(likelihood: Likelihood, pilot: Pilot, given: Data) -> Data:
    """`given` is the markers' data."""
    rows, width = likelihood.size * any(given["log_sigma_of"]), 1 + given["max_p"]
    sizes = {"sigma_rows": rows, "n_square_sums": width**2}
    sizes["q_trajectories"] = likelihood.markers[-1].signal.effects.stop
    names = ("mean_X", "mean_Z", "pilot_log_sigma", "visit_counts", "square_sums")
    data = {name: np.zeros(schema_of(FAST).fields[name].shape(given | sizes)) for name in names}
    for number, marker in enumerate(likelihood.markers):
        if not (signal := marker.log_sigma):
            continue
        subject, place = marker.data.subject, given["log_sigma_of"][number] - 1
        counts = np.bincount(subject, minlength=rows)

        def means(values: Array, subject: Array = subject, counts: Array = counts) -> Array:
            return (sum_by(subject, values, rows).T / np.maximum(counts, 1)).T

        used = Averaged(marker, 1).given(pilot.parameters, pilot.effects, pilot.covariance)
        sigma = marker.family.get("sigma", used)
        data["mean_X"][place, :, : len(signal.coefficients)] = means(signal.fixed)
        data["mean_Z"][signal.effects] = means(signal.random).T
        data["pilot_log_sigma"][number], data["visit_counts"][number] = means(np.log(sigma)), counts
        population, fixed, _ = marker.signal.linearise(pilot.parameters, 0 * pilot.effects)
        columns = np.zeros((len(subject), width))
        columns[:, : 1 + fixed.shape[1]] = np.c_[marker.data.response - population, fixed] / sigma[:, None]
        data["square_sums"][number] = cross_by(subject, columns, columns, rows).reshape(rows, -1)
    return data | sizes
