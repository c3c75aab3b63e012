"""Peers in R, which runs beside the cell so that neither its start nor its reading is timed."""

import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.workload import Data
from mle_jax.results import Floats

_SERVER = """
if (!suppressMessages(require({package}))) quit()
frame <- read.csv("{file}")
home <- setwd("{folder}")
invisible(capture.output({{ {setup} }}))
setwd(home)
input <- file("stdin", "r")
cat("ready\\n")
while (length(readLines(input, 1))) cat(sprintf("%.17g", {{ {code} }}), "\\n")
"""


def in_r(package: str, code: str, data: Data, setup: str = "") -> Callable[[], Floats]:
    """A call that runs `code` on the data, as `frame`, and returns the numbers that it gives.

    `setup` runs once beforehand, in a temporary folder.
    """
    absent = ModuleNotFoundError(name=f"R's {package}")
    if not shutil.which("Rscript"):
        raise absent
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(data).to_csv(file := Path(folder, "frame.csv"), index=False)
        script = Path(folder, "server.R")
        paths = {"file": file.as_posix(), "folder": Path(folder).as_posix()}
        script.write_text(_SERVER.format(package=package, code=code, setup=setup, **paths))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen(["Rscript", script], **pipes, text=True)
        # A compiler may print before the server is ready.
        if "ready\n" not in process.stdout:
            process.communicate()
            raise absent

    def call() -> Floats:
        print(file=process.stdin, flush=True)
        return np.array(process.stdout.readline().split(), float)

    # R ends when its input does.
    weakref.finalize(call, process.communicate)
    return call
