import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats

import mle_jax as mle
from mle_jax.runtime import lowered
from mle_jax.tracing import precision

RNG = np.random.default_rng(0)
ROOTS = RNG.normal(size=(2, 3, 5, 8))
MATRICES = ROOTS @ ROOTS.mT


def in_a_loop(a):
    return jax.lax.scan(lambda total, _: (total + jnp.linalg.inv(a), None), 0 * a, length=2)[0]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (jnp.linalg.cholesky, np.linalg.cholesky),
        (jnp.linalg.eigvalsh, np.linalg.eigvalsh),
        (jnp.linalg.pinv, np.linalg.inv),
        (lambda a: jnp.matmul(*jnp.linalg.qr(a)), lambda a: a),
        (jax.grad(lambda a: jnp.linalg.slogdet(a)[1].sum()), np.linalg.inv),
        (jax.checkpoint(jnp.linalg.inv), np.linalg.inv),
        (lambda a: jax.lax.cond(a.sum() > 0, jnp.linalg.inv, jnp.negative, a), np.linalg.inv),
        (in_a_loop, lambda a: 2 * np.linalg.inv(a)),
    ],
)
def test_compiled_code_gives_lapack_one_matrix_at_a_time(function, expected):
    with precision():
        run = lowered(function, [MATRICES], jax.devices("cpu")[0])()
        np.testing.assert_allclose(run(MATRICES), expected(MATRICES), atol=1e-10)
    calls = [line for line in run.as_text().splitlines() if 'target="lapack' in line]
    assert calls
    assert not any(re.search(r"f64\[\d+,\d+,\d+", line) for line in calls)


@pytest.mark.parametrize(("fits", "threads"), [(20, 1), (200, 2), (20, 8)])
@pytest.mark.slow
def test_a_covariance_for_each_row_never_hangs(fits, threads, monkeypatch):
    monkeypatch.setenv("PJRT_NPROC", str(threads))  # The size of XLA's pool.
    command = [sys.executable, "-m", "tests.likelihood.linear_algebra", str(fits)]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=200)


def test_two_groups_in_nine_dimensions():
    parts = RNG.normal(size=(2, 60, 9))

    def log_density(p, pair):
        return jax.vmap(stats.multivariate_normal.logpdf)(pair, p["mean"], p["cov"]).sum()

    init = {"mean": np.zeros((2, 9)), "cov": mle.positive_definite([np.eye(9)] * 2)}
    fit = mle.fit(log_density, parts.swapaxes(0, 1), init)
    np.testing.assert_allclose(fit.params["cov"], [np.cov(x.T, bias=True) for x in parts], 0, 1e-7)
