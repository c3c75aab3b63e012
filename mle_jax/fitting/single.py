"""`fit` and `fit_joint`: one likelihood, of one data set or of several."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from mle_jax.data import Roles, drops_missing
from mle_jax.fitting import options
from mle_jax.fitting.options import SearchOptions
from mle_jax.fitting.pipeline import fit_terms
from mle_jax.fitting.result import Fit
from mle_jax.lazy import optax
from mle_jax.likelihood import LogDensity, TermSpec
from mle_jax.results import CovType, warn
from mle_jax.runtime import ProcessGroup, with_progress


@with_progress
def fit(
    log_density: LogDensity,
    data: Any,
    init: Any,
    *,
    expected_count: Callable[..., Any] | None = None,
    penalty: Callable[[Any], Any] | None = None,
    optimizer: "optax.GradientTransformation | None" = None,
    batch_size: int | None = None,
    max_steps: int | None = None,
    polish: bool = True,
    validation: Any = None,
    patience: int | None = 10,
    starts: int = 1,
    seed: int = 0,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    signed_weights: Any = None,
    clusters: Any = None,
    strata: Any = None,
    lags: int | None = None,
    cov_type: CovType | None = None,
    small_sample: bool = True,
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
            `positive`, `bounded`, `simplex`, `ordered`, `positive_definite` or `fixed`. An
            equinox module is one.
        expected_count: `params -> number`, for an extended likelihood or a point process. The
            function is then the log of an intensity, and this is its integral. That of a series may
            take the last state as a second argument.
        penalty: A smooth `params -> number`, which is subtracted from the total log-likelihood.
        optimizer: Any optax optimizer, stepped on the mean negative log-likelihood. The default
            is `mle.newton()`, after L-BFGS above 300 free parameters.
        batch_size: Rows in each shuffled minibatch of `optimizer`. The default is all rows.
        max_steps: The most steps to take. An `optimizer` of your own takes exactly this many,
            by default 1,000 or five epochs, whichever is more.
        polish: Whether a few Newton steps try to finish the result of your `optimizer`. They are
            skipped for an optimizer that regularizes, or freezes a parameter.
        validation: Held-out data with the same columns. Your `optimizer` then stops early, and the
            result is the point at which the cross-entropy of this data was lowest.
        patience: The run ends after this many checks of `validation` that are worse than the best.
            With None it takes all of its steps.
        starts: How many starting points to try: yours, then others scattered around.
        seed: The source of all randomness.
        freq_weights: How many identical examples each row stands for: an array or a column name.
        sampling_weights: Survey or importance weights. They imply robust errors.
        signed_weights: Sampling weights that may be negative, as when a background is subtracted.
            Their total must be above 0.
        clusters: A label for each row's cluster, or a list of two such columns for two-way
            clusters. They imply cluster errors.
        strata: A survey's strata. `clusters` then labels the units within each, by default rows.
        lags: How many rows apart errors may be correlated. It implies HAC errors, whose default is
            1.3 times the root of n.
        cov_type: "observed" (the default), "opg", "robust", "cluster" or "hac".
        small_sample: Whether intervals and tests allow for errors that few rows, clusters or
            groups decide. False gives the conventional ones, to replicate other software.
        missing: Whether to "raise" on, or "drop", rows with a missing value in a column in use.
        labels: Names for the entries of array parameters: `{"coef": ["age", "dose"]}`.
        devices: "cpu", "gpu", "tpu" or a list of devices. The default is JAX's.
        dtype: "float32" runs the search in single precision. The last steps, the covariance and
            the diagnosis then come from float64: on the CPU if the device has none.
        distributed: Whether each process of `jax.distributed` is passing its own share of rows.
        progress: Whether to show a bar. By default one appears on a long fit, in a terminal or a
            notebook.
        weights: This is refused, since libraries differ on its meaning. Pass a kind above.

    Returns:
        The fit. Each of its `problems` is also raised as a `FitWarning`.

    Raises:
        InputError: The data, start, function or a keyword cannot be used.
        Interrupted: On Ctrl-C, with the best point so far.

    Examples:
        A Poisson rate is estimated by the mean, with the error sqrt(4 / 4).

        >>> def log_density(params, count):
        ...     return stats.poisson.logpmf(count, params["rate"])
        >>> fit = mle.fit(log_density, np.array([2, 3, 4, 7]), {"rate": mle.positive(1.0)})
        >>> print(f"{fit.params['rate']:.3f} ± {fit.stderr['rate']:.3f}")
        4.000 ± 1.000
    """
    with ProcessGroup(distributed).together():
        spec = term(
            log_density,
            data,
            expected_count=expected_count,
            freq_weights=freq_weights,
            sampling_weights=sampling_weights,
            signed_weights=signed_weights,
            clusters=clusters,
            strata=strata,
            lags=lags,
            missing=missing,
            weights=weights,
        )
        search = SearchOptions(
            optimizer, batch_size, max_steps, polish, starts, progress, validation, patience
        )
        errors = options.checked_errors(cov_type, small_sample, seed, spec)
        result = fit_terms(
            {None: spec}, init, penalty, search, errors, labels, devices, dtype, distributed
        )
    for problem in result.problems:
        warn(str(problem))
    return result


