"""Terms multiply out as in formulaic, and too many are refused before they are listed."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from formulaic.parser.types import Term
from numpy.testing import assert_allclose

import mle_jax as mle

NAMES = [f"x{k}" for k in range(90)]
NUMBERS = dict(zip(["y", *NAMES], np.random.default_rng(0).normal(size=(91, 30)), strict=True))


def joined(symbol, start, stop):
    return f"({symbol.join(NAMES[start:stop])})"


@pytest.mark.parametrize(
    "terms",
    [
        joined("*", 0, 20),
        joined("*", 0, 20) + " - x0",
        ":".join(joined("+", k, k + 2) for k in range(0, 40, 2)),
        joined("*", 0, 10) + ":" + joined("*", 10, 20),
        "x30 / " + joined("*", 0, 20),
        joined("*", 0, 20) + " %in% x30",
        joined("+", 0, 15) + "**5",
        joined("+", 0, 20) + "^20",
        ".**2",
        ".:.:.:.",
        ". * . * .",
        f"x0 + ({joined('*', 0, 20)} | x30)",
    ],
    ids=lambda terms: terms[-20:],
)
def test_too_many_terms_are_refused_before_they_are_listed(terms, monkeypatch):
    products, multiply = [], Term.__mul__
    monkeypatch.setattr(Term, "__mul__", lambda *pair: products.append(1) or multiply(*pair))
    with pytest.raises(mle.InputError, match="The limit is 2,000 columns"):
        mle.models.linear(f"y ~ {terms}", NUMBERS)
    assert len(products) < 20_000


def test_one_term_of_many_factors_is_refused():
    with pytest.raises(mle.InputError, match="The limit is 2,000 columns"):
        mle.design(":".join(f"C({name} > 0)" for name in NAMES[:20]), NUMBERS)


def test_terms_that_are_removed_do_not_count():
    design = mle.design(f"{joined('*', 0, 11)} - x0:{joined('*', 1, 11)}", NUMBERS)
    assert len(design.names) == 2**11 - (2**10 - 1)


def test_factors_lose_the_levels_that_they_do_in_formulaic():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.choice(["u", "v", "w"], 30) for name in "abcd"})
    frame = frame.assign(x=rng.normal(size=30), z=rng.normal(size=30))
    for _ in range(15):
        sets = {frozenset(rng.choice([*"abcdxz"], rng.integers(1, 6))) for _ in range(5)}
        terms = [":".join(rng.permutation(each)) for each in sorted(map(sorted, sets))]
        formula = rng.choice(["", "0 + ", "2:"]) + " + ".join(terms)
        expected, design = formulaic.model_matrix(formula, frame), mle.design(formula, frame)
        assert design.names == tuple(expected.columns)
        assert_allclose(design.x, expected)
