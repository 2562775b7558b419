import math
import random

import numpy as np
import pytest

from simkit import SimkitError
from simkit.language.expressions import parse
from simkit.language.parsing import SPECIAL

ALL = frozenset(SPECIAL)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-2^2", -4),
        ("2 * 3^2", 18),
        ("2^3^2", 512),
        ("010 + 1e-1 + .5", 10.6),
        ("−0.5 × 2", -1),
        ("1e−3", 0.001),
        ("lambda + body.mass + `a b`", 6),
        ("1 < lambda + 1 < 3", 1),
        ("3 if kind == “odd” else 4", 3),
        ("kind in ['odd', 'even'] and not 0", 1),
        ("expit(logit(0.2)) + odds(0.75)", 3.2),
        ("clip(5, 0, 1) + min(1, 2, 0) + round(2.567, 1)", 3.6),
        ("missing(gap) or gap > 1", 1),
        ("0 and gap", 0),
    ],
)
def test_value(text, value):
    values = {"lambda": 1, "body.mass": 2, "a b": 3, "kind": "odd", "gap": math.nan}
    assert parse(text).evaluate(values) == pytest.approx(value)
    assert parse(text).bind(values).root == pytest.approx(value)


def test_comparison_with_a_missing_value_is_missing():
    x = np.array([0, 2, np.nan])
    for text in ("x > 1", "not x <= 1", "1 if x > 1 else 0", "x > 1 and 1", "x > 1 or 0"):
        np.testing.assert_array_equal(parse(text).evaluate({"x": x}), [0, 1, np.nan])


NA = math.nan


@pytest.mark.parametrize(
    ("text", "in_r"),
    [
        ("p == YES or q == YES", [1, 1, 1, 1, 0, NA, 1, NA, NA]),
        ("p == YES and q == YES", [1, 0, NA, 0, 0, 0, NA, 0, NA]),
        ("not p != YES", [1, 1, 1, 0, 0, 0, NA, NA, NA]),
        ("p == q", [1, 0, NA, 0, 1, NA, NA, NA, NA]),
        ("p in [YES]", [1, 1, 1, 0, 0, 0, NA, NA, NA]),
        ("where(p == YES, 2, q == YES)", [2, 2, 2, 1, 0, NA, NA, NA, NA]),
        ("where(p == YES, 'a', 'b') == 'a'", [1, 1, 1, 0, 0, 0, NA, NA, NA]),
        ("missing(p)", [0, 0, 0, 0, 0, 0, 1, 1, 1]),
    ],
)
@pytest.mark.parametrize("values", [[1.0, 0.0, NA], ["yes", "no", None], ["yes", "no", NA]])
def test_logic_with_missing_values_is_as_in_r(text, in_r, values):
    column = np.array(values, dtype=object if "yes" in values else float)
    expression = parse(text.replace("YES", repr(values[0])))
    np.testing.assert_array_equal(expression.evaluate({"p": column.repeat(3), "q": np.tile(column, 3)}), in_r)


def test_constants_are_worked_out_as_on_paper():
    assert math.ceil(21 / 0.35) == 61
    assert parse("ceil(21 / p)").bind({"p": 0.35}).root == 60
    assert parse("0.1 + 0.2 == 0.3").bind({}).root == 1
    assert parse("log(2)").bind({}).root == math.log(2)


def test_spelling_does_not_matter():
    one = parse("normal(sd = 0.1*3, mean=m) if m < 5 else t(3)", ALL).bind({"m": 2})
    assert one == parse("normal(2.0, .3)", ALL).bind({})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').system('true')", "cannot read"),
        ("open('f')", "unknown function 'open'"),
        ("x[0]", "cannot read"),
        ("[i for i in x]", "cannot read"),
        ("lgo(2)", "Did you mean 'log'"),
        ("plogis(2)", "Write expit"),
        ("c(30, 60)", r"Write \[1, 2, 3\]"),
        ("30, 60", "square brackets"),
        ("0,5", "decimal point"),
        ("normal(0,5, 1)", "decimal comma"),
        ("normal(0, sigma=1)", "unknown parameter 'sigma'"),
        ("a & b", "`and`"),
        ("1 # 2", "cannot read"),
        ("(" * 150 + "-" * 150 + "1" + ")" * 150, "nested"),
        ("1+" * 20_000, "limit"),
        ("'a' + 1", "label"),
    ],
    ids=lambda value: value[:20],
)
def test_refusal(text, message):
    with pytest.raises(SimkitError, match=message):
        parse(text, ALL).bind({})


def test_mangled_expressions_give_a_value_or_a_clear_error():
    rng = random.Random(1)
    pieces = [
        *"()[],=+-*/^%<>!.:'\"` \n\0{}@;é²",
        " if ",
        " else ",
        " in ",
        " not ",
        " and ",
        "x",
        "g",
        "1",
        "1e999",
    ]
    pieces += [
        "log(",
        "round(",
        "where(",
        "normal(",
        "clip(",
        "missing(",
        "[1, 2]",
        "[]",
        "'a'",
        "**",
        "==",
        ")",
    ]
    seeds = [
        "round(x / 3, 1) if g == 'a' else max(x, 2)",
        "x in [1, 2] or missing(x)",
        "clip([1, 2, 3] * x, 0, 1)",
    ]
    outcomes = set()
    for _ in range(6000):
        text = rng.choice(seeds)
        for _ in range(rng.randint(1, 3)):
            cut = rng.randrange(len(text) + 1)
            text = text[:cut] + rng.choice(pieces) + text[cut + rng.randrange(4) :]
        try:
            parse(text, ALL).bind({"g": "a"}).evaluate({"x": np.arange(3.0)})
            outcomes.add("value")
        except SimkitError:
            outcomes.add("error")
    assert outcomes == {"value", "error"}
