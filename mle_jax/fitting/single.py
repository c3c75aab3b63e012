"""`fit`: one model, one data set."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import optax

from mle_jax.data import Data, Schema, Source
from mle_jax.fitting import options
from mle_jax.fitting.result import Fit, assemble
from mle_jax.fitting.route import Route
from mle_jax.likelihood import Likelihood, check_function
from mle_jax.parameters import Parameters
from mle_jax.results import CovType, Floats, InputError, trees, warn
from mle_jax.runtime import Placement, ProcessGroup, host_algebra
from mle_jax.solvers import Monitor, Newton, Progress
from mle_jax.tracing import Density


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a fit.

    Attributes:
        params: The best parameters so far.
        init: The same with their constraints attached, to pass to `fit` and carry on.
    """

    def __init__(self, parameters: Parameters, point: Floats) -> None:
        super().__init__(
            "The fit was interrupted. This exception's .init is the best point so far; in an "
            "interactive session, pass sys.last_value.init to mle.fit to carry on."
        )
        self.params = trees.unravel(parameters.template, parameters.values(point))
        self.init = parameters.init_at(point)
        self._origin = parameters, point

    def __reduce__(self) -> tuple[Any, ...]:
        return Interrupted, self._origin


def fit(
    log_density: Callable[[Any, Any], Any],
    data: Any,
    init: Any,
    *,
    optimizer: optax.GradientTransformation | None = None,
    batch_size: int | None = None,
    max_steps: int | None = None,
    polish: bool = True,
    starts: int = 1,
    seed: int = 0,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    clusters: Any = None,
    cov_type: CovType | None = None,
    missing: Literal["raise", "drop"] = "raise",
    labels: Mapping[str, Any] | None = None,
    devices: Any = None,
    dtype: Any = "float64",
    distributed: bool = False,
    progress: bool | None = None,
    weights: None = None,
) -> Fit:
    """Find the maximum-likelihood estimate and its uncertainty, or say why there is none.

    Args:
        log_density: `(params, example) -> number`, written with `jax.numpy`. It may be jitted.
        data: An array, a tuple or dict of arrays, a pandas, polars or pyarrow table, or
            `mle.stream(...)`, with examples along axis 0.
        init: The start: any pytree of numbers and arrays, whose leaves may be wrapped in
            `positive`, `bounded`, `simplex`, `ordered`, `positive_definite` or `fixed`.
        optimizer: Any optax optimizer, stepped on the mean negative log-likelihood. The default
            is `mle.newton()`, after L-BFGS above 300 free parameters.
        batch_size: Rows in each shuffled minibatch of `optimizer`. The default is all rows.
        max_steps: The most steps to take. An `optimizer` of your own takes exactly this many,
            by default 1,000 or five epochs, whichever is more.
        polish: Whether Newton steps finish the result of your `optimizer`.
        starts: How many starting points to try: yours, then others scattered around.
        seed: The source of all randomness.
        freq_weights: How many identical examples each row stands for: an array or a column name.
        sampling_weights: Survey or importance weights. They imply robust errors.
        clusters: A label for each row's cluster. They imply cluster errors.
        cov_type: "observed" (the default), "opg", "robust" or "cluster".
        missing: Whether to "raise" on, or "drop", rows with a missing value in a column in use.
        labels: Names for the entries of array parameters: `{"coef": ["age", "dose"]}`.
        devices: "cpu", "gpu", "tpu" or a list of devices. The default is JAX's.
        dtype: "float32" runs the search in single precision. The last steps, the covariance and
            the diagnosis then come from float64 on the CPU.
        distributed: Whether each process of `jax.distributed` is passing its own share of rows.
        progress: Whether to show a bar. By default one appears on a long fit, in a terminal or a
            notebook.
        weights: Refused, since libraries differ on what it means. Pass one of the two kinds above.

    Returns:
        The fit. Each of its `problems` is also raised as a `FitWarning`.

    Raises:
        InputError: The data, start, function or a keyword cannot be used.
        Interrupted: On Ctrl-C, with the best point so far.
    """
    processes = ProcessGroup(distributed)
    with processes.together():
        roles = options.roles(freq_weights, sampling_weights, clusters, weights)
        cov_type = options.covariance_for(cov_type, roles)
        optimizer = _checked_optimizer(optimizer, batch_size, max_steps)
        options.check_count("starts", starts, 1)
        options.check_count("seed", seed, 0)
        placement, parameters = Placement.of(devices), Parameters(init, labels)
        in_float32 = options.wants_float32(dtype) or not placement.has_float64

        source = Source(data, roles.given())
        sampling, searching = np.random.default_rng(seed).spawn(2)
        density, schema, dataset = _read(log_density, parameters, source, missing, sampling)
        settings = (cov_type, list(roles.given()), batch_size, max_steps, polish, starts, seed)
        processes.agree(
            "init and keywords", repr((parameters.names, parameters.digest, settings, in_float32))
        )

        likelihood = Likelihood.of(
            density, dataset, Placement.of("cpu") if in_float32 else placement, processes
        )
        _check_has_rows(likelihood)
        check_function(likelihood)
        searcher = likelihood
        if in_float32:
            single = Density.trace(log_density, parameters, source.first, np.dtype(np.float32))
            searcher = replace(
                Likelihood.of(single, dataset, placement, processes), counter=likelihood.counter
            )
        polish = polish or optimizer is None
        route = Route(likelihood, searcher, optimizer, batch_size, max_steps, polish, searching)
        with host_algebra(parameters.size), Progress(progress, "steps", max_steps) as bar:
            monitor = Monitor(parameters.start, bar, likelihood.unit)
            try:
                solution, maxima = route.best_of(starts, monitor)
                result = assemble(likelihood, solution, schema, cov_type, roles, seed)
            except KeyboardInterrupt:
                raise Interrupted(parameters, monitor.best) from None
    for problem in result.problems:
        warn(str(problem))
    return replace(result, history=-np.array(monitor.history) / likelihood.unit, maxima=maxima)


