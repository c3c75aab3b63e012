"""The inside of a cell's process: `python -m benchmarks.timing FILE`.

FILE holds the `Job`. The cell is written beside it after every call, so that whatever was
measured survives the time limit.
"""

import gc
import pickle
import re
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax

import mle_jax as mle
from benchmarks.records import Cell
from benchmarks.workload import OURS, Size, Workload
from benchmarks.workloads import WORKLOADS


class Job(NamedTuple):
    """Warm calls go on until there are `repeats`, or they have taken `patience` seconds in all.

    The second call does not count toward `patience`, since a repeated fit is compiled in it.
    """

    workload: str
    contender: str
    size: Size
    is_sorted: bool = False
    repeats: int = 7
    patience: float = 10.0
    is_on_device: bool = False
    seed: int = 0


def measure(workload: Workload, job: Job) -> Iterator[Cell]:
    """The cell so far, after each call."""
    data = workload.data(job.size, job.is_sorted, job.seed)
    if job.is_on_device:
        with jax.enable_x64(True):
            data = jax.block_until_ready(jax.device_put(data))
    try:
        call = workload.contenders[job.contender](data, job.size)
    except ModuleNotFoundError as error:
        if job.contender == OURS:
            raise
        yield Cell("skipped", f"{error.name} is not installed")
        return
    gc.collect()
    seconds: list[float] = []
    before, peak = _peak_memory(reset=True), None
    while len(seconds) <= job.repeats and sum(seconds[2:]) < job.patience:
        began = time.perf_counter()
        answer = call()
        seconds.append(time.perf_counter() - began)
        if before and peak is None:
            peak = _peak_memory() - before
        yield Cell("unchecked", "", tuple(seconds), peak, answer)


def _peak_memory(reset: bool = False) -> int:
    """In bytes, or 0 off Linux: elsewhere the peak of making the data cannot be forgotten."""
    if sys.platform != "linux":
        return 0
    if reset:
        Path("/proc/self/clear_refs").write_text("5")
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def prepare_process() -> None:
    warnings.simplefilter("error", mle.FitWarning)  # A fit with a problem has not done the job.
    jax.devices()  # Starting a backend is not part of any contender's call.


def main(file: Path) -> None:
    prepare_process()
    job = pickle.loads(file.read_bytes())
    for cell in measure(WORKLOADS[job.workload], job):
        file.with_suffix(".part").write_bytes(pickle.dumps(cell))
        file.with_suffix(".part").replace(file.with_suffix(".cell"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
