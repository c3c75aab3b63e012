"""Which devices a fit runs on, and in blocks of what size."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from mle_jax.data import is_accelerator
from mle_jax.results import InputError
from mle_jax.runtime.threads import cores

# Each key is a number of rows in a block, and its value is the most rows of data that it serves.
_CPU_SIZES = {2**7: 2**8, 2**10: 2**12, 2**13: 2**18, 2**15: math.inf}
_ACCELERATOR_SIZES = {2**10: 2**10, 2**14: 2**14, 2**18: 2**20, 2**22: math.inf}
# On a CPU, a block and its largest intermediate may take this many bytes.
_CACHE_SIZED_BLOCK = 2**23
# Only a block within this many bytes may be more than half padding.
_MOST_PADDING_BYTES = 2**17
# NumPy fits data of this size before an accelerator's first kernel is compiled.
_SMALL_BYTES = 2**21
# A block may take one part in this many of an accelerator's memory.
_BLOCKS_IN_DEVICE_MEMORY = 256
# At most this many threads feed one accelerator, since each may hold a chunk of fits there.
_MOST_FEEDERS = 16
# Data may take this share of a device's free memory. The rest is for the kernels' intermediates.
_SHARE_FOR_DATA = 0.7

_jitted = functools.cache(jax.jit)


@dataclass(frozen=True)
class Placement:
    """The devices of one kind that a fit runs on.

    Attributes:
        devices: The devices that share the blocks.
        accelerated: Whether they have memory of their own. Blocks are then large and stay there,
            and the host waits once a pass. On a CPU they are views that fit the cache.
        compiles: Whether even small work is compiled for them, as when the user has named them.
    """

    devices: tuple[jax.Device, ...]
    accelerated: bool
    compiles: bool = False

    @staticmethod
    def of(devices: Any) -> "Placement":
        """Resolve the `devices` keyword."""
        wanted = jax.default_device.value if devices is None else devices
        is_platform = wanted is None or isinstance(wanted, str)
        if is_platform and not (wanted := _local_devices(wanted)):
            raise InputError(
                f"devices={devices!r} is not available: JAX sees {jax.local_devices()}. For an "
                'accelerator, install the "cuda" or "tpu" extra.'
            )
        chosen = tuple(wanted) if isinstance(wanted, Sequence) else (wanted,)
        if not (is_platform or _are_local_and_alike(chosen)):
            raise InputError(
                'devices must be "cpu", "gpu", "tpu" or a list of this process\'s devices of one '
                f"kind, from jax.local_devices(); got {devices!r}."
            )
        return Placement(chosen, is_accelerator(chosen[0]), devices is not None)

    @staticmethod
    def of_host() -> "Placement":
        """The place for small work in float64: the CPU, unless JAX was started without it."""
        if cpus := _local_devices("cpu"):
            return replace(Placement.of(cpus), compiles=False)
        if not (placement := Placement.of(None)).has_float64:
            raise InputError(
                "This device has no float64, which standard errors need, and JAX was started "
                'without its CPU backend. Add ",cpu" to JAX_PLATFORMS, as in JAX_PLATFORMS=tpu,cpu.'
            )
        return placement

    def for_data(self, size: float) -> "Placement":
        """The place for a pass over `size` bytes. A small one stays on the host if it may."""
        is_small = self.accelerated and not self.compiles and size <= _SMALL_BYTES
        return Placement.of_host() if is_small and _local_devices("cpu") else self

    def with_float64(self) -> "Placement":
        """These devices if they have float64, and otherwise the host."""
        return self if self.has_float64 else Placement.of_host()

    @property
    def has_float64(self) -> bool:
        return self.devices[0].platform.lower() in ("cpu", "gpu", "cuda", "rocm")

    @property
    def feeders(self) -> list[jax.Device]:
        """The device of each thread that prepares data for one. There is one for each core."""
        each = -(-cores() // len(self.devices))
        return list(self.devices) * (min(each, _MOST_FEEDERS) if self.accelerated else each)

    @property
    def workers(self) -> list[jax.Device]:
        """The device of each thread that runs kernels."""
        return list(self.devices) if self.accelerated else self.feeders

    @property
    def block_bytes(self) -> int:
        """The memory for one block and its largest intermediate."""
        if not self.accelerated:
            return _CACHE_SIZED_BLOCK
        return _memory(self.devices[0]).get("bytes_limit", 2**33) // _BLOCKS_IN_DEVICE_MEMORY

    def block_rows(self, rows: float, row_bytes: int) -> int:
        """A block size, from a few, so that data of a similar length reuses compiled code."""
        sizes = _CPU_SIZES
        if self.accelerated:
            sizes, rows = _ACCELERATOR_SIZES, rows / len(self.devices)
        size = next(size for size, most_rows in sizes.items() if rows <= most_rows)
        # Long rows, such as whole series, cost too much to repeat as padding.
        needed = max(2 * min(rows, size) - 1, _MOST_PADDING_BYTES // row_bytes)
        return min(size, self.rows_within(row_bytes), _power_of_two_within(needed))

    def rows_within(self, row_bytes: float) -> int:
        """The most rows, as a power of two, that fit the memory of a block."""
        return _power_of_two_within(self.block_bytes // max(row_bytes, 1))

    def holds(self, data_bytes: int) -> bool:
        """Whether this much more data may stay on the devices between passes."""
        free = min(
            stats.get("bytes_limit", math.inf) - stats.get("bytes_in_use", 0)
            for stats in map(_memory, self.devices)
        )
        return data_bytes < _SHARE_FOR_DATA * free * len(self.devices)

    def beside_results(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function of kernels' results, to run where they are, so that less is downloaded.

        It gets JAX arrays on an accelerator and NumPy arrays on a CPU.
        """
        if self.accelerated:
            return _jitted(function)
        return lambda *arrays: function(*map(np.asarray, arrays))


def _power_of_two_within(limit: float) -> int:
    return 1 << int(max(limit, 1)).bit_length() - 1


def _local_devices(backend: str | None) -> list[jax.Device]:
    try:
        return jax.local_devices(backend=backend)
    except RuntimeError:
        return []


def _are_local_and_alike(devices: tuple[jax.Device, ...]) -> bool:
    # A process may have another rank on each backend, so ranks are not compared.
    if not (devices and isinstance(devices[0], jax.Device)):
        return False
    local = _local_devices(devices[0].platform)
    return all(device in local for device in devices)


def _memory(device: jax.Device) -> dict[str, int]:
    return device.memory_stats() or {}
