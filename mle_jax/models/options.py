"""The keywords that every model takes, stated once for editors, `help` and the manual."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, TypeVar

from mle_jax.fitting import fit
from mle_jax.results import CovType

if TYPE_CHECKING:
    import optax

# A column of the frame by its name, an array or series with a value for each row, or one number.
Column: TypeAlias = Any
Function = TypeVar("Function", bound=Callable[..., Any])


class Options(TypedDict, total=False):
    """The keywords that every model takes. A column is a name, an array, or one number.

    Attributes:
        formulas: A formula for each of some parameters after the first, as in `{"sigma": "~ z"}`.
        link: The link of the first parameter, such as "cloglog", or a dict of links by parameter.
        offset: A column that is added to the linear predictor, or a dict of such by the names of
            their coefficients, such as "coef" and "sigma".
        event: For a response with a density, a column that is 1 or True where it was seen, and 0 or
            False where it is only known to be at least that. By default every one was seen.
        entry: A column of values beyond which alone a response could be observed: the time from
            which a row was at risk, or a point of truncation.
        upper: In place of `event`, the end of an interval that begins at the response. Equal ends
            are exact, the support's lowest value is left-censored, and infinity right-censored.
        absorb: A factor, or a list of factors, whose levels are fitted and left out of the table.
            Each is a column's name, or "a:b" for the combinations of columns.
        nodes: With random terms, the quadrature nodes along each effect. 1 is Laplace's method.
            The default adds nodes until they change nothing.
        init: Starts or constraints in place of the model's own, by parameter, such as
            `{"shape": mle.fixed(1.0)}`.
        penalty: A smooth function of the parameters, which is subtracted from the log-likelihood.
            For `logistic`, `multinomial` and `poisson` it may be "firth", which reduces the bias.
        freq_weights: A column that counts the identical rows for which each row stands.
        sampling_weights: A column of survey or importance weights. They imply robust errors.
        signed_weights: A column of sampling weights that may be negative.
        clusters: A column of labels, or a list of two. They imply cluster errors.
        strata: A column of a survey's strata. `clusters` then labels the units within each.
        lags: The number of rows that HAC errors reach across. It implies those errors.
        cov_type: "observed" (the default), "opg", "robust", "cluster" or "hac".
        small_sample: Whether intervals and tests allow for errors that few rows or clusters decide.
        missing: Whether to "raise" on, or "drop", rows with a missing value in a column in use.
        labels: Names for the entries of array parameters, in place of the formula's.
        starts: The number of starting points to try.
        seed: The source of all randomness.
        optimizer: An optax optimizer to use in place of Newton's method.
        batch_size: The rows in each minibatch of `optimizer`.
        max_steps: The most steps to take.
        polish: Whether a few Newton steps try to finish the result of `optimizer`.
        devices: "cpu", "gpu", "tpu" or a list of devices.
        dtype: "float32" runs the search in single precision.
        progress: Whether to show a bar. By default one appears on a long fit.
    """

    formulas: Mapping[str, str] | None
    link: Any
    offset: Column
    event: Column
    entry: Column
    upper: Column
    absorb: str | Sequence[str] | None
    nodes: int | None
    init: Mapping[str, Any] | None
    penalty: Callable[[Any], Any] | Literal["firth"] | None
    freq_weights: Column
    sampling_weights: Column
    signed_weights: Column
    clusters: Column
    strata: Column
    lags: int | None
    cov_type: CovType | None
    small_sample: bool
    missing: Literal["raise", "drop"]
    labels: Mapping[str, Any] | None
    starts: int
    seed: int
    optimizer: "optax.GradientTransformation | None"
    batch_size: int | None
    max_steps: int | None
    polish: bool
    devices: Any
    dtype: Any
    progress: bool | None


def with_options(model: Function) -> Function:
    """Spell out a model's `**options` in its signature and docstring. Calls are not affected."""
    signature, defaults = inspect.signature(model), inspect.unwrap(fit).__kwdefaults__
    *named, _ = signature.parameters.values()
    shared = (
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=defaults.get(name))
        for name in Options.__annotations__
    )
    model.__signature__ = signature.replace(parameters=[*named, *shared])  # type: ignore[attr-defined]
    described = (inspect.getdoc(Options) or "").partition("Attributes:\n")[2]
    model.__doc__ = re.sub(r" +\*\*options:.*", described, inspect.getdoc(model) or "")
    return model
