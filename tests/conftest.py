import os
from functools import partial

import jax
import numpy as np
import pytest

from tests.optional import settings

jax.config.update("jax_num_cpu_devices", 2)

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--share", default="0/1", metavar="K/N", help="run one of N parts")


def pytest_collection_modifyitems(config, items):
    share, shares = map(int, config.getoption("--share").split("/"))
    # Neighbours often use the same compiled code, so a few stay together.
    items[:] = [item for number, item in enumerate(items) if number // 4 % shares == share]


@pytest.fixture
def accelerator(monkeypatch):
    """The default device, as a stand-in for an accelerator if it is not one."""
    if jax.default_backend() == "cpu":
        for module in ("mle_jax.data.readers.device", "mle_jax.runtime.placement"):
            monkeypatch.setattr(f"{module}.is_accelerator", lambda device: True)
    return jax.devices()[0]


@pytest.fixture
def transfers(monkeypatch):
    """The bytes of each upload from NumPy, and of each download that is waited for."""
    found = {"device_put": [], "device_get": []}

    def spy(name, kind, real, tree, *device):
        # The tests' own uploads name no device.
        if device or name == "device_get":
            found[name].append(sum(a.nbytes for a in jax.tree.leaves(tree) if isinstance(a, kind)))
        return real(tree, *device)

    for name, kind in (("device_put", np.ndarray), ("device_get", jax.Array)):
        monkeypatch.setattr(jax, name, partial(spy, name, kind, getattr(jax, name)))
    return found


@pytest.fixture(autouse=True)
def every_stream_is_long(monkeypatch):
    """Short streams are kept in memory, which would leave reading them again untested."""
    monkeypatch.setattr("mle_jax.runtime.blocks._SHORT_STREAM_BYTES", 0)


@pytest.fixture
def compiles_by_count():
    """For tests of the choice between NumPy and XLA."""
    if os.environ.get("MLE_JAX_COMPILE") == "always":
        pytest.skip("Compiling is forced.")
