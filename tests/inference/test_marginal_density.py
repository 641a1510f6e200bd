"""The marginal density and its slope, for every model in tests/options.py."""

from dataclasses import replace

import numpy as np
import pytest

from jmstan.data.reading import read_cohort
from jmstan.inference.laplace.coverage import check_density, check_model
from jmstan.inference.laplace.marginal import Marginal
from jmstan.inference.posterior import Posterior
from jmstan.model.frozen import freeze
from tests.options import MODELS, tables_for
from tests.stan.test_log_density import log_prior


def set_up(model, size=24):
    """At a point with associations, off the pilot's."""
    cohort = read_cohort(model, *tables_for(model, size))
    posterior, rng = Posterior.of(freeze(model, cohort), cohort), np.random.default_rng(1)
    marginal = Marginal.of(posterior, 4, rng).at_level(3 if posterior.frozen.width < 5 else 5)
    units = marginal.coordinates.units
    point = posterior.table.unconstrain(posterior.pilot.parameters) + rng.normal(0, 0.05, len(units)) * units
    top = marginal.start(point)
    coordinates, point = marginal.coordinates.adapted(point, top.information)
    marginal = replace(marginal, coordinates=coordinates)
    return marginal, marginal.settle(point, top)


@pytest.mark.parametrize("name", MODELS)
def test_integrand_is_the_joint_density_and_slope_is_its_derivative(name):
    check_model(MODELS[name])
    marginal, top = set_up(MODELS[name])
    check_density(marginal, top)
    here, rng = marginal.evaluate(top.point, top), np.random.default_rng(2)
    sd = (np.diag(top.information) + marginal.coordinates.units**-2) ** -0.5
    for step in 1e-5 * sd * rng.choice([-1, 1], (2, len(sd))):
        difference = marginal.evaluate(top.point + step, here).height - here.height
        # The slope is corrected for the rule's error and the height is not, so they agree only to that error.
        assert difference / 1e-5 == pytest.approx(step @ here.slope / 1e-5, abs=0.03)

    # The prior, against SciPy's on the user's scale.
    posterior, coordinates = marginal.posterior, marginal.coordinates
    points = top.point + rng.normal(0, 0.1, (2, len(sd))) * coordinates.units
    parameters, ours = coordinates.constrain(points)
    jacobians = [np.linalg.slogdet(coordinates.at(point).jacobian[: len(sd)])[1] for point in points]
    assert np.ptp(ours - jacobians - log_prior(posterior, parameters)) < 1e-4
