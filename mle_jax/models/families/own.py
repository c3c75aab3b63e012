"""`family`: a regression from any log-density."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.models.evaluation import in_each_row
from mle_jax.models.families.base import CENSORING, Family, through
from mle_jax.models.families.linking import Linking, OfValues, Tree
from mle_jax.models.families.links import Link, link_of, link_within
from mle_jax.quadrature.supports import Support, SupportLike
from mle_jax.results import Array, Floats, InputError, listing
from mle_jax.tracing import Frozen, check_is_not_scipys

# The name of every family that holds a user's functions.
OWN = "own"
# A row or a fit has these keys, so no parameter may.
_RESERVED = "y", "coef", "cor", "cholesky", "predictor", "exposure", *CENSORING
_PROBES = 8
Function = Callable[..., Array]


def family(
    log_density: Function,
    links: Mapping[str, str | tuple[float, float]],
    support: SupportLike | None = None,
    *,
    mean: Function | None = None,
    cdf: Function | None = None,
    sample: Function | None = None,
) -> Family:
    """Make a family for `regression` from the log-density of one response.

    Its mean, distribution function, quantiles and sampler come from quadrature over the support.
    The three shortcuts are only faster, or serve a density that is too rough for that.

    Args:
        log_density: `(y, **parameters) -> number`, written with `jax.numpy`.
        links: The link of each parameter, by its name. The first parameter takes the main formula.
            A link is "identity", "log", "logit", "probit", "cloglog", "loglog", "cauchit",
            "softplus", "inverse", "sqrt", or a range such as `(1, 2)` for a scaled logit.
        support: The values of the response: `(low, high)`, or for counts
            `mle.efficiency.integers(low, high)`. The default is all real numbers.
        mean: `(**parameters) ->` the mean.
        cdf: `(y, **parameters) ->` the chance of a response of at most y.
        sample: `(key, **parameters) ->` one response, drawn with `jax.random`.

    Returns:
        The family.

    Examples:
        >>> def exponential(y, mean):
        ...     return -y / mean - jnp.log(mean)
        >>> family = mle.models.family(exponential, {"mean": "log"}, support=(0, np.inf))
        >>> fit = mle.models.regression(family, "y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 4, 8]})
        >>> fit.predict({"x": [0, 1]}).round(3).tolist()
        [2.0, 6.0]
    """
    if not (isinstance(links, Mapping) and links):
        raise InputError(
            f'links must give each parameter a link, as in {{"mean": "log"}}; got {links!r:.60}.'
        )
    for name in (
        n for n in links if not (isinstance(n, str) and n.isidentifier()) or n in _RESERVED
    ):
        raise InputError(
            f"A parameter's name is a word other than {listing(_RESERVED, most=9)}; got {name!r}."
        )
    given: dict[str, Any] = {"log_density": log_density, "mean": mean, "cdf": cdf, "sample": sample}
    functions = {
        key: each for key, each in given.items() if each is not None or key == "log_density"
    }
    for keyword, function in functions.items():
        check_is_not_scipys(function)
        if not callable(function):
            raise InputError(f"{keyword} must be a function; got {function!r:.60}.")
    linking = Linking.of(**{name: link_of(link, name) for name, link in links.items()})
    support = Support.of((-jnp.inf, jnp.inf) if support is None else support)
    return own_family(linking, support, functions)


def own_family(linking: Linking, support: Support, functions: Mapping[str, Function]) -> Family:
    """The family of a user's functions, as they now stand."""
    frozen: dict[str, Any] = {
        key: _frozen(key, each, linking.names) for key, each in functions.items()
    }
    title = title_of(name_of(functions["log_density"], "log_density"))
    plain = from_density(OWN, title, linking, support, **frozen)
    base = base_of(probed(plain))
    return plain._replace(functions=tuple(functions.items()), base=base, is_smooth=False)


def probed(family: Family) -> Floats:
    """The log-density at a few fixed points, which tell one function from another."""
    assert family.support is not None
    (low, high, is_discrete), (_, *others) = family.support, family.linking.names
    y, first, *rest = np.sin(np.arange(1.0, 1 + _PROBES * (2 + len(others)))).reshape(-1, _PROBES)
    lowest, highest = max(low, min(high, 0) - 5), min(high, max(low, 0) + 5)
    y = lowest + (highest - lowest) * (1 + y) / 2
    rows = {"y": np.round(y) if is_discrete else y, "predictor": first}
    for name, link, values in zip(others, family.linking.own[1:], rest, strict=True):
        rows[name] = link.inverse(abs(values))
    return np.asarray(in_each_row(OfValues(family.log_density), {}, rows, 1))


def base_of(log_densities: Floats) -> str:
    """The name by which a test tells that two fits have one density, from its `probed` values."""
    digits = " ".join(f"{each:.6g}" for each in log_densities)
    return f"the own density {zlib.crc32(digits.encode()):08x}"


def title_of(name: str) -> str:
    return f"Regression by the density {name}"


def name_of(function: Function, keyword: str) -> str:
    """The name under which `load` looks for a function. A lambda has that of its keyword."""
    return name if (name := getattr(function, "__name__", "")).isidentifier() else keyword


def _frozen(keyword: str, function: Function, names: tuple[str, ...]) -> Frozen:
    first = {"mean": [], "sample": ["key"]}.get(keyword, ["y"])
    examples = [jax.eval_shape(jax.random.key, 0) if each == "key" else 1.0 for each in first]
    try:
        return Frozen(function, examples, dict.fromkeys(names, 1.0))
    except InputError as error:
        arguments = ", ".join([*first, *(f"{name}=" for name in names)])
        raise InputError(f"{keyword} is called as {keyword}({arguments}). {error}") from error


@dataclass(frozen=True)
class _ByName:
    """A function of parameters by name, as one of a row's values.

    Attributes:
        first: The link of the first parameter, which the values hold only as a predictor.
        leading: The keys of the values that come before the parameters.
    """

    function: Function
    names: tuple[str, ...]
    first: Link
    leading: tuple[str, ...] = ()

    def __call__(self, at: Tree, *arguments: Array) -> Array:
        parameters = {name: at[name] for name in self.names[1:]}
        parameters[self.names[0]] = self.first.inverse(at["predictor"])
        return self.function(*arguments, *(at[key] for key in self.leading), **parameters)


@dataclass(frozen=True)
class _Sampler:
    by_name: _ByName

    def __call__(self, key: Array, at: Tree) -> Array:
        return self.by_name(at, key)


@dataclass(frozen=True)
class _LogTails:
    cdf: _ByName

    def __call__(self, at: Tree) -> tuple[Array, Array]:
        chance = self.cdf(at)
        # A difference from 1 that rounds to 0 may be as large as the spacing of floats there.
        return jnp.log(jnp.maximum(chance, 1e-300)), jnp.log(jnp.maximum(1 - chance, 2.0**-53))


@dataclass(frozen=True)
class _Linked:
    link: Link
    value: _ByName

    def __call__(self, at: Tree) -> Array:
        return self.link.forward(self.value(at))


def from_density(
    name: str,
    title: str,
    linking: Linking,
    support: Support,
    log_density: Function,
    mean: Function | None = None,
    cdf: Function | None = None,
    sample: Function | None = None,
    columns: tuple[str, ...] = (),
) -> Family:
    """The family of functions that take their parameters by name, and then any `columns`."""

    def by_name(function: Function, *leading: str) -> _ByName:
        return _ByName(function, (*linking.names, *columns), linking.own[0], leading)

    link = link_within(*support[:2])
    return Family(
        name,
        title,
        by_name(log_density, "y"),
        linking,
        support,
        mean=mean and through(link, _Linked(link, by_name(mean))),
        log_tails=cdf and _LogTails(by_name(cdf, "y")),
        sample=sample and _Sampler(by_name(sample)),
        keywords=columns,
        required=columns,
    )
