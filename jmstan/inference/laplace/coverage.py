"""What the method covers. It lists what it knows, so a feature added elsewhere is refused until it is added here."""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any

import numpy as np

from jmstan.inference.laplace.block import Integrand
from jmstan.inference.laplace.marginal import Evaluation, Marginal
from jmstan.model.likelihood import Likelihood
from jmstan.spec.model import Specification
from jmstan.support.errors import InputError

_MARKER = "formula family trials levels lower_limit upper_limit before_followup"
_PARAMETER = "name role start unit prior lower upper centring prior_is_centred"
KNOWN = {
    "Specification": "markers event time baseline effects errors priors independent_markers dates lab entry",
    "Marker": f"{_MARKER} sigma parameters start",
    "LinearFormula": "label fixed random drift offset",
    "Cause": "name entry exit status terms strata associations offset functions censoring upper",
    "Parameter": f"{_PARAMETER} fixed shrunk_by information exposure",
    "Likelihood": "size distribution markers exposures events drifts",
    "MarkerTerm": "family data signal time transient log_sigma",
    "Predictor": "subject columns products loadings shares curves paths functions",
}
AGREEMENT = 1e-4  # of a subject's log density, relative where that is large


def check_model(model: Specification) -> None:
    if model.is_binary:
        raise InputError('A binary outcome is fitted in two stages: use method="two-stage". For times write Surv().')
    _check_fields("Specification", [model])
    _check_fields("Marker", model.marker_list)
    _check_fields("LinearFormula", [part for marker in model.marker_list for part in marker.parts])
    _check_fields("Cause", model.causes)


def check_density(marginal: Marginal, near: Evaluation) -> None:
    """The first block's integrand must be the joint density as the rest of the package has it."""
    posterior, layout, rows = marginal.posterior, marginal.layout, marginal.layout.blocks[0].rows
    cohort, parameters = posterior.cohort.take(np.r_[rows]), marginal.coordinates.at(near.point).parameters
    likelihood = Likelihood.of_outcomes(posterior.frozen, cohort, layout.nodes, layout.guide)
    _check_fields("Parameter", posterior.table.rows)
    _check_fields("Likelihood", [likelihood])
    _check_fields("MarkerTerm", likelihood.markers)
    _check_fields("Predictor", [exposure.predictor for exposure in likelihood.exposures])
    # Jumps of 1 add nothing to the events' terms, where the integrand leaves them out.
    jumps = {place: np.ones(len(values)) for place, values in near.jumps.items()}
    with np.errstate(all="ignore"):
        integrand = Integrand(layout.blocks[0], parameters, near.stand_in.take(rows), marginal.rule)
        ours = integrand.joint(marginal.time_weights(jumps)) - integrand.log_volume[:, None]
        named = {marginal.cox[place].name: values[None] for place, values in jumps.items()}
        theirs = likelihood.log_joint(parameters | named, integrand.effects[..., None])[..., 0]
        agrees = np.isclose(ours - marginal.rule.log_weights, theirs, AGREEMENT, AGREEMENT) | (theirs < -1e6)
    if np.median(agrees, axis=1).min() < 1:
        raise refusal("a term of this model's likelihood")


def refusal(what: str) -> InputError:
    return InputError(f'method="laplace" does not cover {what}. Use method="nuts".')


def _check_fields(kind: str, values: Iterable[Any]) -> None:
    for value in values:
        for field in (field for field in fields(value) if field.name not in KNOWN[kind].split()):
            if isinstance(given := getattr(value, field.name), np.ndarray) or given:
                raise refusal(f"this model's {field.name.replace('_', ' ')}")
