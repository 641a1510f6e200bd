"""The data and starting values of the plain programs at the top of stan_models/.

Those programs check the fast one, so nothing here uses its signals, predictors, nodes or risk sets: only the
formulas' columns, the cohort and the table of priors.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jmstan.components.associations import Association
from jmstan.components.associations.parameter import CurveParameter
from jmstan.components.associations.slope import Slope
from jmstan.components.associations.value import Value
from jmstan.components.effects import DF
from jmstan.data.cohort import Cohort
from jmstan.formula.design import Design
from jmstan.formula.frame import Frame
from jmstan.model.drift import Drift
from jmstan.model.frozen import FrozenModel
from jmstan.model.table import ParameterTable
from jmstan.spec.markers import Curve
from jmstan.stan.plain_priors import NotCovered, PlainPriors, require
from jmstan.stan.schema import Data, schema_of
from jmstan.support.arrays import Array, Parameters
from jmstan.support.errors import InputError, listing

WEIBULL_NODES, PIECE_NODES = 15, 8
CROWDING = 4  # nodes are x^4 for Gauss's x, which smooths the Weibull's t^(shape - 1) at zero
HORIZONS = (0.25, 0.5, 0.75)  # as shares of the follow-up that is left
_BENT = "a trajectory that is not a straight line in time"


@dataclass(frozen=True)
class PlainProgram:
    file: str
    data: Data
    names: Mapping[str, str]  # an element of the program's output, and its row in a fit's summary
    inits: Data


def plain_program(
    frozen: FrozenModel, cohort: Cohort, table: ParameterTable, parameters: Parameters, effects: Array
) -> PlainProgram:
    """It starts at one draw of the parameters and of the (subjects, effects). Raises NotCovered."""
    require(len(frozen.trajectories) == 1, "several markers")
    require(len(frozen.hazards) == 1, "competing risks")
    require(not frozen.hazards[0].cause.offset, "an offset")
    require(not frozen.hazards[0].cause.functions, "a function of an association")
    require(not cohort.follow_up.has_intervals, "interval or left censoring")
    require(not frozen.model.has_variability, "a formula for sigma")
    require(len(set(table.distribution.blocks)) == 1, "uncorrelated effects")
    require(not cohort.markers[0].measurements.censoring.any(), "detection limits")
    require(not len(frozen.late_entrants(cohort)), 'the correction for delayed entry (they have entry="conditional")')
    require(not frozen.centres, "centres")
    draft = _Draft(frozen, cohort, PlainPriors(table), {name: float(x[0]) for name, x in parameters.items()})
    write = draft.curve if isinstance(frozen.trajectories[0].marker, Curve) else draft.line
    file = write(table.distribution.covariance(parameters)[0], effects)
    others = [row.name for row in table.free if row.name not in draft.names.values()]
    require(not others, f"the parameters {listing(others)}")
    return PlainProgram(file, schema_of(file).checked(draft.data), draft.names, draft.inits)


class _Draft:
    """Each method adds a part of the model to the data, the names and the starting values."""

    def __init__(self, frozen: FrozenModel, cohort: Cohort, priors: PlainPriors, start: Mapping[str, float]) -> None:
        (self.trajectory,), (self.hazard,), (self.visits,) = frozen.trajectories, frozen.hazards, cohort.markers
        self.cohort, self.priors, self.start = cohort, priors, start
        self.errors, self.effects_kind = frozen.model.families[0].name, frozen.model.effects_distribution.name
        self.everyone, self.sigma = np.arange(len(cohort)), f"{self.trajectory.marker.name}.sigma"
        require(self.errors in ("normal", "t"), f"the family {self.errors}")
        require(not len(cohort.marker_covariates.changes(self.trajectory.columns)[0]), "covariates that change")
        measured = self.visits.measurements
        self.data: Data = {"n": len(cohort), "N": len(measured.subject), "subject": measured.subject + 1}
        self.data["y"] = measured.response
        self.names: dict[str, str] = {}
        self.inits: Data = {}
        self._scalar("sigma", self.sigma)
        self._follow_up()

    def line(self, covariance: Array, effects: Array) -> str:
        (part,) = self.trajectory.parts
        (X0, X1), *random = (self._line_in_time(design) for design in (part.fixed, *part.random))
        at_zero, slope = (np.hstack(matrices) for matrices in zip(*random, strict=True))
        q = at_zero.shape[1]
        require(
            q <= 2 and (at_zero == [1, 0][:q]).all() and (slope == [0, 1][:q]).all(),
            "other effects than (1 | id) or (time | id)",
        )
        self.data |= {"t": self.visits.time, "p": X0.shape[1], "q": q, "X0": X0, "X1": X1}
        self._vector("alpha", part.coefficients)
        self.inits["own"] = (
            np.column_stack([X0 @ self.inits["alpha"], X1 @ self.inits["alpha"]])[:, :q] + effects[:, :q]
        )
        self._covariance("b", covariance)
        self.data["alpha_centring"] = self.priors.centring(part.coefficients)
        self.data["alpha_prior"] = self.priors.student_t(part.coefficients)
        self._scale_priors()
        coefficients = self._regression("eta", [Value(0), Slope(0)], [self.data["y"].mean(), 0.0])
        kind, is_robust = self.hazard.baseline.kind, "t" in (self.errors, self.effects_kind)
        require(not self.trajectory.drift or kind == "weibull", f"a drift with the {kind} baseline")
        require(not self.trajectory.drift or not is_robust, "a drift with t distributions")
        if kind == "weibull":
            self._weibull(coefficients)
            self._rate_priors(self.hazard.baseline_names[0][:1])
            if self.trajectory.drift:
                return self._drift(self.trajectory.drift, effects[:, q:])
            self._rule(WEIBULL_NODES, CROWDING)
            return self._robust() if is_robust else "gaussian.stan"
        require(kind in ("piecewise", "cox"), f"the {kind} baseline")
        require(not is_robust, f"t distributions with the {kind} baseline")
        return self._piecewise(coefficients) if kind == "piecewise" else self._cox()

    def curve(self, covariance: Array, effects: Array) -> str:
        parts, time = self.trajectory.parts, self.visits.time
        require(self._is_decay(), "this curve")
        require(self.errors == self.effects_kind == "normal", "a curve with t distributions")
        require(self.hazard.baseline.kind == "weibull", f"a curve with the {self.hazard.baseline.kind} baseline")
        require(len({tuple(part.fixed.names) for part in parts}) == 1, "curve parameters with different covariates")
        has_intercepts = all([name for d in part.random for name in d.names] == ["Intercept"] for part in parts)
        require(has_intercepts, "curve parameters with other effects than (1 | id)")
        X, beta = parts[0].fixed.matrix(self._frame(self.everyone, 0.0)), self.trajectory.coefficients
        self.data |= {"u": time, "p": X.shape[1], "X": X}
        self.data |= {"beta_centring": self.priors.centring(beta), "beta_prior": self.priors.student_t(beta)}
        self.names |= {f"beta[{j + 1},{k + 1}]": name for k in range(3) for j, name in enumerate(parts[k].coefficients)}
        self.inits["beta"] = np.reshape([self.start[name] for name in beta], (3, -1)).T
        self.inits["phi"] = X @ self.inits["beta"] + effects
        self._covariance("a", covariance)
        links = [CurveParameter(0, part=k) for k in range(3)]
        self._weibull(self._regression("gamma", links, list(X.mean(axis=0) @ self.inits["beta"])))
        log_rate = self.hazard.baseline_names[0][0]
        self.data["paper_priors"] = self.priors.are_murawskas(self.sigma, log_rate)
        if self.data["paper_priors"]:
            # Unused, but ready for a user who turns the switch off.
            cauchy = [[1.0, 0.0, 5.0]]
            self.data |= {"sigma_prior": cauchy, "sd_prior": cauchy * 3, "log_lambda_prior": cauchy}
            self.data |= {"lkj_shape": 2.0, "prior_on_level": 0}
        else:
            self._scale_priors()
            self._rate_priors([log_rate])
        return "nonlinear.stan"

    def _covariance(self, symbol: str, covariance: Array) -> None:
        distribution = self.priors.table.distribution
        self._vector(f"sd_{symbol}", distribution.sd_names)
        self.names |= {f"corr_{symbol}[{i + 1},{j + 1}]": name for name, (i, j) in distribution.pairs.items()}
        root = np.linalg.cholesky(covariance)
        self.inits["L_corr"] = root / np.linalg.norm(root, axis=1, keepdims=True)

    def _follow_up(self) -> None:
        rows, hazard = self.cohort.follow_up, self.hazard
        require(len(rows.subject) == len(self.cohort), "several periods of follow-up for a subject")
        require(not hazard.cause.strata, "strata")
        changes = len(self.cohort.event_covariates.changes(hazard.columns)[0])
        require(not changes and hazard.time not in hazard.columns, "covariates of the hazard that change")
        who = np.lexsort((rows.stop, rows.cause))[0]  # the first to be censored, who leaves the most to predict
        self.data |= {"entry": rows.start, "T": rows.stop, "event": rows.cause, "who": who + 1}
        self.data |= {"n_horizons": len(HORIZONS), "horizon": np.multiply(HORIZONS, rows.stop.max() - rows.stop[who])}

    def _regression(self, symbol: str, links: Sequence[Association], typical_links: list[float]) -> list[str]:
        """c'omega, and the associations among `links`, in that order. Gives the names of both's coefficients."""
        hazard, stop = self.hazard, self.data["T"]
        matrix = hazard.design.matrix(hazard.frame(self.cohort, self.everyone, stop, stop))
        covariates, associations = {}, {}
        for name, atoms, column in zip(hazard.coefficients, hazard.design.columns[1:], matrix.T[1:], strict=True):
            link = next(
                (hazard.cause.associations[a.factor] for a in atoms if a.factor in hazard.cause.associations), None
            )
            if link is None:
                covariates[name] = column
            else:
                require(len(atoms) == 1 and link in links, f"the term {name}")
                associations[links.index(link)] = name
        chosen, omega = sorted(associations), list(covariates)
        eta, C = [associations[k] for k in chosen], np.reshape(list(covariates.values()), (len(omega), len(stop))).T
        self._vector("omega", omega)
        self._vector(symbol, eta)
        self.data |= {
            "n_omega": len(omega),
            "C": C,
            f"n_{symbol}": len(eta),
            "association": np.eye(len(links))[:, chosen],
        }
        self.data |= {"omega_centring": self.priors.centring(omega), "omega_prior": self.priors.student_t(omega)}
        self.data[f"{symbol}_prior"] = self.priors.student_t(eta)
        # A default prior defines the typical subject. Otherwise any will do, as it only helps the sampler.
        means = dict(zip(omega + eta, [*C.mean(axis=0), *(typical_links[k] for k in chosen)], strict=True))
        centre = self.priors.row(hazard.baseline_names[0][0]).centring or means
        self.data["typical"] = np.array([centre[name] for name in means])
        return list(means)

    def _weibull(self, coefficients: list[str]) -> None:
        log_rate, shape = self.hazard.baseline_names[0]
        self._scalar("nu", shape)
        self.names["log_lambda"] = log_rate
        log_time = self.priors.row(log_rate).centring.get(shape, 0.0)
        self.data |= {"typical_time": np.exp(log_time), "log_nu_prior": self.priors.student_t([shape], "log")}
        self.inits["level"] = self.start[log_rate] + self.start[shape] * log_time + self._typical_risk(coefficients)

    def _robust(self) -> str:
        weights = [
            ("phi", "t_effects", "scaled_log_V", DF, self.effects_kind == "t", self.data["n"]),
            (
                "delta",
                "t_errors",
                "scaled_log_W",
                f"{self.trajectory.marker.name}.df",
                self.errors == "t",
                self.data["N"],
            ),
        ]
        for symbol, switch, weight, name, is_t, count in weights:
            self.data[switch] = is_t
            self.data[f"{symbol}_prior"] = self.priors.degrees_of_freedom(name) if is_t else [1.0, 0.0, 2.0, 100.0]
            self._vector(symbol, [name] * is_t)
            lower, upper = self.data[f"{symbol}_prior"][2:]
            if is_t and not lower < self.start[name] < upper:
                self.inits[symbol] = [(lower + upper) / 2]
            self.inits[weight] = np.zeros(count * is_t)
        return "robust.stan"

    def _drift(self, drift: Drift, path: Array) -> str:
        """A `path` without columns starts at zero."""
        if not (transient := drift.transient) or drift.fixed_range:
            raise NotCovered("a drift with a fixed range or without a transient")
        symbols = {"tau": drift.name, "rho": drift.range_name, "share": transient.share_name, "r": transient.range_name}
        for symbol, name in symbols.items():
            self._scalar(symbol, name)
        rho, share, r = (self.priors.row(symbols[symbol]) for symbol in ("rho", "share", "r"))
        is_uniform = share.prior and share.prior.family == "uniform" and not share.lower
        require(is_uniform, f"the prior {self.priors.table.described[share.name]} for {share.name}")
        self.data |= {"K": len(drift), "knot": drift.knots, "tau_prior": self.priors.student_t([drift.name])}
        self.data["log_range_prior"] = self.priors.student_t([rho.name, r.name], "log")
        self.data |= {"least_rho": rho.lower, "r_bounds": [r.lower, r.upper], "most_share": share.upper}
        self._rule(PIECE_NODES, CROWDING)
        walk = np.pad(path, ((0, 0), (1, len(drift) - path.shape[1])))
        decay = np.exp(-np.diff(drift.knots) / self.inits["rho"])
        sd = self.inits["tau"] * np.sqrt(self.inits["rho"] / 2 * (1 - decay**2))
        self.inits["shock"] = (walk[:, 1:] - decay * walk[:, :-1]) / sd
        return "drift.stan"

    def _piecewise(self, coefficients: list[str]) -> str:
        (log_rates,), cut = self.hazard.baseline_names, self.hazard.baseline.breaks
        self.data |= {"K": len(log_rates), "cut": cut, "piece": 1 + (self.data["T"][:, None] > cut).sum(axis=1)}
        self._rate_priors(log_rates)
        self._rule(PIECE_NODES, 1)
        self.names |= {f"log_lambda[{k + 1}]": name for k, name in enumerate(log_rates)}
        self.inits["level"] = np.array([self.start[name] for name in log_rates]) + self._typical_risk(coefficients)
        return "piecewise.stan"

    def _cox(self) -> str:
        entry, stop, process = self.data["entry"], self.data["T"], self.priors.table.processes[self.hazard.prefix]
        times, events = np.unique(stop[self.data["event"] == 1], return_counts=True)
        self.data |= {"K": len(times), "s": times, "c": process.rate, "dLambda_star": process.shape / process.rate}
        self.data["prior_on_level"] = bool(self.priors.row(self.hazard.baseline_names[0][0]).centring)
        at_risk = np.searchsorted(np.sort(entry), times) - np.searchsorted(np.sort(stop), times)
        self.inits["level"] = np.log(events / at_risk)
        return "cox.stan"

    def _line_in_time(self, design: Design) -> tuple[Array, Array]:
        """Each subject's row at time zero and its slope, if that gives the design at the visits and in follow-up."""
        end = max(self.data["T"].max(), abs(self.visits.time).max())
        first, last = (self._finite(design, self.everyone, time) for time in (0.0, end))
        slope = (last - first) / end
        require(not design.kinks(self._frame(self.everyone, 0.0), self.trajectory.time), _BENT)
        probes = [(self.everyone, share * self.data["T"]) for share in (0.1, 0.37, 0.71, 1.0)]
        for subject, time in [(self.visits.measurements.subject, self.visits.time), *probes]:
            gap = self._finite(design, subject, time) - first[subject] - slope[subject] * time[:, None]
            require((abs(gap) <= 1e-10 * np.maximum(abs(first), abs(last)).max(axis=0)).all(), _BENT)
        return first, slope

    def _finite(self, design: Design, subject: Array, time: Array | float) -> Array:
        try:
            return design.matrix(self._frame(subject, time))
        except InputError:  # such as log(time) at zero, where the fit itself never looks
            raise NotCovered(_BENT) from None

    def _is_decay(self) -> bool:
        marker, time = self.trajectory.marker, self.visits.time
        assert isinstance(marker, Curve)
        if len(marker.parameters) != 3:
            return False
        phi = np.random.default_rng(0).normal(size=(3, len(time))) - [[0], [0], [np.log(abs(time).max() or 1)]]
        with np.errstate(all="ignore"):
            found = marker.expression.value(time, list(phi))
        return np.allclose(found, np.exp(phi[0]) + np.exp(phi[1]) * np.exp(-np.exp(phi[2]) * time), rtol=1e-12, atol=0)

    def _frame(self, subject: Array, time: Array | float) -> Frame:
        times = np.zeros(len(subject)) + time
        return self.trajectory.frame(self.cohort.marker_covariates, subject, times, times)

    def _scale_priors(self) -> None:
        self.data["lkj_shape"] = self.priors.lkj_shape()
        self.data["sigma_prior"] = self.priors.student_t([self.sigma])
        self.data["sd_prior"] = self.priors.student_t(self.priors.table.distribution.sd_names)

    def _rate_priors(self, log_rates: list[str]) -> None:
        self.data["log_lambda_prior"] = self.priors.student_t(log_rates)
        self.data["prior_on_level"] = self.priors.on_level(log_rates)

    def _rule(self, count: int, power: int) -> None:
        nodes, weights = np.polynomial.legendre.leggauss(count)
        x = (nodes + 1) / 2
        self.data |= {"n_nodes": count, "rule": np.column_stack([x**power, weights / 2 * power * x ** (power - 1)])}

    def _typical_risk(self, coefficients: list[str]) -> float:
        return float(self.data["typical"] @ [self.start[name] for name in coefficients])

    def _scalar(self, symbol: str, name: str) -> None:
        self.names[symbol], self.inits[symbol] = name, self.start[name]

    def _vector(self, symbol: str, names: Sequence[str]) -> None:
        self.names |= {f"{symbol}[{j + 1}]": name for j, name in enumerate(names)}
        self.inits[symbol] = [self.start[name] for name in names]
