"""One of the processes of test_processes.py. Prints a line of JSON for each scenario."""

import json
import os
import sys

import jax
import numpy as np

rank, port = int(sys.argv[1]), sys.argv[2]
address = f"127.0.0.1:{port}"
jax.distributed.initialize(
    address, 2, rank, coordinator_bind_address=address, heartbeat_timeout_seconds=10
)

import mle_jax as mle  # noqa: E402
from tests.common import logistic, regression, zeros  # noqa: E402

data = regression(logistic, 90_000) | {"site": np.arange(90_000) % 40}
mine = {key: np.split(column, [70_000])[rank] for key, column in data.items()}


def report(scenario, data, init, **options):
    try:
        fit = mle.fit(logistic, data, init, distributed=True, **options)
        outcome = {"n": fit.n, "values": fit.values.tolist(), "errors": fit.errors.tolist()}
        outcome["problems"] = list(map(str, fit.problems))
    except mle.InputError as error:
        outcome = {"error": str(error)}
    print(json.dumps([scenario, outcome]), flush=True)


report("plain", mine, zeros())
report("clustered", mine, zeros(), clusters="site")
report("one has no rows", {key: column[: 90_000 * rank] for key, column in data.items()}, zeros())
report("too much spread", mine | {"y": mine["y"] + 2 * (mine["site"] % 2) - 1}, zeros())
report("bad input", mine | {"y": mine["y"] * (np.nan if rank else 1)}, zeros())
report("different starts", mine, {"coef": np.full(3, rank)})
predicted = mle.models.logistic("y ~ 1", {"y": mine["y"]}).predict({"y": [0]})
print(json.dumps(["predicted", np.asarray(predicted).item()]), flush=True)
passes = []


def dying():
    passes.append(None)
    if rank and len(passes) == 2:
        os._exit(1)
    return [mine]


report("dead", mle.stream(dying), zeros())
