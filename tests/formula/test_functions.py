"""Functions of an association, as sums of pieces, against the bases that tests/reference holds to R's."""

import numpy as np
import pandas as pd
import pytest

from jmstan.formula.evaluate import Memory, evaluate
from jmstan.formula.frame import Frame
from jmstan.formula.functions import Function
from jmstan.formula.syntax import Name, parse


def frame(x):
    return Frame({"m": x}, np.arange(len(x)), pd.RangeIndex(len(x)))


@pytest.mark.parametrize(("centre", "spread"), [(0, 1), (500, 40), (-0.002, 0.001)])
@pytest.mark.parametrize(
    "text",
    [
        *("ns(m, 1)", "ns(m, 5)", "bs(m, 5)", "bs(m, 3, degree = 1)", "bs(m, 6, degree = 4)", "ns(abs(m), 2)"),
        *("poly(m, 3)", "poly(m, 2, raw = TRUE)", "scale(m)", "I(3 - m / 10)", "log10(1 + m^2)", "pmin(m, 0.5)"),
    ],
)
def test_values_and_slopes_are_those_of_the_same_term_in_a_covariate(text, centre, spread):
    rng, term, memory = np.random.default_rng(1), parse(text), Memory()
    seen, asked = rng.normal(centre, spread, 200), rng.normal(centre, 4 * spread, 50)
    evaluate(term, frame(seen), memory, learning=True)
    theirs = evaluate(term, frame(asked + 1e-30j), memory).reshape(len(asked), -1)
    function = Function.read(term, Name("m"))
    ours = function.expansion(Memory(bases={str(term): function.learn(seen)} if function.basis else {}))
    eta = rng.normal(size=len(function.columns))
    np.testing.assert_allclose(ours.columns(asked), theirs.real, rtol=1e-7, atol=1e-7)
    np.testing.assert_allclose(ours.value(asked, eta) + ours.constants @ eta, theirs.real @ eta, rtol=1e-7, atol=1e-7)
    np.testing.assert_allclose(ours.slope(asked, eta), theirs.imag @ eta * 1e30, rtol=1e-6, atol=1e-7 / spread)
    assert (ours.line is not None) == (text in ("scale(m)", "I(3 - m / 10)"))
