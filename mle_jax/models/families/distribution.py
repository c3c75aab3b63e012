"""All that follows from a family's density and support, wherever it has no shortcut."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.models.evaluation import FEW_ROWS, evaluated, in_each_row, reduced, values_at
from mle_jax.models.families.base import (
    CENSORING,
    SHARE,
    TIME,
    Family,
    Faults,
    Quantity,
    of_row,
    through,
    upper_ends,
)
from mle_jax.models.families.linking import OfValues, Tree, linked
from mle_jax.models.families.links import IDENTITY, LOGLOG, Link, link_within
from mle_jax.quadrature.distribution import RESOLUTIONS, Distribution, node_count
from mle_jax.results import Array, Floats, InputError, Problem
from mle_jax.special import IMPOSSIBLE, log_complement

# The quadrature is refined until the total probability is this near 1. The finest may miss it by
# the second number. A miss of the third is too large to be the quadrature's own.
_SETTLED, _USABLE, _NOT_ONE = 1e-6, 1e-4, 0.02


class Integrals(NamedTuple):
    """The total probability and the mean in a few rows, which show how far to refine the rule."""

    resolution: int
    params: Tree
    data: Tree
    totals: Floats
    means: Floats

    @staticmethod
    def of(family: Family, params: Tree, data: Tree) -> "Integrals":
        assert family.support is not None
        params, data = _telling_rows(family, params, data)
        for resolution in RESOLUTIONS:
            function = of_row(family, _rule(family, resolution).total_and_mean)
            totals, means = evaluated(
                function, params, data, node_count(family.support, resolution)
            )
            if (integrals := Integrals(resolution, params, data, totals, means)).miss < _SETTLED:
                break
        return integrals

    @property
    def miss(self) -> float:
        """The most by which a total misses 1."""
        return float(np.nan_to_num(abs(self.totals - 1), nan=np.inf).max(initial=0))

    def describe(self, family: Family) -> str:
        """The sentence that says what the density integrates to."""
        ends = dict.fromkeys(f"{each:.5g}" for each in (self.totals.min(), self.totals.max()))
        return (
            f"The density does not integrate to 1 over its support {family.support}, but to "
            f"{' up to '.join(ends)} in these rows."
        )


def _telling_rows(family: Family, params: Tree, data: Tree) -> tuple[Tree, Tree]:
    """The rows at the extremes of each predictor, and some between, without NaN."""
    params, data = reduced(family.linking, params, data)
    at = values_at(family, params, data)
    keys = ["predictor", *family.linking.modelled, *family.required]
    usable = np.flatnonzero(np.isfinite([at[key] for key in keys]).all(axis=0))
    if not len(usable):
        raise InputError("In each of these rows a link leaves its range, or a level has no effect.")
    extremes = [pick(at[key][usable]) for key in keys for pick in (np.argmin, np.argmax)]
    chosen = usable[np.append(extremes, np.linspace(0, len(usable) - 1, FEW_ROWS, dtype=int))]
    kept = data.keys() - {"y", TIME, SHARE, *CENSORING}
    few = chosen[:FEW_ROWS]
    return params, jax.tree.map(lambda column: column[few], {key: data[key] for key in kept})


def is_censored(family: Family, data: Tree) -> bool:
    """Whether some rows are censored or truncated, and the family has no closed form for that."""
    return bool(data.keys() & {*CENSORING} - {*family.keywords})


def completed(family: Family, need: str, params: Tree, data: Tree) -> Family:
    """The family with the field that is needed, for these rows. Quadrature fills in any gap."""
    censors = is_censored(family, data) and need in ("log_density", "tails")
    if getattr(family, need) and not censors:
        return family
    if family.support is None:
        raise InputError(f"{family.title} has no {need}, since its response has no plain density.")
    if family.log_tails and need != "mean":
        return _completed(family, 0, False, censors)
    if (integrals := Integrals.of(family, params, data)).miss > _USABLE:
        raise InputError(
            f"{integrals.describe(family)} Check its constant and the support. If both are right, "
            "it is too rough for quadrature: give mle.models.family its mean= and cdf=."
        )
    first = values_at(family, integrals.params, integrals.data)["predictor"]
    is_mean = np.allclose(family.linking.own[0].inverse(first), integrals.means, 10 * _SETTLED, 0)
    return _completed(family, integrals.resolution, is_mean, censors)


def problems_of(family: Family, params: Tree, data: Tree) -> tuple[Problem, ...]:
    """Report a user's density that does not integrate to 1, and refuse a shortcut that is wrong."""
    if (integrals := Integrals.of(family, params, data)).miss > _NOT_ONE:
        message = (
            f"{integrals.describe(family)} If the factor that it lacks depends on a parameter, the "
            "estimates are wrong. If not, only loglik, AIC and BIC are. Check the support too. "
            "Quadrature may also miss one of several narrow peaks that lie far apart."
        )
        return (Problem("not_a_density", (), message),)
    if integrals.miss < _USABLE:
        _check_shortcuts(family, integrals)
    return ()


