import matplotlib
import pytest
from hypothesis import HealthCheck, settings

import jmstan as jm
from jmstan.stan.engines.stanli_engine import claim_tape
from tests.models import pbc_model

claim_tape()  # before a test module imports stanli, which would send every fit to a child process
matplotlib.use("agg")
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def pbc():
    return jm.datasets.pbc()


@pytest.fixture(scope="session")
def normal_fit():
    return pbc_model(priors="asar").fit(*jm.datasets.pbc(), seed=1)


@pytest.fixture(scope="session")
def robust_fit():
    model = pbc_model("value(bili) + slope(bili)", effects="t", errors="t", priors="asar")
    return model.fit(*jm.datasets.pbc(), seed=1)
