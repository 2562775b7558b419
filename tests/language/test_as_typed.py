"""An expression has the same values in a formula, in a variable and in NumPy."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import simkit
from simkit.design.batch import Batch
from simkit.design.layout import make_layout
from simkit.language.formulas import parse_formula
from simkit.language.terms import find_term

# Each operator with its precedence, so that an expression is typed with only the brackets that it needs.
BINARY = {
    "or": (1, np.logical_or), "and": (2, np.logical_and), "<": (4, np.less), ">=": (4, np.greater_equal),
    "+": (5, np.add), "-": (5, np.subtract), "*": (6, np.multiply), "/": (6, np.divide),
    "//": (6, np.floor_divide), "%": (6, np.mod), "^": (8, np.power), "**": (8, np.power),
}  # fmt: skip
UNARY = {"exp": np.exp, "abs": np.abs, "sqrt": np.sqrt, "log": np.log, "floor": np.floor}
COLUMNS = dict(
    zip(["a", "µg", "class", "body mass"], np.random.default_rng(0).uniform(0.5, 3, (4, 6)), strict=True)
)


def random_expression(rng, depth):
    """Give its text, its precedence and its values."""

    def operand(least):
        text, precedence, values = random_expression(rng, depth - 1)
        return (f"({text})" if precedence < least or rng.random() < 0.1 else text), values

    kind = rng.random()
    if depth == 0 or kind < 0.1:
        if rng.random() < 0.3:
            number = rng.choice([0.5, 2, 3, 1.25]).item()
            return f"{number:g}", 9, np.full(6, number)
        name = rng.choice(list(COLUMNS)).item()
        return (f"`{name}`" if " " in name or rng.random() < 0.2 else name), 9, COLUMNS[name]
    if kind < 0.2:
        text, values = operand(7)
        return f"-{text}", 7, -values
    if kind < 0.35:
        name, (text, values) = rng.choice(list(UNARY)).item(), operand(0)
        return f"{name}({text})", 9, UNARY[name](values)
    symbol = rng.choice(list(BINARY)).item()
    precedence, function = BINARY[symbol]
    left, first = operand(precedence + (precedence in (4, 8)))  # powers group from the right
    right, second = operand(7 if precedence == 8 else precedence + 1)
    space = " " * (symbol.isalpha() or int(rng.integers(2)))
    values = np.where(np.isfinite(first + second), function(first, second), np.nan)
    return f"{left}{space}{symbol}{space}{right}", precedence, values


def test_random_expressions(toy):
    rng, checked = np.random.default_rng(1), 0
    batch = Batch({name: values[None] for name, values in COLUMNS.items()}, np.array([6]))
    literal = {name: values.tolist() for name, values in COLUMNS.items()}
    while checked < 300:
        with np.errstate(all="ignore"):
            text, _, expected = random_expression(rng, 4)
        if not np.isfinite(expected).all() or np.ptp(expected) == 0:
            continue
        checked += 1
        layout = make_layout(parse_formula(f"y ~ 0 + I({text})"), batch)
        np.testing.assert_allclose(layout.matrix(batch)[0, 0], expected, 1e-9, 1e-9, err_msg=text)
        assert find_term(f"I({text})", layout.terms) == 0
        drawn = toy(literal | {"x": text, "y": "bernoulli(0.5)"}).dataset().x
        np.testing.assert_allclose(drawn, expected, 1e-9, 1e-9, err_msg=text)


def test_a_caret_is_a_power_in_a_study():
    summary = simkit.run(Path(__file__).parents[1] / "faults/caret.yaml", jobs=1, progress=False).summary
    assert summary["mean"][0] == summary["mean"][1] and abs(summary.bias[0]) < 4 * summary.bias_mcse[0]


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("I(x^(1/2))", lambda data: np.sqrt(data.x)),
        ("I(x/((µg/100)^2))", lambda data: data.x / (data["µg"] / 100) ** 2),
        ("I(µg/10)", lambda data: data["µg"] / 10),
        ("log(`class`)", lambda data: np.log(data["class"])),
        ("I(g in ['18–44'])", lambda data: data.g == "18–44"),
    ],
)
def test_a_term_is_fitted_as_typed(term, values):
    rng = np.random.default_rng(2)
    data = pd.DataFrame({name: rng.uniform(1, 3, 60) for name in ("x", "µg", "class")})
    data = data.assign(g=rng.choice(["18–44", "45+"], 60), y=rng.integers(2, size=60))
    plain = simkit.fit("y ~ v", data.assign(v=values(data)))
    np.testing.assert_allclose(simkit.fit(f"y ~ {term}", data).table.estimate, plain.table.estimate)
