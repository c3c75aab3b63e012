"""`fit` and `fit_joint`: one likelihood, of one data set or of several."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import optax

from mle_jax.fitting import options
from mle_jax.fitting.assembly import assemble
from mle_jax.fitting.result import Fit
from mle_jax.fitting.route import Route
from mle_jax.likelihood import (
    Likelihood,
    LogDensity,
    Model,
    TermSpec,
    Tracing,
    check_functions,
    naming_term,
    no_rows,
)
from mle_jax.parameters import Parameters
from mle_jax.results import CovType, Floats, InputError, trees, warn
from mle_jax.runtime import Placement, ProcessGroup, host_algebra
from mle_jax.solvers import Monitor, Newton, Progress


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
    log_density: LogDensity,
    data: Any,
    init: Any,
    *,
    expected_count: Callable[[Any], Any] | None = None,
    penalty: Callable[[Any], Any] | None = None,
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
            For rows that belong together, pass the result of `grouped` or `sequential`.
        data: An array, a tuple or dict of arrays, a pandas, polars or pyarrow table, or
            `mle.stream(...)`, with examples along axis 0.
        init: The start: any pytree of numbers and arrays, whose leaves may be wrapped in
            `positive`, `bounded`, `simplex`, `ordered`, `positive_definite` or `fixed`.
        expected_count: `params -> number`, for an extended likelihood or a point process. The
            function is then the log of an intensity, and this is its integral.
        penalty: `params -> number`, smooth, which is subtracted from the total log-likelihood.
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
            the diagnosis then come from float64: on the CPU if the device has none.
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
    with ProcessGroup(distributed).together():
        spec = term(
            log_density,
            data,
            expected_count=expected_count,
            freq_weights=freq_weights,
            sampling_weights=sampling_weights,
            clusters=clusters,
            missing=missing,
            weights=weights,
        )
        search = _Search(optimizer, batch_size, max_steps, polish, starts, seed)
        result = _fit(
            {None: spec},
            init,
            penalty,
            search,
            cov_type,
            labels,
            devices,
            dtype,
            distributed,
            progress,
        )
    for problem in result.problems:
        warn(str(problem))
    return result


def term(
    log_density: LogDensity,
    data: Any,
    *,
    expected_count: Callable[[Any], Any] | None = None,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    clusters: Any = None,
    missing: Literal["raise", "drop"] = "raise",
    weights: None = None,
) -> TermSpec:
    """One data set and its log-density, for `fit_joint`. The arguments are as in `fit`."""
    roles = options.roles(freq_weights, sampling_weights, clusters, weights)
    return TermSpec(log_density, data, roles, options.drops_missing(missing), expected_count)


def fit_joint(
    terms: Mapping[str, TermSpec],
    init: Any,
    *,
    penalty: Callable[[Any], Any] | None = None,
    optimizer: optax.GradientTransformation | None = None,
    batch_size: int | None = None,
    max_steps: int | None = None,
    polish: bool = True,
    starts: int = 1,
    seed: int = 0,
    cov_type: CovType | None = None,
    labels: Mapping[str, Any] | None = None,
    devices: Any = None,
    dtype: Any = "float64",
    progress: bool | None = None,
) -> Fit:
    """Fit independent data sets that share parameters, by the sum of their log-likelihoods.

    `terms` maps names to the results of `term`. A constraint, such as an outside measurement of a
    parameter, is a term of one example. The other arguments are as in `fit`.
    """
    pairs = terms.items() if isinstance(terms, Mapping) else ()
    if not (pairs and all(isinstance(k, str) and isinstance(v, TermSpec) for k, v in pairs)):
        raise InputError('terms must map text to terms: {"name": mle.term(log_density, data)}.')
    search = _Search(optimizer, batch_size, max_steps, polish, starts, seed)
    result = _fit(terms, init, penalty, search, cov_type, labels, devices, dtype, False, progress)
    for problem in result.problems:
        warn(str(problem))
    return result


class _Search(NamedTuple):
    """The keywords that choose the route to the maximum."""

    optimizer: Any
    batch_size: int | None
    max_steps: int | None
    polish: bool
    starts: int
    seed: int


def _fit(
    specs: Mapping[Any, TermSpec],
    init: Any,
    penalty: Any,
    search: _Search,
    cov_type: CovType | None,
    labels: Mapping[str, Any] | None,
    devices: Any,
    dtype: Any,
    distributed: bool,
    progress: bool | None,
) -> Fit:
    optimizer, batch_size, max_steps, polish, starts, seed = search
    cov_type = options.covariance_for(cov_type, *(spec.roles for spec in specs.values()))
    optimizer = _checked_optimizer(optimizer, batch_size, max_steps)
    options.check_count("starts", starts, 1)
    options.check_count("seed", seed, 0)
    if distributed and any(spec.wrapper for spec in specs.values()):
        raise InputError(
            "Groups and series cannot be distributed, since one could span two processes. Pad them "
            "yourself, and give each a row."
        )
    placement, parameters = Placement.of(devices), Parameters(init, labels)
    in_float32 = options.wants_float32(dtype) or not placement.has_float64

    sampling, searching = np.random.default_rng(seed).spawn(2)
    tracing = Tracing(parameters, in_float32, with_steps=cov_type != "observed")
    model, processes = Model.read(specs, penalty, tracing, sampling), ProcessGroup(distributed)
    roles = [list(spec.roles.given()) for spec in specs.values()]
    settings = (cov_type, roles, search[1:], in_float32, [each.kind for each in model.summands])
    processes.agree("init and keywords", repr((parameters.names, parameters.digest, settings)))

    likelihood = searcher = model.likelihood(placement.with_float64(), processes)
    _check_has_rows(model, likelihood)
    check_functions(likelihood)
    if in_float32:
        twins = (each.with_density(each.summand.float32, placement) for each in likelihood.terms)
        searcher = likelihood.with_terms(twins)
    polish = polish or optimizer is None
    route = Route(likelihood, searcher, optimizer, batch_size, max_steps, polish, searching)
    with host_algebra(parameters.size), Progress(progress, "steps", max_steps) as bar:
        monitor = Monitor(parameters.start, bar, likelihood.unit)
        try:
            solution, maxima = route.best_of(starts, monitor)
            result = assemble(model, likelihood, solution, cov_type, seed)
        except KeyboardInterrupt:
            raise Interrupted(parameters, monitor.best) from None
    return replace(result, history=-np.array(monitor.history) / likelihood.unit, maxima=maxima)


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


def _check_has_rows(model: Model, likelihood: Likelihood) -> None:
    for each in model.terms:
        counts = likelihood.named(each.name).counts
        # In a joint fit, a channel that saw no events still bounds its expected count.
        is_informative = each.spec.expected_count is not None and likelihood.counts.rows
        if not (counts.rows or is_informative):
            with naming_term(each.name):
                raise no_rows(counts.dropped or each.data.counts.dropped)