def term(
    log_density: LogDensity,
    data: Any,
    *,
    expected_count: Callable[..., Any] | None = None,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    signed_weights: Any = None,
    clusters: Any = None,
    strata: Any = None,
    lags: int | None = None,
    missing: Literal["raise", "drop"] = "raise",
    weights: None = None,
) -> TermSpec:
    """Describe one data set and its log-density, as a term for `fit_joint`.

    Args:
        log_density: `(params, example) -> number`, as in `fit`. It gets all the joint parameters.
        data: The term's examples, in any form that `fit` takes.
        expected_count: `params -> number`, the integral of the intensity, for an extended term.
        freq_weights: How many identical examples each row stands for: an array or a column name.
        sampling_weights: Survey or importance weights. They imply robust errors.
        signed_weights: Sampling weights that may be negative. Their total must be above 0.
        clusters: A label for each row's cluster, or a list of two such columns.
        strata: A survey's strata. `clusters` then labels the units within each, by default rows.
        lags: How many rows apart errors may be correlated. It implies HAC errors.
        missing: Whether to "raise" on, or "drop", rows with a missing value in a column in use.
        weights: This is refused, as in `fit`.

    Returns:
        The term. Its data is not read until it is fitted.

    Examples:
        >>> counts = mle.term(
        ...     lambda params, count: stats.poisson.logpmf(count, params["rate"]),
        ...     np.array([0, 1, 2]),
        ...     freq_weights=np.array([5, 3, 2]),
        ... )
        >>> fit = mle.fit_joint({"counts": counts}, {"rate": mle.positive(1.0)})
        >>> print(fit.n, f"{fit.params['rate']:.3f}")
        10 0.700
    """
    given = Roles(freq_weights, sampling_weights, clusters, None, strata, signed_weights)
    roles = options.checked_roles(given, weights)
    if lags is not None:
        options.check_count("lags", lags, 0)
    return TermSpec(log_density, data, roles, drops_missing(missing), expected_count, lags)


@with_progress
def fit_joint(
    terms: Mapping[str, TermSpec],
    init: Any,
    *,
    penalty: Callable[[Any], Any] | None = None,
    optimizer: "optax.GradientTransformation | None" = None,
    batch_size: int | None = None,
    max_steps: int | None = None,
    polish: bool = True,
    starts: int = 1,
    seed: int = 0,
    cov_type: CovType | None = None,
    small_sample: bool = True,
    labels: Mapping[str, Any] | None = None,
    devices: Any = None,
    dtype: Any = "float64",
    progress: bool | None = None,
) -> Fit:
    """Fit independent data sets that share parameters, by the sum of their log-likelihoods.

    A constraint, such as an outside measurement of a parameter, is a term of one example. `fit`
    describes the arguments from `init` on in more detail.

    Args:
        terms: A mapping from names to the results of `term`.
        init: The start, with the parameters of all the terms.
        penalty: A smooth `params -> number`, which is subtracted from the total log-likelihood.
        optimizer: Any optax optimizer. The default is `mle.newton()`.
        batch_size: Rows in each shuffled minibatch of `optimizer`. The default is all rows.
        max_steps: The most steps to take. An `optimizer` of your own takes exactly this many.
        polish: Whether a few Newton steps try to finish the result of your `optimizer`.
        starts: How many starting points to try: yours, then others scattered around.
        seed: The source of all randomness.
        cov_type: "observed", "opg", "robust", "cluster" or "hac". The default follows from the
            weights, clusters and lags of the terms.
        small_sample: Whether intervals and tests allow for errors that few units decide.
        labels: Names for the entries of array parameters: `{"coef": ["age", "dose"]}`.
        devices: "cpu", "gpu", "tpu" or a list of devices. The default is JAX's.
        dtype: "float32" runs the search in single precision.
        progress: Whether to show a bar. By default one appears on a long fit.

    Returns:
        The fit, whose `terms` has each term's size and log-likelihood. Each of its `problems` is
        also raised as a `FitWarning`.

    Examples:
        Two measurements of one mean combine by their inverse variances: (1 + 6 / 4) / (1 + 1 / 4).

        >>> terms = {
        ...     "fine": mle.term(lambda p, y: stats.norm.logpdf(y, p["mu"], 1.0), np.array([1.0])),
        ...     "rough": mle.term(lambda p, y: stats.norm.logpdf(y, p["mu"], 2.0), np.array([6.0])),
        ... }
        >>> fit = mle.fit_joint(terms, {"mu": 0.0})
        >>> print(f"{fit.params['mu']:.3f} ± {fit.stderr['mu']:.3f}")
        2.000 ± 0.894
    """
    options.check_terms(terms)
    search = SearchOptions(optimizer, batch_size, max_steps, polish, starts, progress)
    errors = options.checked_errors(cov_type, small_sample, seed, *terms.values())
    result = fit_terms(terms, init, penalty, search, errors, labels, devices, dtype)
    for problem in result.problems:
        warn(str(problem))
    return result
