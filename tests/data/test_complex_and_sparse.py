import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mle_jax as mle
from mle_jax.data import Frame, InputTable, absent
from tests.common import NORMAL_START, normal

RNG = np.random.default_rng(0)
# Eighths, which complex64 holds exactly.
Z = np.round(8 * RNG.normal([2, -1], 1, (60, 2))) / 8 @ [1, 1j]
GROUP = np.arange(60) // 20


def circular(mean, z):
    return -(jnp.abs(z - (mean[0] + 1j * mean[1])) ** 2)


def of_row(mean, row):
    return circular(mean, row["z"])


def parts(z):
    return np.stack([np.real(z), np.imag(z)], axis=-1)


COMPLEX = {
    "dict": lambda: {"z": Z},
    "complex64": lambda: {"z": Z.astype(np.complex64)},
    "big-endian": lambda: {"z": Z.astype(">c16")},
    "strided": lambda: {"z": np.c_[Z, 0 * Z][::-1, 0]},
    "jax": lambda: {"z": jnp.asarray(Z)},
    "list": lambda: {"z": Z.tolist()},
    "pandas": lambda: pd.DataFrame({"z": Z}),
    "objects": lambda: pd.DataFrame({"z": Z.astype(object)}),
    "sparse": lambda: pd.DataFrame({"z": pd.arrays.SparseArray(Z, fill_value=Z[0])}),
    "stream": lambda: mle.stream(lambda: ({"z": part} for part in np.split(Z, 3))),
}


@pytest.mark.parametrize("name", COMPLEX)
def test_a_complex_column_keeps_both_parts(name):
    fit = mle.fit(of_row, COMPLEX[name](), np.zeros(2))
    assert_allclose(fit.params, parts(Z.mean()), rtol=1e-7)
    assert_allclose(fit.errors, (2 * len(Z)) ** -0.5, rtol=1e-6)
    assert_allclose(fit.log_density({"z": Z.real}), -(abs(Z.real - Z.mean()) ** 2), rtol=1e-6)


def test_complex_rows_times_coefficients():
    x = RNG.normal(size=(60, 2, 2)) @ [1, 1j]
    fit = mle.fit(lambda b, row: -(abs(row[0] - row[1] @ b) ** 2), (Z, x), np.zeros(2))
    exact = np.linalg.lstsq(np.vstack([x.real, x.imag]), np.r_[Z.real, Z.imag])[0]
    assert_allclose(fit.params, exact, rtol=1e-6)


def test_complex_columns_in_many_fits_and_in_groups():
    def start(group):
        assert group["z"].dtype == complex
        return np.zeros(2)

    fits = mle.fit_many(of_row, {"z": Z, "g": GROUP}, start, by="g")
    assert_allclose(fits.params, parts(Z.reshape(3, 20).mean(1)), rtol=1e-7)
    whole = mle.grouped(lambda m, rows, mask: jnp.sum(of_row(m, rows), where=mask), by="g")
    fit = mle.fit(whole, {"z": Z[1:], "g": GROUP[1:], "unused": Z[1:]}, np.zeros(2))
    assert_allclose(fit.params, parts(Z[1:].mean()), rtol=1e-7)


def test_solve_keeps_both_parts():
    def density(mean, z):
        assert jnp.iscomplexobj(z)
        return circular(mean, z)

    # Tracing shows it, and compiling the search would take seconds.
    jax.eval_shape(lambda: mle.solve(density, Z, np.zeros(2)))


@pytest.mark.parametrize("gap", [complex(np.nan, 1), complex(1, np.nan), None])
def test_a_gap_in_either_part_is_missing(gap):
    data = {"z": [gap, *Z.tolist()]}
    with pytest.raises(mle.InputError, match=r"missing .* z \(row 0\)"):
        mle.fit(of_row, data, np.zeros(2))
    fit = mle.fit(of_row, data, np.zeros(2), missing="drop")
    assert_allclose(fit.params, parts(Z.mean()), rtol=1e-7)


