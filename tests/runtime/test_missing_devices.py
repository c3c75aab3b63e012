"""JAX started without a CPU backend, and devices without float64."""

import jax
import numpy as np
import pytest

import mle_jax as mle
from mle_jax.likelihood import BlockTerm
from mle_jax.runtime import Placement
from tests.common import NORMAL_START, assert_is_normal_fit, draw_normal, normal, sample


@pytest.fixture
def no_cpu_backend(accelerator, monkeypatch):
    """Hide the CPU backend, as JAX_PLATFORMS=cuda does. A stand-in is the default device."""

    def without_cpu(real):
        def devices(*arguments, **keywords):
            if "cpu" in (*arguments, *keywords.values()):
                raise RuntimeError("Unknown backend cpu")
            return real(*arguments, **keywords)

        return devices

    for name in ("devices", "local_devices"):
        monkeypatch.setattr(jax, name, without_cpu(getattr(jax, name)))


def test_nothing_needs_the_cpu_backend(no_cpu_backend):
    y = sample(200)
    fit = mle.fit(normal, y, NORMAL_START, dtype="float32")
    assert_is_normal_fit(fit, y)
    assert np.isclose(fit.derive(lambda p: p["sd"] ** 2).value, y.var())
    np.testing.assert_allclose(fit.bootstrap(200, draw_normal).values.std(axis=0), fit.errors, 0.25)
    bound = mle.efficiency.cramer_rao(
        normal, draw_normal, {"mean": 0.0, "sd": 2.0}, 100, tolerance=0.02
    )
    np.testing.assert_allclose(np.diag(bound.cov), [0.04, 0.02], rtol=0.1)
    model = mle.models.linear("y ~ 1", {"y": y})
    np.testing.assert_allclose(model.predict({"y": y[:3]}), y.mean())
    wide = mle.fit(lambda p, row: -((row - p) ** 2).sum() / 2, sample((5, 301)), np.zeros(301))
    np.testing.assert_allclose(wide.params, sample((5, 301)).mean(axis=0), rtol=1e-6)


def test_a_device_without_float64_asks_for_the_cpu_backend(no_cpu_backend, monkeypatch):
    monkeypatch.setattr(Placement, "has_float64", False)
    with pytest.raises(mle.InputError, match="JAX_PLATFORMS=tpu,cpu"):
        mle.fit(normal, sample(), NORMAL_START)


def test_a_device_is_local_whatever_the_rank_on_another_backend(monkeypatch):
    monkeypatch.setattr(jax, "process_index", lambda backend=None: 3)
    assert_is_normal_fit(mle.fit(normal, sample(), NORMAL_START, devices="cpu"), sample())


@pytest.mark.parametrize("rows", [300_000, 3_000_000])
def test_a_device_without_float64_spares_the_cpu_most_passes(rows, monkeypatch):
    y, cpu = sample(rows), Placement(tuple(jax.devices("cpu")), accelerated=False)
    plain = mle.fit(normal, y, NORMAL_START, devices="cpu")
    monkeypatch.setattr(Placement, "of", lambda _: Placement((jax.devices()[0],), True))
    monkeypatch.setattr(Placement, "of_host", lambda: cpu)
    monkeypatch.setattr(Placement, "has_float64", property(lambda self: not self.accelerated))
    passes, run = [], BlockTerm._pass

    def counted(term, *arguments):
        accelerated, dtype = term.blocks.placement.accelerated, term.density.program.dtype
        assert dtype == (np.float32 if accelerated else np.float64)
        passes.append(0 if accelerated else term.counts.rows / rows)
        return run(term, *arguments)

    monkeypatch.setattr(BlockTerm, "_pass", counted)
    assert_is_normal_fit(mle.fit(normal, y, NORMAL_START), y, rtol=1e-6)
    assert sum(passes) < min(2.5, plain.passes - 1)
