import formulaic
import numpy as np
import pandas as pd
import pytest

from simkit import SimkitError
from simkit.design.batch import Batch
from simkit.design.layout import make_layout
from simkit.language.formulas import parse_formula
from simkit.language.terms import term_key

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "y": rng.integers(0, 2, 60),
        "x": rng.normal(size=60),
        "z": rng.uniform(1, 2, 60),
        "g": rng.integers(0, 3, 60),
        "h": rng.integers(1, 3, 60),
        "kind": pd.Series(rng.choice(["b", "a", "c"], 60), dtype=object),
        "body mass": rng.normal(size=60),
    }
)
COLUMNS = {
    name: np.array(each, dtype=object if name == "kind" else float)[None] for name, each in FRAME.items()
}
BATCH = Batch(COLUMNS, np.array([60]))


@pytest.mark.parametrize(
    "right",
    [
        "x * z + I(z**2) + log(z) + scale(x) + `body mass`",
        "C(g) * kind * x",
        "0 + C(g) + kind",
        "C(g):C(h)",
        "C(g):C(h):kind - 1",
        "x:C(g) + C(h)/kind",
        "(x + z + C(h))**2 - x:z",
        "C(g, levels=[2, 0, 1])",
    ],
)
def test_columns_match_formulaic(right):
    design = make_layout(parse_formula(f"y ~ {right}"), BATCH).design(BATCH)
    expected = formulaic.model_matrix(right, FRAME)
    assert list(design.terms) == list(expected.columns)
    np.testing.assert_allclose(design.X[0].T, expected.to_numpy(float), atol=1e-12)


def test_caret_offset_and_strata():
    formula = parse_formula("I(x > 0) ~ I(z^2 + 1) + offset(log(z)) + strata(g, kind)")
    design = make_layout(formula, BATCH).design(BATCH)
    np.testing.assert_allclose(design.X[0, 1], FRAME.z**2 + 1)
    np.testing.assert_allclose(design.offset[0], np.log(FRAME.z))
    np.testing.assert_array_equal(design.y[0], FRAME.x > 0)
    np.testing.assert_array_equal(design.strata[0], FRAME.groupby(["g", "kind"]).ngroup())


def test_a_block_stands_for_its_columns():
    blocks = {"x": ["x1", "x2", "x3"], "none": []}
    formula = parse_formula("y ~ x - x2 + none + scale(x):z", blocks)
    names = [":".join(factor.name for factor in term) for term in formula.terms]
    assert names == ["x1", "x3", "scale(x1):z", "scale(x2):z", "scale(x3):z"]


@pytest.mark.parametrize(("size", "terms"), [(0, 0), (1, 1), (3, 6)])
def test_the_power_of_a_block_crosses_its_columns(size, terms):
    blocks = {"x": [f"x{number + 1}" for number in range(size)]}
    for text in ("y ~ x^2", "y ~ scale(x)^2"):
        assert len(parse_formula(text, blocks).terms) == terms


def test_terms_match_however_they_are_spelt():
    assert term_key("x:z") == term_key("z : x") == term_key("I(x*z)") != term_key("x")
    assert term_key("I(z^2)") == term_key("I(z ** 2)") != term_key("z")
    assert term_key("C(g)[T.1]") == term_key("I(g == 1)") != term_key("C(g, reference=2)[T.1]")
    assert term_key("1:x") != term_key("2:x")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ open('f', 'w')", "unknown function 'open'"),
        ("y ~ {x + z}", r"inside I\(\)"),
        ("y + z ~ x", "one outcome"),
        ("y ~ x + (1 | g)", "random effects"),
        ("y ~ x:offset(z)", "can only be added"),
        ("y ~ " + "*".join("abcdefghijklmnopqrstuvw"), "too many terms"),
        ("y ~ (" + "+".join("abcdefghijklmnopqrstuvw") + ")^40", "too many terms"),
        ("y ~ log(x)", "logarithm"),
        ("y ~ x + z - zz", "nothing to remove"),
        ("y ~ x +", "cannot read"),
        ("y ~ x + x^2", r"leave x as it is.*I\(x\^2\)"),
        ("y ~ x + g:log(z)**2", r"leave log\(z\) as it is"),
        ("y ~ x + (x - 1)^2", r"inside I\(\)"),
        ("y ~ x + x * x", "as it is"),
        ("y ~ x + x:x", "as it is"),
        ("y ~ (x + z)^0.5", "whole number"),
        ("y ~ (x + z)^2^2", "out of place"),
        ("y ~ (1 + x):z", "intercept"),
        ("y ~ x + z + -z", "out of place"),
        ("y ~ x - log(z)", "nothing to remove"),
        ("y ~ x - offset(z)", r"write \+ offset\(-t\)"),
        ("y ~ x + offset(z) - offset(z)", "can only be added"),
        ("y ~ x - strata(g)", "can only be added"),
        ("y ~ x * strata(g)", "can only be added"),
        ("y ~ (x + offset(z))^2", "can only be added"),
        ("y ~ x / offset(z)", "can only be added"),
        ("y ~ x %in% strata(g)", "can only be added"),
        ("y ~ I(g %in% [1, 2])", r"Write `g in \[1, 2\]`"),
        ("y ~ x %o% z", "out of place"),
        ("y ~ body mass", "backticks"),
        ("y ~ .", "name each covariate"),
        ("~ x", "needs one outcome"),
        ("y * y ~ x", "needs one outcome"),
        ("y ~ x ~ z", "one ~"),
        ("y ~ log(x", "brackets do not match"),
        ("y ~ " + "(" * 200 + "x" + ")" * 200, "nested"),
        ("y ~ (x - 60) + z", r"I\(x - 60\)"),
        ("y ~ x / 100", r"inside I\(\)"),
        ("y == 1 ~ x", r"inside I\(\)"),
        ("y ~ factor(g)", r"Write C\("),
        ("y ~ as.factor(g)", r"Write C\("),
        (FRAME, "a formula is text, such as 'y ~ x', not DataFrame"),
    ],
)
def test_refusal(text, message):
    with pytest.raises(SimkitError, match=message):
        make_layout(parse_formula(text), BATCH).design(BATCH)
