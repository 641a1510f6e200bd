"""What Python and the fast program assume of each other fails loudly when it is broken."""

from dataclasses import replace

import numpy as np
import pytest
import stanli

from jmstan.components.families.normal import Normal
from jmstan.components.priors import Prior
from jmstan.inference.nuts.posterior import StanPosterior
from jmstan.inference.nuts.stan_data import parameter_data
from jmstan.stan.engines.base import STATISTICS, Run, as_json
from jmstan.stan.schema import Field, Schema
from jmstan.stan.source import FAST, option_number, read_program
from tests.stan.test_log_density import set_up


@pytest.fixture(scope="module")
def poisson():
    return set_up("poisson")


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"N": [0, 2.5]}, TypeError, "N as integers"),
        ({"ee": [1.0]}, ValueError, r"ee with the shape \(2,\)"),
        ({"n_frees": 3}, LookupError, "undeclared.*n_frees"),
    ],
)
def test_data_must_match_the_data_block(poisson, change, error, words):
    with pytest.raises(error, match=words):
        as_json(poisson[1] | change)


def test_a_missing_field_is_named(poisson):
    with pytest.raises(LookupError, match=r"lack \['trials'\]"):
        as_json({name: value for name, value in poisson[1].items() if name != "trials"})


def test_types_and_padding_come_from_the_declaration_and_not_the_name():
    size = Field(True, ())
    schema = Schema({"k": size, "m": size, "x_at": Field(False, ("k", "m")), "plain": Field(True, ("k", "2 * m - 1"))})
    data = schema.checked(schema.padded({"x_at": [[0.5, 2], []], "plain": [[3.0], [4, 5, 6]]}, {}))
    assert {name: np.asarray(x).tolist() for name, x in data.items()} == {
        "k": 2,
        "m": 2,
        "x_at": [[0.5, 2], [0, 0]],
        "plain": [[3, 1, 1], [4, 5, 6]],
    }
    assert data["plain"].dtype == int


def test_unknown_names_are_refused_in_python(poisson, monkeypatch):
    posterior = poisson[0]
    with pytest.raises(LookupError, match=r"no parameter 'bili\.df'"):
        posterior.table.position("bili.df")
    first, *rest = posterior.table.rows
    with pytest.raises(LookupError, match="no line for laplace_prior"):
        parameter_data(replace(posterior.table, rows=(replace(first, prior=Prior("laplace", (0, 1))), *rest)))
    with pytest.raises(LookupError, match="no line for weibull_baseline"):
        option_number("family", "weibull_baseline")
    monkeypatch.setattr(Normal, "stan_function", "absent_marker")
    with pytest.raises(LookupError, match="no line for absent_marker"):
        StanPosterior.of(posterior.frozen, posterior.cohort).all_gaussian  # noqa: B018


@pytest.mark.parametrize("field", ["family", "prior_family", "prior_on", "baseline", "curve_of"])
def test_unknown_numbers_stop_stan(poisson, field):
    _, data, points = poisson
    with pytest.raises(RuntimeError):
        wrong = as_json(data | {field: np.full(len(data[field]), 99)})
        stanli.Model(stan_code=read_program(FAST), data=wrong).log_prob_grad(points[0])


def test_output_is_found_by_each_variables_own_name():
    names = ["lp__", "b[1,1]", "b[2,1]", "b_more[1]", "theta[1]", "added", "u[1]", "u[2]", "u[3]"]
    values, statistics = np.arange(9.0).reshape(1, 1, 9), dict.fromkeys(STATISTICS, 0)
    run = Run.from_columns(names, values, statistics)
    assert [x.ravel().tolist() for x in (run.effects, run.theta, run.position)] == [[1, 2], [4], [6, 7, 8]]
    with pytest.raises(KeyError, match="theta"):
        Run.from_columns([name.replace("theta", "other") for name in names], values, statistics)