def _check_shortcuts(family: Family, integrals: Integrals) -> None:
    rule = _rule(family._replace(log_tails=None), integrals.resolution)
    is_discrete = family.support and family.support.is_discrete
    y = np.floor(integrals.means) if is_discrete else integrals.means
    params, data = integrals.params, integrals.data | {"y": y}
    pairs = {}
    if family.mean:
        pairs["mean"] = evaluated(of_row(family, family.mean.value), params, data), integrals.means
    if family.log_tails:
        logs = (
            evaluated(of_row(family, each), params, data)[0]
            for each in (family.log_tails, rule.log_tails)
        )
        pairs["cdf"] = tuple(map(np.exp, logs))
    for keyword, (given, integrated) in pairs.items():
        scale = abs(integrated) + np.ptp(integrated) + 100 * _USABLE
        if (is_off := abs(given - integrated) > 100 * _USABLE * scale).any():
            raise InputError(
                f"The family's {keyword} gives {given[is_off][0]:.5g}, where the integral of its "
                f"density gives {integrated[is_off][0]:.5g}. Correct it, or leave {keyword}= out."
            )


@lru_cache(64)
def _completed(family: Family, resolution: int, is_mean: bool, censors: bool) -> Family:
    """The family with every shortcut. `is_mean` says that its first parameter is its mean."""
    support, first = family.support, family.linking.own[0]
    assert support is not None
    rule, link = _rule(family, resolution), link_within(*support[:2])
    scale = IDENTITY if support.is_discrete else link

    def integrated(link: Link, linked: Callable[[Tree], Array]) -> Quantity:
        quantity = through(link, linked)._replace(nodes=node_count(support, resolution))
        # A predictor in the response's own units may be smooth over any distance.
        return quantity._replace(unit=None) if first == IDENTITY else quantity

    mean = integrated(link, lambda at: link.forward(rule.total_and_mean(at)[1]))
    family = family._replace(
        mean=family.mean or (through(first) if is_mean else mean),
        survival=family.survival or integrated(LOGLOG, rule.survival),
        quantile=family.quantile or integrated(scale, lambda at: scale.forward(rule.quantile(at))),
        sample=family.sample or rule.sample,
        nodes=node_count(support, resolution),
    )
    if censors:
        family = family._replace(log_density=rule.censored, tails=None, is_unimodal=False)
    return family._replace(tails=family.tails or rule.tails_of_all)


