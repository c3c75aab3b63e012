"""What makes one model differ from another."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from mle_jax.models.families.linking import Linking, OfRow, Tree, predictor
from mle_jax.models.families.links import LOG, LOGIT, Link, link_of
from mle_jax.quadrature.supports import Support
from mle_jax.results import Array, Bools, Floats, InputError, RatioKind, listing

Kind: TypeAlias = Literal["number", "binary", "nominal", "ordinal"]
Faults: TypeAlias = Iterable[tuple[Bools, str]]
# The log-probabilities of a response below the recorded one, equal to it, and above it. The middle
# one is None where the log-density is that probability.
Tails: TypeAlias = tuple[Floats, Any, Floats]

CENSORING = ("event", "entry", "upper")
# A row holds what it is asked about under these keys: a time to survive, or a quantile's share.
TIME, SHARE = "asked time", "asked share"
LINE, POSITIVE, COUNTS = Support(-np.inf, np.inf), Support(0, np.inf), Support(0, np.inf, True)


class Quantity(NamedTuple):
    """Something to predict in each row, from the values `at` that `Linking.at` gives.

    Attributes:
        linked: `at ->` the prediction, on a scale where it has no bounds.
        inverse: `(linked, at) ->` the predictions themselves, in NumPy.
        value: `at ->` the same predictions, in JAX.
        limits: The range of the predictions.
        unit: `at ->` a change in the first predictor over which predictions are smooth, if known.
        nodes: About how many numbers one row's prediction holds at once.
    """

    linked: Callable[[Tree], Array]
    inverse: Callable[[Floats, Tree], Floats]
    value: Callable[[Tree], Array]
    limits: tuple[float, float]
    unit: Callable[[Tree], Floats | float] | None = lambda at: 1.0
    nodes: int = 1


@lru_cache(256)
def through(link: Link, linked: Callable[[Tree], Array] = predictor) -> Quantity:
    """The quantity that is the inverse link of a function, by default of the first predictor."""
    if link.is_partial:
        # On the scale of such a link, the ends of an interval could swap or leave its domain.
        return through(LOG, lambda at: link.log_inverse(linked(at)))
    return Quantity(
        linked,
        lambda values, at: link.inverse(values),
        lambda at: link.inverse(linked(at)),
        (link.low, link.high),
    )


class Pseudo(NamedTuple):
    """A family's pseudo-likelihood, for a response with fractions.

    Attributes:
        changes: The fields of the family that differ in it.
        whole: What the family itself needs of a response, for a message.
        fractions: What such fractions are called.
        remedy: A sentence for those who meant whole numbers.
    """

    changes: tuple[tuple[str, Any], ...]
    whole: str
    fractions: str
    remedy: str


class Family(NamedTuple):
    """A kind of regression: a log-density, its parameters' links, and a support.

    Its functions take `at`, the values that `Linking.at` gives for a row. All that follows from
    the distribution comes from quadrature over the support, unless a shortcut below gives it.

    Attributes:
        name: The name by which a saved fit finds it.
        title: What the summary calls it.
        log_density: `at ->` the log-density of one row, or of a set if it has `set_keys`.
        support: The values of the response. It is None if the response has levels or sets.
        start: `data ->` the `init` of `mle.fit` under the family's own links, with one number for
            each parameter but the first. By default some values are tried.
        mean: The shortcut to the mean, or to the chances of the levels.
        survival: The shortcut to the chance of exceeding `at[TIME]`.
        quantile: The shortcut to the quantile of `at[SHARE]`.
        log_tails: `at ->` the logs of the chances to be at most "y", and above it, in JAX.
        tails: `at ->` the `Tails` of all rows, in NumPy.
        sample: `(key, at) ->` a response.
        sample_sets: For sets, whose `sample` draws a padded one, a draw of all rows in NumPy.
        integrand: If the density has point masses, one that has none and gives the same
            information, with its support.
        faults: `data ->` marks on the responses that the family cannot have, each with the rule
            that they break. By default those are the ones outside the support.
        kind: What the response holds.
        base: The simplest model that it reduces to, if not itself. Only models of one base nest.
        keywords: The columns that its functions read, beside an offset.
        required: Those of them without which it has no density.
        set_keys: The keys in a row that label its set, if an example is a whole set of rows.
        second_part: The parameter that takes the part of the formula after |, and always has one.
        has_intercept: False if something else stands in for it, as cut points do.
        for_data: `(family, data) ->` the family to fit, if its density depends on the data's sizes.
        for_link: `link ->` the family under another first link, if that takes other functions.
        pseudo: Its pseudo-likelihood, if it has one.
        ends: `data ->` a code for each row that an infinite predictor would fit best, and NaN for
            the others. Rows that need the same direction share a code, which is 0 or more.
        mean_link: The link, if the predictor is roughly the response's mean or its logarithm.
        ratio: What the exponential of a coefficient is a ratio of, under the log link.
        hazard_factor: The parameter that turns minus a coefficient into the log of a hazard ratio.
        canonical: The exponential family of which the first link is the canonical one, if any.
        nodes: About how many numbers its sampler or censored density holds for each row.
        has_atom: Whether the lower end of a continuous support has a chance of its own.
        is_unimodal: Whether the likelihood of any data is known to have just one maximum.
        is_smooth: Whether the density is known to have no kink, and no edge that moves.
        absorbs_consistently: Whether absorbed levels of few rows leave the rest unbiased.
        functions: The user's own functions, by their keyword of `family`, if it has any.
    """

    name: str
    title: str
    log_density: Callable[[Tree], Array]
    linking: Linking
    support: Support | None
    start: Callable[[Tree], Tree] | None = None
    mean: Quantity | None = None
    survival: Quantity | None = None
    quantile: Quantity | None = None
    log_tails: Callable[[Tree], tuple[Array, Array]] | None = None
    tails: Callable[[Tree], Tails] | None = None
    sample: Callable[[Array, Tree], Array] | None = None
    sample_sets: Callable[[np.random.Generator, Tree], Floats] | None = None
    integrand: tuple[Callable[[Tree], Array], Support] | None = None
    faults: Callable[[Tree], Faults] | None = None
    kind: Kind = "number"
    base: str | None = None
    keywords: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    set_keys: tuple[str, ...] = ()
    second_part: str | None = None
    has_intercept: bool = True
    for_data: Callable[["Family", Tree], "Family"] | None = None
    for_link: Callable[[Link], "Family"] | None = None
    pseudo: Pseudo | None = None
    ends: Callable[[Tree], Floats] | None = None
    mean_link: Literal["identity", "log"] | None = None
    ratio: str | None = None
    hazard_factor: str | None = None
    canonical: Literal["normal", "binomial", "poisson"] | None = None
    has_atom: bool = False
    nodes: int = 1
    is_unimodal: bool = False
    is_smooth: bool = True
    absorbs_consistently: bool = False
    functions: tuple[tuple[str, Any], ...] = ()

    def __repr__(self) -> str:
        links = zip(self.linking.names, self.linking.chosen, strict=True)
        return f"Family({self.title}: {', '.join(f'{name} ({link.name})' for name, link in links)})"


def of_row(family: Family, function: Callable[[Tree], Array] | None = None) -> OfRow:
    """One of a family's functions, by default its log-density, as a function of `(params, row)`."""
    return OfRow(family.linking, function or family.log_density)


