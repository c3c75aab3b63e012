"""Fits that b662e69 stored, beside the intervals that it gave for them."""

import json
import pickle
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import mle_jax as mle

STORED = Path(__file__).parent / "stored"
RELEASED = json.loads((STORED / "format2.json").read_text())


@pytest.mark.parametrize("name", RELEASED)
@pytest.mark.parametrize("form", ["file", "pickle", "saved again"])
def test_an_old_fit_keeps_its_intervals(name, form, tmp_path):
    released, path = RELEASED[name], tmp_path / "fit.json"
    path.write_text(json.dumps(released["file"]))
    if form == "saved again":
        mle.load(path).save(path)
    fit = mle.load(path)
    if form == "pickle":
        fit = pickle.loads((STORED / "format2.pickle").read_bytes())[name]
    how = {"average": "all"} if fit.integration else {}
    assert_allclose(fit.confint(), released["intervals"], rtol=1e-9)
    assert_allclose(fit.predict({"x": [1.5]}, level=0.9, **how).iloc[0], released["prediction"])
    assert_allclose(fit.derive(lambda p: p["coef"].sum()).confint(), released["sum"])
    assert_allclose(fit.wald_test("x").pvalue, released["pvalue"])