class _Rule(NamedTuple):
    """A family's distribution at one resolution. Its methods take the values of one row."""

    family: Family
    resolution: int

    def total_and_mean(self, at: Tree) -> tuple[Array, Array]:
        return self._distribution(at).total_and_mean()

    def log_tails(self, at: Tree) -> tuple[Array, Array]:
        return self._distribution(at).log_tails(at["y"])

    def survival(self, at: Tree) -> Array:
        """The chance to exceed a time, on the scale of the log-log link."""
        return -jnp.log(jnp.maximum(-self._distribution(at).log_tails(at[TIME])[1], 1e-300))

    def quantile(self, at: Tree) -> Array:
        return self._distribution(at).quantile(at[SHARE])

    def sample(self, key: Array, at: Tree) -> Array:
        return self._distribution(at).quantile(jax.random.uniform(key, minval=1e-16))

    def censored(self, at: Tree) -> Array:
        """The log-density of an exact response or of an interval, given that it exceeds `entry`."""
        distribution, is_exact = self._distribution(at), upper_ends(at) == at["y"]
        entry, low, high = self._cuts(distribution, at, is_exact)
        exact = self.family.log_density(
            at | {"y": jnp.where(is_exact, at["y"], distribution.inside)}
        )
        logs = jnp.where(is_exact, exact, _between(low, high)) - entry[1]
        if "entry" not in at:
            return logs
        # Dividing by a chance that is too small through error would make a false maximum.
        return jnp.where(distribution.is_unresolved(at["entry"], entry[1]), -jnp.inf, logs)

    def tails(self, at: Tree) -> tuple[Array, Array, Array]:
        """The `Tails` of one row."""
        distribution, is_exact = self._distribution(at), upper_ends(at) == at["y"]
        entry, low, high = self._cuts(distribution, at, False)
        # An exact response has a chance of its own if it is a count, or an atom on the lower end.
        has_mass = (
            ~is_exact | distribution.support.is_discrete | (at["y"] <= distribution.support.low)
        )
        own = jnp.where(has_mass, _between(low, high), -jnp.inf)
        return _between(entry, low) - entry[1], own - entry[1], high[1] - entry[1]

    def tails_of_all(self, at: Tree) -> tuple[Floats, Floats, Floats]:
        """The `Tails` of all rows, from the values that `values_at` gives."""
        assert self.family.support is not None
        keys = [*self._keys(at), *(key for key in ("y", *CENSORING) if key in at)]
        rows = {key: np.broadcast_to(at[key], len(at["y"])) for key in keys}
        return in_each_row(
            OfValues(self.tails), {}, rows, node_count(self.family.support, self.resolution)
        )

    def _cuts(
        self, distribution: Distribution, at: Tree, is_unused: Array | bool
    ) -> list[tuple[Array, Array]]:
        """The log-tails at a row's entry, just below its interval, and at the top of that."""
        (lowest, _, is_discrete), entry = distribution.support, at.get("entry", -np.inf)
        # An interval includes both its ends, and begins no earlier than its entry.
        low = jnp.where(at["y"] <= lowest, -jnp.inf, at["y"] - is_discrete)
        low, high = jnp.maximum(low, entry), jnp.where(is_unused, jnp.inf, upper_ends(at))
        none, all_ = (IMPOSSIBLE, 0.0), (0.0, IMPOSSIBLE)
        return [
            distribution.log_tails(entry) if "entry" in at else none,
            distribution.log_tails(low),
            all_ if "event" in at and is_unused is not False else distribution.log_tails(high),
        ]

    def _keys(self, at: Tree) -> list[str]:
        """The keys of the values that the density depends on, beside the response."""
        others = self.family.linking.names[1:]
        return [
            key
            for key in ("predictor", *others, *map(linked, others), *self.family.required)
            if key in at
        ]

    def _distribution(self, at: Tree) -> Distribution:
        family, (first, *_) = self.family, self.family.linking.own
        assert family.support is not None
        known = family.log_tails
        return Distribution(
            lambda values, y: family.log_density(values | {"y": y}),
            {key: at[key] for key in self._keys(at)},
            family.support,
            self.resolution,
            jnp.stack(
                [first.inverse(at["predictor"]), *(at[name] for name in family.linking.names[1:])]
            ),
            known and (lambda values, y: known(values | {"y": y})),
            family.has_atom,
        )


# Bound methods are equal only if their objects are the same, and kernels are found by those.
_rule = lru_cache(64)(_Rule)


def _between(low: tuple[Array, Array], high: tuple[Array, Array]) -> Array:
    """The log of the chance between two cuts, from the tail that keeps its digits."""
    is_upper = low[1] < high[0]
    whole = jnp.where(is_upper, low[1], high[0])
    return whole + log_complement(jnp.where(is_upper, high[1], low[0]) - whole)


def ends(family: Family, data: Tree) -> Floats | None:
    """The `Family.ends` of some rows, if they are known. Censoring would change them."""
    return family.ends(data) if family.ends and not is_censored(family, data) else None


def faults(family: Family, data: Tree) -> Faults:
    """Mark the responses that a family cannot have, each with the rule that they break."""
    y, upper = data["y"], upper_ends(data)
    if "upper" in data:
        is_empty = (y == np.inf) | (upper == -np.inf)
        yield is_empty, "Only a lower end may be -np.inf, and only an upper one np.inf."
    if censors := is_censored(family, data):
        yield upper < y, "It must not be above upper, the other end of its interval."
        entry = data.get("entry", -np.inf)
        is_early = (entry > y) if family.support and not family.support.is_discrete else entry >= y
        yield is_early & (entry >= upper), "It must be above entry, beyond which it was observed."
    if family.faults:
        yield from (
            (wrong & ((upper == y) | (not censors)), rule) for wrong, rule in family.faults(data)
        )
    elif support := family.support:
        rule = f"It lies outside this family's support, {support}."
        yield (upper < support.low) | (y > support.high), rule
        yield support.is_discrete & (y != np.floor(y)), f"{rule} It must be a whole number."
