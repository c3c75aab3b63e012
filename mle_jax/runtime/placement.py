"""Which devices a fit runs on, and in blocks of what size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax

from mle_jax.results import InputError
from mle_jax.runtime.threads import cores

# Rows in a block, and the most rows of data that it serves.
_CPU_SIZES = {2**7: 2**8, 2**10: 2**12, 2**13: 2**18, 2**15: math.inf}
_ACCELERATOR_SIZES = {2**10: 2**10, 2**14: 2**14, 2**18: 2**20, 2**22: math.inf}
_CACHE_SIZED_BLOCK = 2**23
_MOST_PADDING_BYTES = 2**17
_BLOCKS_IN_DEVICE_MEMORY = 256


@dataclass(frozen=True)
class Placement:
    """Devices of one kind.

    Attributes:
        devices: Those that share the blocks.
        accelerated: Whether they have memory of their own. Blocks are then large and stay there,
            and the host waits once a pass. On a CPU they are views that fit the cache.
    """

    devices: tuple[Any, ...]
    accelerated: bool

    @staticmethod
    def of(devices: Any) -> "Placement":
        """Resolve the `devices` keyword."""
        wanted = jax.default_device.value if devices is None else devices
        if wanted is None or isinstance(wanted, str):
            try:
                wanted = jax.local_devices(backend=wanted)
            except RuntimeError:
                raise InputError(
                    f"devices={devices!r} is not available: JAX sees {jax.local_devices()}. For an "
                    'accelerator, install the "cuda" or "tpu" extra.'
                ) from None
        chosen = tuple(wanted) if isinstance(wanted, Sequence) else (wanted,)
        are_local = all(
            isinstance(device, jax.Device) and device.process_index == jax.process_index()
            for device in chosen
        )
        if not are_local or len({device.platform for device in chosen}) != 1:
            raise InputError(
                'devices must be "cpu", "gpu", "tpu" or a list of this process\'s devices of one '
                f"kind, from jax.local_devices(); got {devices!r}."
            )
        return Placement(chosen, chosen[0].platform != "cpu")

    @property
    def has_float64(self) -> bool:
        return self.devices[0].platform.lower() in ("cpu", "gpu", "cuda", "rocm")

    @property
    def workers(self) -> list[Any]:
        """The device of each thread that feeds one."""
        count = len(self.devices) if self.accelerated else max(cores(), len(self.devices))
        return [self.devices[worker % len(self.devices)] for worker in range(count)]

    def block_rows(self, rows: float, row_bytes: int) -> int:
        """A block size, from a few, so that data of a similar length reuses compiled code."""
        budget, sizes = _CACHE_SIZED_BLOCK, _CPU_SIZES
        if self.accelerated:
            memory = (self.devices[0].memory_stats() or {}).get("bytes_limit", 2**33)
            budget, sizes = memory // _BLOCKS_IN_DEVICE_MEMORY, _ACCELERATOR_SIZES
            rows /= len(self.devices)
        size = next(size for size, most_rows in sizes.items() if rows <= most_rows)
        # Long rows, such as whole series, cost too much to repeat as padding.
        needed = max(2 * min(rows, size) - 1, _MOST_PADDING_BYTES // row_bytes)
        return min(size, 1 << int(max(min(budget // row_bytes, needed), 1)).bit_length() - 1)

    def holds(self, data_bytes: int) -> bool:
        """Whether data of this size may stay on the devices between passes."""
        limit = (self.devices[0].memory_stats() or {}).get("bytes_limit")
        return limit is None or data_bytes < 0.7 * limit * len(self.devices)
