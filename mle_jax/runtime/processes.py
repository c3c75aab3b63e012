"""The processes that share one fit, under `jax.distributed`."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import jax
import numpy as np
from jax.experimental import multihost_utils

from mle_jax.results import InputError


class _Shared(InputError):
    """An error that every process has already heard of."""


@dataclass(frozen=True)
class ProcessGroup:
    """All processes, or this one alone.

    Every exchange has one form and carries a mark for failure. So a process that fails can join
    whichever exchange the others have reached, and end it for all.
    """

    distributed: bool = False

    @property
    def size(self) -> int:
        return jax.process_count() if self.distributed else 1

    def gather(self, array: np.ndarray) -> list[np.ndarray]:
        """Each process's array, of any shape, in order of rank."""
        if self.size == 1:
            return [array]
        packed = io.BytesIO()
        np.save(packed, array, allow_pickle=False)
        return [np.load(io.BytesIO(part)) for part in _exchange(packed.getvalue())]

    def sum(self, array: np.ndarray) -> np.ndarray:
        """The total, with the same bits in every process, so that all take the same steps."""
        return array if self.size == 1 else np.sum(self.gather(array), axis=0)

    def agree(self, what: str, description: str) -> None:
        """Raise in every process unless all give the same description of `what`."""
        if len({str(part) for part in self.gather(np.array(description))}) > 1:
            raise _Shared(f"With distributed=True, every process must pass the same {what}.")

    @contextmanager
    def together(self) -> Iterator[None]:
        """A context in which an exception in one process becomes an exception in all."""
        try:
            yield
            self.gather(np.zeros(0))
        except _Shared:
            raise
        except Exception as error:
            if self.size > 1 and not isinstance(error, jax.errors.JaxRuntimeError):
                _exchange(f"{type(error).__name__}: {error}".encode(), failed=True)
            raise


def _exchange(message: bytes, failed: bool = False) -> list[bytes]:
    """Send a message and get every process's. Raise if another reports a failure."""
    heads = multihost_utils.process_allgather(np.array([len(message), failed], np.int32))
    # Messages are padded to one of a few sizes, since each size is compiled.
    doublings = (int(heads[:, 0].max()) // 1024).bit_length()
    padded = np.zeros(1024 * 4 ** ((doublings + 1) // 2), np.uint8)
    padded[: len(message)] = np.frombuffer(message, np.uint8)
    bodies = multihost_utils.process_allgather(padded)
    parts = [body[:length].tobytes() for body, length in zip(bodies, heads[:, 0], strict=True)]
    if heads[:, 1].any() and not failed:
        rank = int(heads[:, 1].argmax())
        raise _Shared(f"Process {rank} failed, so the fit ends in all. {parts[rank].decode()}")
    return parts