def configured(family: Family, link: Any, modelled: Iterable[str]) -> Family:
    """The family with the user's `link`, and with formulas for the `modelled` parameters."""
    first, *others = family.linking.names
    given = {} if link is None else dict(link) if isinstance(link, Mapping) else {first: link}
    check_parameters(family, "link", given, [first, *others])
    links = {name: link_of(each, name) for name, each in given.items()}
    if family.for_link and first in links:
        family = family.for_link(links[first])
    linking = family.linking
    chosen = tuple(map(links.get, linking.names, linking.chosen))
    modelled = tuple(name for name in others if name in {*modelled, *linking.modelled})
    if (changed := linking._replace(chosen=chosen, modelled=modelled)) == linking:
        return family
    family = family._replace(linking=changed, is_unimodal=False, absorbs_consistently=False)
    if not changed.is_relinked:
        return family
    # Under another link, no infinite predictor need fit a row best.
    return family._replace(mean_link=None, canonical=None, ends=None)


def check_parameters(family: Family, keyword: str, given: Iterable[Any], known: list[str]) -> None:
    """Refuse a keyword that names a parameter which is not among the `known`."""
    for name in (name for name in given if name not in known):
        first = family.linking.names[0]
        raise InputError(
            f"{keyword} names {name!r}, and this model takes it for {listing(known) or 'nothing'}."
            + f" {first} has the main formula." * (name == first)
        )


def simplest(family: Family) -> str:
    """The name of the simplest model that a family reduces to, under its first link."""
    base, link = family.base or family.name, family.linking.chosen[0]
    return f"{base} with the link {link.name}" if family.linking.is_relinked else base


def ratio_kinds(family: Family) -> tuple[RatioKind, ...]:
    """The leaves whose coefficients are logs of ratios, with the kind of each."""
    linking, kinds = family.linking, []
    for leaf in linking.matrices.values():
        own, link = linking.links_of(leaf)
        factor = family.hazard_factor if leaf == "coef" and own == link else None
        if factor and factor not in linking.modelled:
            kinds.append(RatioKind(leaf, "hazard", factor))
        elif link in (LOG, LOGIT):
            name = family.ratio or linking.names[0] if leaf == "coef" else leaf
            kinds.append(RatioKind(leaf, "odds" if link == LOGIT else name))
    return tuple(kinds)


def upper_ends(data: Tree) -> Array:
    """The end of each row's interval, which is its response if that is exact."""
    if "event" in data:
        return data["y"].__array_namespace__().where(data["event"] == 1, data["y"], np.inf)
    return data.get("upper", data["y"])


def log_chance(chances: Floats) -> Floats:
    """The logarithm of probabilities, where one that underflowed is the least normal float."""
    return np.log(np.maximum(chances, np.finfo(float).tiny))
