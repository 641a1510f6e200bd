import json

import msgspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jmstan as jm
from jmstan.data.columns import read_column
from jmstan.formula.design import Design, learn_shape
from jmstan.formula.evaluate import Memory
from jmstan.formula.frame import Frame
from jmstan.formula.syntax import parse
from jmstan.formula.terms import expand
from tests.models import LINE, REFERENCE, pbc_model

MATRICES = json.loads((REFERENCE / "model_matrices.json").read_text())["matrices"]
TRAIN = {
    "t": [0, 0.5, 1.25, 2, 3.5, 5, 8, 9],
    "g": list("abcabcab"),
    "h": list("xxyyxyyx"),
    "alk.phos": [3, 1, 4, 1, 5, 9, 2, 6],
}
NEW = {"t": [-1, 2.5, 12], "g": list("cab"), "h": list("yxy"), "alk.phos": [2, 7, 1]}


def frame(columns):
    table = pd.DataFrame(columns)
    return Frame({name: read_column(table[name], table.index) for name in table}, table.index.to_numpy(), table.index)


def design(formula):
    result = Design(expand(parse(formula))[0], Memory())
    for factor in result.factors:
        result.memory.shapes[str(factor)] = learn_shape(factor, frame(TRAIN), result.memory)
    return Design(result.terms, msgspec.json.decode(msgspec.json.encode(result.memory), type=Memory))


@pytest.mark.parametrize("formula", MATRICES)
def test_designs_for_new_data_are_those_of_r(formula):
    np.testing.assert_allclose(design(formula).matrix(frame(NEW)), MATRICES[formula], atol=1e-8)


@pytest.mark.parametrize(
    "formula",
    [
        "ns(t, 3) * h",
        "bs(t, 5)",
        "poly(t, 3)",
        "I(t^2):g",
        "log(t + 2) + sqrt(t + 2)",
        "pmax(t - 2, 0) + abs(t - 3)",
        "scale(exp(-t))",
        "ns(log(t + 2), 2)",
    ],
)
def test_slopes_are_derivatives(formula):
    built, at = design(formula), frame(NEW)
    above, below = (built.matrix(at.assign("t", at.columns["t"] + step)) for step in (1e-6, -1e-6))
    np.testing.assert_allclose(built.slope(at, "t"), (above - below) / 2e-6, atol=1e-6)


@pytest.mark.parametrize("formula", ["ns(t, 3)", "bs(t, 5)"])
def test_splines_have_linear_tails(formula):
    far = design(formula).matrix(frame({"t": [10, 20, 30, -5, -10, -15]}))
    np.testing.assert_allclose(np.diff(far.reshape(2, 3, -1), 2, axis=1), 0, atol=1e-9)


def test_columns_are_named_for_their_terms():
    assert design("ns(t,2) + g:alk.phos + I(t^2)").names == (
        *("Intercept", "ns(t, 2)[1]", "ns(t, 2)[2]", "I(t^2)"),
        *("g[a]:alk.phos", "g[b]:alk.phos", "g[c]:alk.phos"),
    )


TERMS = st.recursive(
    st.sampled_from("abcd"),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("+*:"), inner),
    max_leaves=6,
)


@given(TERMS, TERMS)
def test_term_algebra_agrees_with_formulaic(kept, removed):
    from formulaic import Formula

    text = f"{kept} - {removed}"
    theirs = {frozenset(factor.expr for factor in term.factors) - {"1"} for term in Formula(text)}
    assert {frozenset(map(str, term)) for term in expand(parse(text))[0]} == theirs


@given(st.text("ab1. ()+-*/^:|~,=!'`<_", max_size=14))
def test_any_text_is_a_model_or_a_clear_error(text):
    try:
        model = pbc_model(markers=f"{LINE} + {text}")
    except jm.InputError as error:
        assert str(error).endswith((".", "?"))
    else:
        assert model.id == "id"


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("__import__('os').system('touch pwned')", "not allowed"),
        ("I(year.__class__)", "not allowed"),
        ("I((year).real)", "Cannot read"),
        ("I(lambda x: x)", "Cannot read"),
        ("eval('1')", "Unknown function 'eval'"),
        ("np.log(year)", "Did you mean 'log'"),
        ("year[0]", "not allowed"),
        ("I(year - year.mean())", "depends on which other subjects"),
        ("I(year - mean(year))", "depends on which other subjects"),
        ("ns(year, knots = age)", "only numbers or text"),
        ("ns(year, dff = 3)", "Did you mean 'df'"),
        ("year^2", r"write I\(year\^2\)"),
        ("2 * year", "inside I"),
        ("(year | centre)", "takes slopes"),
        ("*".join("abcdefghijklmnopqrstuvwxyz"), "limit"),
        ("(" * 500 + "a" + ")" * 500, "nests"),
        ("a + " * 2000 + "a", "limit"),
    ],
)
def test_bad_formula_text_is_refused_when_the_model_is_made(term, message):
    with pytest.raises(jm.InputError, match=message):
        pbc_model(markers=f"{LINE} + {term}")
