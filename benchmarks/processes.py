"""Fresh processes, so that no cell inherits another's compiled code, threads or memory."""

import os
import pickle
import platform
import re
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

import mle_jax as mle
from benchmarks.records import Cell
from benchmarks.timing import Job

_UNSET = re.compile(
    r"OPENBLAS_(CORETYPE|L2_SIZE)|JAX_(\w*CACHE\w*|PLATFORMS|PLATFORM_NAME)|PYTHONDONTWRITEBYTECODE"
)
_PACKAGES = (
    "jax jaxlib optax numpy scipy iminuit numba scikit-learn glum statsmodels lifelines arch "
    "pyfixest"
)


def environment(device: str) -> dict[str, str]:
    """This one, without what would slow imports or a peer's BLAS, or spare JAX its compilation."""
    kept = {name: value for name, value in os.environ.items() if not _UNSET.fullmatch(name)}
    return kept | ({"JAX_PLATFORMS": "cpu"} if device == "cpu" else {})


def run_cell(job: Job, device: str, limit: float) -> Cell:
    """Measure one cell, and keep what it had when `limit` seconds ran out."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "job")
        file.write_bytes(pickle.dumps(job))
        try:
            python(["-m", "benchmarks.timing", str(file)], device, limit)
        except subprocess.CalledProcessError as error:
            print(error.stderr, file=sys.stderr)
            raised = re.findall(r"^[\w.]+(?:Error|Warning|Exception)\b.*", error.stderr, re.M)
            return Cell("failed", raised[-1][:200] if raised else f"status {error.returncode}")
        except subprocess.TimeoutExpired:
            if not file.with_suffix(".cell").exists():
                return Cell("timed out", f"after {limit:g} s")
        return pickle.loads(file.with_suffix(".cell").read_bytes())


def default_device() -> str:
    return python(["-c", "import jax; print(jax.default_backend())"], "default").strip()


def describe_machine(device: str) -> dict[str, Any]:
    """The hardware and versions. It exits unless `device` is what the cells would run on."""
    probe = (
        "import jax; print(jax.default_backend(), *(d.device_kind for d in jax.devices()), sep=';')"
    )
    backend, *kinds = python(["-c", probe], device).strip().split(";")
    if backend != device:
        sys.exit(f"--device {device} was asked for, but JAX runs on the {backend} here.")
    installed = {package.name: package.version for package in metadata.distributions()}
    cpuinfo = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    return {
        "cpu": [*re.findall(r"model name\s*: (.*)", cpuinfo), platform.machine()][0],
        "cores": len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count(),
        "device": "the CPU" if device == "cpu" else f"{len(kinds)} × {kinds[0]}",
        "versions": {"python": platform.python_version(), "mle_jax": mle.__version__}
        | {name: installed[name] for name in _PACKAGES.split() if name in installed},
    }


def python(arguments: list[str], device: str, limit: float | None = None) -> str:
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=Path(__file__).parent.parent,
        env=environment(device),
        timeout=limit,
        capture_output=True,
        text=True,
        check=True,
    ).stdout
