import jax
import pytest
from hypothesis import settings

jax.config.update("jax_num_cpu_devices", 2)

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--stand-in", action="store_true", help="treat CPU devices as accelerators")


@pytest.fixture
def accelerator(monkeypatch):
    """The default device, as a stand-in for an accelerator if it is not one."""
    if jax.default_backend() == "cpu":
        _stand_in(monkeypatch)
    return jax.devices()[0]


def pytest_configure(config):
    if config.getoption("--stand-in"):
        _stand_in(pytest.MonkeyPatch())


def _stand_in(monkeypatch):
    for module in ("mle_jax.data.device", "mle_jax.runtime.placement"):
        monkeypatch.setattr(f"{module}.is_accelerator", lambda device: True)
