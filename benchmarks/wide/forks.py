"""A fresh process for each cell, forked from a server that has only imported.

Importing anew would take longer than most cells do. The server has neither compiled anything nor
started JAX's backend, so a first call is still cold.
"""

import multiprocessing
import os
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from unittest.mock import patch

from threadpoolctl import ThreadpoolController

from benchmarks.processes import environment
from benchmarks.records import Cell
from benchmarks.timing import Job, measure, prepare_process
from benchmarks.wide.cases import CASES
from benchmarks.workload import OURS, Workload

# Some calls would import these while being timed.
_IMPORTED_LATE = ["formulaic", "pandas", "scipy.stats"]


def case_named(name: str) -> Workload:
    return CASES[name]


def run_cell(job: Job, limit: float, named: Callable[[str], Workload] = case_named) -> Cell:
    """Measure one cell of the workload that `named` gives, for at most `limit` seconds."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, *_IMPORTED_LATE])
    inbox, outbox = context.Pipe(duplex=False)
    process = context.Process(target=_send_cells, args=(job, named, outbox))
    with outbox, patch.dict(os.environ, environment("cpu"), clear=True):
        process.start()
    cell, deadline = Cell("timed out", f"after {limit:g} s"), time.monotonic() + limit
    try:
        while inbox.poll(deadline - time.monotonic()):
            cell = inbox.recv()
    except EOFError:
        process.join()
        return Cell("failed", f"status {process.exitcode}") if process.exitcode else cell
    finally:
        process.kill()
        inbox.close()
    return cell


def _send_cells(job: Job, named: Callable[[str], Workload], outbox: Connection) -> None:
    prepare_process()
    if job.contender != OURS:
        _limit_scipy_threads()
    try:
        for cell in measure(named(job.workload), job):
            outbox.send(cell)
    except Exception as error:
        traceback.print_exc()
        outbox.send(Cell("failed", " ".join(f"{type(error).__name__}: {error}".split())[:200]))


def _limit_scipy_threads() -> None:
    """SciPy's wheel has a BLAS of its own, whose idle threads can slow a peer many times over."""
    pools = ThreadpoolController()
    paths = [pool["filepath"] for pool in pools.info()]
    pools.select(filepath=[path for path in paths if "scipy.libs" in path]).limit(limits=1)