def test_an_imaginary_part_is_never_dropped():
    def weibull(shape, z):
        return mle.dist.weibull.logpdf(z, shape)

    later = mle.stream(lambda: [{"z": Z.real}, {"z": Z}])
    calls = {
        "z holds complex numbers here": lambda: mle.fit(of_row, later, np.zeros(2)),
        "returned a complex": lambda: mle.fit(normal, Z, NORMAL_START),
        "takes real numbers": lambda: mle.fit(weibull, Z, 1.0),
        "weights holds complex": lambda: mle.fit(circular, Z, np.zeros(2), sampling_weights=Z),
        "Only some rows": lambda: mle.fit(lambda m, z: m * abs(z[0]), [[1, 2], [1j, 3]], 0.0),
        "two parameters": lambda: mle.fit(circular, Z, np.zeros(2, complex)),
    }
    for message, call in calls.items():
        with pytest.raises(mle.InputError, match=message):
            call()


@pytest.mark.parametrize("formula", ["y ~ z", "z ~ y", "y ~ I(2 * z)", "y ~ C(z)", "y ~ bs(z, 4)"])
def test_a_formula_refuses_complex_terms(formula):
    with pytest.raises(mle.InputError, match=r"z.* complex"):
        mle.models.linear(formula, {"z": Z, "y": 1.0 * GROUP})


def test_a_formula_takes_the_parts_of_a_complex_column():
    frame = {"z": np.append(Z, complex(0, np.nan))}
    fit = mle.models.linear("np.real(z) ~ np.imag(z)", frame, missing="drop")
    assert_allclose(fit.params["coef"], np.polyfit(Z.imag, Z.real, 1)[::-1], rtol=1e-7)


@pytest.mark.parametrize(
    ("values", "subtype", "fill"),
    [
        ([0.0, 1.5, None], float, 0.0),
        ([2.0, 1.5, None], float, np.nan),
        ([7, 7, 7], int, 7),
        ([2**60 + 1, 1, None], int, np.nan),
        ([3, 1, None], int, pd.NA),
        ([True, False, True], bool, True),
        ([True, False, None], bool, np.nan),
        (["a", "b", None], object, "a"),
        (["a", "b", None], object, np.nan),
    ],
)
@pytest.mark.parametrize("kind", ["integer", "block"])
def test_a_sparse_column_reads_as_its_values(values, subtype, fill, kind):
    is_gap = [value is None for value in values]
    sparse = pd.arrays.SparseArray(np.array(values, object), fill_value=fill, kind=kind)
    sparse = sparse.astype(pd.SparseDtype(subtype, fill))
    frame = pd.DataFrame({"x": sparse}, index=[5, 3, 4])
    present = [value for value in values if value is not None]
    column = InputTable.read(frame, {}).columns["x",]
    assert (column.missing() is not None) == any(is_gap)
    assert column.values()[: len(present)].tolist() == present
    for series in (Frame(frame).column("x"), Frame(frame).beside("weights", sparse)):
        assert absent("x", series).tolist() == is_gap
        assert series[: len(present)].tolist() == present


def test_sparse_columns_in_every_role_of_a_formula():
    rng = np.random.default_rng(0)
    dense = pd.DataFrame({"x": 1.0 * rng.integers(2, size=60), "y": rng.normal(size=60)})
    dense = dense.assign(flag=rng.random(60) < 0.5, arm=rng.choice(["a", "b"], 60).astype(object))
    dense = dense.assign(w=rng.integers(3, size=60), g=GROUP, firm=np.arange(60) % 30)
    sparse = pd.DataFrame({k: pd.arrays.SparseArray(c, fill_value=c[0]) for k, c in dense.items()})
    options = {"absorb": "g", "freq_weights": "w", "clusters": "firm"}
    ours, theirs = (mle.models.linear("y ~ x + flag + arm", f, **options) for f in (sparse, dense))
    assert ours.names == theirs.names
    assert_allclose([ours.values, ours.errors], [theirs.values, theirs.errors])
    assert_allclose(ours.predict(sparse), theirs.predict(dense))
