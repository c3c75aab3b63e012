"""Every kernel that a fit makes for an accelerator can be lowered for CUDA and for a TPU."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from jax.scipy import stats

import mle_jax as mle
from mle_jax.runtime import Kernel, Placement, lowered
from mle_jax.tracing import FLOAT64, precision
from tests.common import NORMAL_START, draw_normal, normal, sample

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="Two CPUs stand in.")

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": RNG.normal(size=400), "g": np.arange(400) % 20})
FRAME["y"] = RNG.poisson(np.exp(1 + 0.3 * FRAME["x"] + 0.4 * RNG.normal(size=20)[FRAME["g"]]))


def step(params, last, y):
    return y, stats.norm.logpdf(y, params["mean"] * last, params["sd"])


def totals(params, rows, mask):
    return stats.norm.logpdf(jnp.sum(rows["x"], where=mask), params["mean"], params["sd"])


def censored(params, y):
    return mle.dist.weibull.logpdf(y, params["sd"], 1.0) + stats.gamma.logsf(
        y, 2 + params["mean"] ** 2
    )


ADAM = {"optimizer": optax.adam(0.1), "max_steps": 20}
JOBS = {
    "rows": lambda **on: mle.fit(normal, sample(), NORMAL_START, cov_type="robust", **on),
    "special functions": lambda **on: mle.fit(censored, abs(sample()), NORMAL_START, **on),
    "series": lambda **on: mle.fit(
        mle.sequential(step, lambda p: 0.0), sample(), NORMAL_START, **on
    ),
    "groups": lambda **on: mle.fit(mle.grouped(totals, "g"), FRAME, NORMAL_START, **on),
    "formula": lambda **on: mle.models.negative_binomial("y ~ x", FRAME, clusters="g", **on),
    "absorbed": lambda **on: mle.models.poisson("y ~ x", FRAME, absorb="g", **on),
    "random": lambda **on: mle.models.poisson("y ~ x + (1 | g)", FRAME, **on),
    "optax": lambda **on: mle.fit(normal, sample(), NORMAL_START, batch_size=32, **ADAM, **on),
    "many": lambda **on: mle.fit_many(normal, sample((2**13, 8)), NORMAL_START, **on),
    "draws": lambda **on: mle.fit(normal, sample(), NORMAL_START, **on).bootstrap(9, draw_normal),
}


@pytest.fixture
def exported(monkeypatch):
    """Run a job with the second CPU as an accelerator, and lower its kernels for a platform."""
    host, device = jax.devices()
    monkeypatch.setattr("mle_jax.runtime.placement.is_accelerator", lambda each: each == device)
    monkeypatch.setattr(Placement, "of_host", lambda: Placement((host,), False))
    for_pass = Kernel.for_pass

    def run(job, platform):
        modules = {}

        def export(function, arguments, dtype):
            shapes = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), arguments)
            with precision(dtype):
                lowering = jax.export.export(jax.jit(function), platforms=[platform])
                modules[function] = lowering(*shapes).mlir_module()

        def of_kernel(kernel, *given, **keywords):
            if kernel._device == device and kernel._for_xla not in modules:
                export(kernel._for_xla, kernel._arguments, kernel._dtype)
            return for_pass(kernel, *given, **keywords)

        def of_search(function, arguments, target):
            export(function, arguments, FLOAT64)
            return lowered(function, arguments, target)

        monkeypatch.setattr(Kernel, "for_pass", of_kernel)
        monkeypatch.setattr("mle_jax.likelihood.terms.traced_batch.lowered", of_search)
        is_cuda = platform == "cuda"
        monkeypatch.setattr(
            Placement, "has_float64", property(lambda p: is_cuda or not p.accelerated)
        )
        job(devices=[device])
        return list(modules.values())

    return run


@pytest.mark.filterwarnings("ignore::mle_jax.FitWarning")
@pytest.mark.parametrize("name", JOBS)
def test_kernels_lower_for_cuda(name, exported):
    assert exported(JOBS[name], "cuda")


@pytest.mark.filterwarnings("ignore::mle_jax.FitWarning")
@pytest.mark.parametrize("name", JOBS)
def test_nothing_that_runs_on_a_tpu_holds_float64(name, exported):
    modules = exported(JOBS[name], "tpu")
    assert not any("f64" in module for module in modules)
    # These need float64 throughout, so they stay on the CPU.
    assert modules or name in ("many", "absorbed", "random")


def test_an_eager_density_runs_on_the_host(monkeypatch):
    host, device = jax.devices()
    monkeypatch.setattr(Placement, "of_host", lambda: Placement((host,), False))
    seen = []

    def logpdf(y):
        seen.extend(jnp.ones(2).devices())
        return stats.norm.logpdf(y)

    with jax.default_device(device):
        mle.dist.calls.evaluate(logpdf, np.ones(2))
    assert seen == [host]