def _read(
    log_density: Callable[[Any, Any], Any],
    parameters: Parameters,
    source: Source,
    missing: str,
    rng: np.random.Generator,
) -> tuple[Density, Schema, Data]:
    """The traced function, and the checked rows of the columns that it uses."""
    density = Density.trace(log_density, parameters, source.first)
    schema = Schema(density.fields, options.drops_missing(missing))
    dataset = Data.read(source, schema, rng)
    # A stream's first chunk does not show which columns will outgrow a float.
    if any(f.dtype.kind == "f" and f.path in dataset.large_integers for f in density.fields):
        density = Density.trace(log_density, parameters, source.first, large=dataset.large_integers)
        schema = schema._replace(fields=density.fields)
        dataset = Data.read(source, schema, rng)
    dataset.check_rounding(schema)
    return density, schema, dataset


def _checked_optimizer(
    optimizer: Any, batch_size: int | None, max_steps: int | None
) -> optax.GradientTransformation | None:
    """The user's optimizer, or None for the default."""
    for keyword, count, least in (("batch_size", batch_size, 1), ("max_steps", max_steps, 0)):
        if count is not None:
            options.check_count(keyword, count, least)
    if optimizer is None or isinstance(optimizer, Newton):
        if batch_size is not None:
            raise InputError(
                "batch_size needs an optimizer such as optax.adam(0.01). The default optimizer "
                "chooses its own subsamples."
            )
        return None
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise InputError(
            f"optimizer must be an optax optimizer, like optax.adam(0.01); got {optimizer!r:.60}."
        )
    return optimizer


def _check_has_rows(likelihood: Likelihood) -> None:
    counts = likelihood.counts
    if not counts.rows:
        reason = (
            f" once the {counts.dropped:,} with missing values are dropped"
            if counts.dropped
            else ""
        )
        raise InputError(f"The data has no rows{reason}, or none with a weight above 0.")
