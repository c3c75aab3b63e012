"""Every public function and method describes its arguments, and has an example that runs."""

import doctest
import inspect
import re

import jax
import jax.numpy as jnp
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from jax.scipy import stats

import mle_jax as mle

# docs/api.md says that the examples take these imports for granted.
IMPORTS = {"jax": jax, "jnp": jnp, "mle": mle, "np": np, "pd": pd, "stats": stats}


def public(owner, path):
    """The public functions in a module or class, and in those that it holds, with their names."""
    for name in getattr(owner, "__all__", None) or dir(owner):
        if name.startswith("_") or not is_ours(member := getattr(owner, name)):
            continue
        if inspect.ismodule(member) or inspect.isclass(member):
            yield from public(member, f"{path}.{name}")
        elif callable(member):
            yield inspect.unwrap(member), f"{path}.{name}"


def is_ours(member):
    module = member.__name__ if inspect.ismodule(member) else getattr(member, "__module__", None)
    return isinstance(module, str) and module.startswith("mle_jax")


FUNCTIONS = dict(reversed([*public(mle, "mle")]))


@pytest.mark.parametrize("function", FUNCTIONS, ids=FUNCTIONS.get)
def test_the_arguments_are_described_and_the_example_runs(function, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    text, name = inspect.getdoc(function) or "", FUNCTIONS[function]
    described = re.findall(r"^    \**(\w+):", text, re.MULTILINE)
    assert set(inspect.signature(function).parameters) <= {"self", *described}

    test = doctest.DocTestParser().get_doctest(text, dict(IMPORTS), name, None, None)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    failed, attempted = runner.run(test)
    plt.close("all")
    assert attempted and not failed
