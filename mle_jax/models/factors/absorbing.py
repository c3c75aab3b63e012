"""Factors that a formula model fits without reporting their levels."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from mle_jax.data import Factor, FormulaRows, check_spellings, combinations, lies_within
from mle_jax.formula.encoding.variables import comparable, tidy
from mle_jax.formula.limits import check_levels
from mle_jax.inference import Handle
from mle_jax.latents import fitted_levels
from mle_jax.lazy import sparse
from mle_jax.likelihood import Absorbed
from mle_jax.models.factors.level_starts import matched
from mle_jax.models.families.base import Family
from mle_jax.models.families.linking import Tree
from mle_jax.results import Bools, Floats, InputError, Ints, listing

if TYPE_CHECKING:
    import pandas as pd

# A row's move along a flat direction, as a share of the largest entry, below which it is rounding.
_CANCELLED = 1e-6


def absorbed_names(absorb: Any, options: Mapping[str, Any]) -> list[str]:
    """The factors that `absorb` names, once checked against the other keywords."""
    names = [] if absorb is None else list(absorb) if isinstance(absorb, list | tuple) else [absorb]
    if not all(isinstance(name, str) for name in names):
        raise InputError("absorb must name a column or several. Put the labels in the frame.")
    if names and options.get("cov_type") == "opg":
        raise InputError('With absorb there are no opg errors. Use the default, or "robust".')
    if names and options.get("signed_weights") is not None:
        raise InputError(
            "absorb does not go with signed_weights. Write its factors in the formula."
        )
    for keyword in ("optimizer", "max_steps") if names else ():
        if options.get(keyword) is not None:
            raise InputError(f"Absorbed factors have a solver of their own. Leave out {keyword}=.")
    return list(dict.fromkeys(names))


def columns_of(factors: Iterable[str], available: Collection[str]) -> list[str]:
    """The columns that some factors read. "a:b" reads a and b, unless a column has that name."""
    return [part for name in factors for part in ([name] if name in available else name.split(":"))]


def _factorized(name: str, rows: FormulaRows) -> tuple[Ints, "pd.Index"]:
    """Each row's level of a factor, and the labels. That of a combination is a tuple."""
    import pandas as pd

    parts = [rows.columns[each].factorize() for each in columns_of([name], rows.columns)]
    if len(parts) == 1:
        return parts[0]
    codes = reduce(combinations, (each for each, _ in parts))
    examples = np.unique(codes, return_index=True)[1]
    labels = [comparable(tidy(met))[each[examples]] for each, met in parts]
    return codes, pd.MultiIndex.from_arrays(labels).to_flat_index()


@dataclass(frozen=True, eq=False)
class Levels:
    """Each factor's levels, and the code of each row."""

    labels: dict[str, Any]
    codes: list[Ints]

    @staticmethod
    def of(names: list[str], rows: FormulaRows) -> "Levels":
        factorized = {name: _factorized(name, rows) for name in names}
        labels = {name: each for name, (_, each) in factorized.items()}
        for name in dict.fromkeys(columns_of(names, rows.columns)):
            each, met = factorized.get(name) or rows.columns[name].factorize()
            check_spellings(name, met, each, rows.positions)
        check_levels({name: len(each) for name, each in labels.items()})
        return Levels(labels, [codes for codes, _ in factorized.values()])

    def informative(self, ends: Floats) -> Bools:
        """Mark the rows to keep. A level goes if all its rows have the same `Family.ends`."""
        is_kept, before = np.ones(len(ends), bool), None
        kinds = np.nan_to_num(ends, nan=-1.0)
        while before != (before := is_kept.sum()):
            for codes, labels in zip(self.codes, self.labels.values(), strict=True):
                # Each level's rows are compared with any one of them.
                levels, kept_kinds, example = codes[is_kept], kinds[is_kept], np.zeros(len(labels))
                example[levels] = kept_kinds
                varies = np.bincount(levels, kept_kinds != example[levels], len(labels)) > 0
                is_kept &= (varies | (example < 0))[codes]
        return is_kept

    def for_fit(self, rows: FormulaRows, family: Family, start: Floats) -> Absorbed:
        """The factors as `mle.fit` takes them. Without an intercept, first levels are held at 0."""
        factors, first = [], 0
        for codes, labels in zip(self.codes, self.labels.values(), strict=True):
            columns = np.arange(first, first := first + len(labels))
            columns[0] = columns[0] if family.has_intercept else -1
            factors.append(Factor(rows.expanded_codes(codes), columns))
        return Absorbed(tuple(factors), start)


@dataclass(frozen=True, eq=False)
class Effects:
    """The fitted levels. Those of a model that absorbs nothing are empty, and false.

    Attributes:
        labels: Each factor's levels, with those that were set aside last.
        values: Their effects, with a column for each predictor, and NaN for those set aside.
        flat: A random direction in which the effects can move and fit as well, in the same form.
        rank: How many of them the data determine.
        nested: How many of that rank cluster errors do not count, as they lie within the clusters.
        runaways: How many run off to infinity, although they were not set aside.
        fitted: The levels of the rows in the fit. A loaded fit has none.
        options: The keywords that `mle.fit` was given. A loaded fit has none.
    """

    labels: dict[str, "pd.Index"] = field(default_factory=dict)
    values: list[Floats] = field(default_factory=list)
    flat: list[Floats] = field(default_factory=list)
    rank: int = 0
    nested: int = 0
    runaways: int = 0
    fitted: Levels | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.labels)

    @staticmethod
    def of(handle: Handle, met: Levels, fitted: Levels, options: Mapping[str, Any]) -> "Effects":
        """Read the levels off a fit. `met` has all of them, with any that were set aside."""
        absorbed = handle.model.terms[0].spec.absorbed
        assert absorbed is not None
        width, has_intercept = absorbed.start.shape[1], absorbed.factors[0].columns[0] >= 0
        levels = fitted_levels(handle.likelihood, handle.solution.point)
        sizes = list(map(len, fitted.labels.values()))
        labels = {
            name: tidy(known if met is fitted else known.append(met.labels[name]).unique())
            for name, known in fitted.labels.items()
        }

        def by_factor(placed: Floats | None) -> list[Floats]:
            effects = np.full(sum(sizes) * width + 1, 0.0 if levels else np.nan)
            if levels:
                effects[levels.places] = placed
            parts = np.split(effects[:-1].reshape(-1, width), np.cumsum(sizes)[:-1])
            return [
                np.pad(part, [(0, len(known) - len(part)), (0, 0)], constant_values=np.nan)
                for part, known in zip(parts, labels.values(), strict=True)
            ]

        rank = levels and levels.rank
        if rank is None:
            rank = width * (sum(sizes) - _redundant(fitted) - (not has_intercept))
        # Singletons change no count, so their rows and their levels are left out.
        singletons = handle.likelihood.term.singletons
        codes = [np.delete(each, singletons) for each in fitted.codes]
        ways = [np.delete(each, singletons) for each in clusterings(handle)]
        nested = _nested(codes, ways, rank // width - len(singletons))
        values, flat = by_factor(levels and levels.values), by_factor(levels and levels.flat)
        runaways = int(levels.runaways.sum()) if levels else 0
        return Effects(labels, values, flat, rank, nested, runaways, fitted, options)

    def codes(self, rows: FormulaRows) -> list[Ints]:
        """For each factor, the position of each row's level among its labels."""
        by_factor = []
        for name, labels in self.labels.items():
            codes, met = _factorized(name, rows)
            by_factor.append(known := labels.get_indexer(met)[codes])
            if (known < 0).any():
                rule = f"The model knows only the levels {listing(map(repr, labels))}."
                rows.refuse(known < 0, name, met[codes].to_series(), rule)
        return by_factor

    @property
    def sizes(self) -> list[int]:
        """The number of fitted levels of each factor."""
        return [int(np.isfinite(values[:, 0]).sum()) for values in self.values]

    def numbers(self, rows: FormulaRows) -> Ints:
        """Each row's levels, as the fit numbers them. One that was set aside has -1."""
        codes, sizes = np.reshape(self.codes(rows), (-1, len(rows))).T, np.array(self.sizes, int)
        return np.where(codes < sizes, codes + sizes.cumsum() - sizes, -1)

    def is_set_aside(self, rows: FormulaRows) -> Bools:
        """Whether each row has a level whose outcome never varied in the fit."""
        return np.isnan(_totals(self.values, self.codes(rows))[:, 0])

    def added(self, rows: FormulaRows, data: Tree, by_outcome: bool) -> Tree:
        """Add each row's sum as "effects". It is NaN where the fitted rows do not determine it."""
        if not self:
            return data
        codes = self.codes(rows)
        total, moved = _totals(self.values, codes), _totals(self.flat, codes)
        largest = max(np.nanmax(abs(flat)) for flat in self.flat)
        total[abs(moved) > _CANCELLED * largest] = np.nan
        return data | {"effects": total if by_outcome else total[:, 0]}


def sorted_order(labels: "pd.Index") -> Ints:
    """The positions that sort some labels. Those of mixed types are sorted as text."""
    try:
        return labels.argsort()
    except TypeError:
        return labels.map(str).argsort()


def _totals(values: list[Floats], codes: list[Ints]) -> Floats:
    """Add up each row's values over the factors."""
    return np.sum(
        [each[levels] for each, levels in zip(values, codes, strict=True)], axis=0, dtype=float
    )


def clusterings(handle: Handle) -> list[Ints]:
    """For each way of clustering, the code of each fitted row's cluster."""
    import pandas as pd

    held, sampling = handle.model.terms[0].data.held, handle.model.terms[0].sampling
    ways = [each[held.positions] for each in sampling.ways] if sampling else [held.clusters]
    return [pd.factorize(each)[0] for each in ways if each is not None]


def zeroed(weights: Any, rows: FormulaRows, is_kept: Bools) -> Any:
    """The frequencies, with 0 in the rows not kept, which so do not count as incomplete."""
    import pandas as pd

    if not is_kept.any():
        raise InputError("The outcome never varies within a level of the absorbed factors.")
    is_used = np.ones(rows.total, bool)
    is_used[rows.positions[~is_kept]] = False
    return is_used if weights is None else pd.Series(weights).where(is_used, 0)


def without_intercept(
    family: Family, start: Tree, data: Tree, levels: Levels
) -> tuple[Tree, Tree, Floats]:
    """Drop the intercept from the data and the start, and give each level a start instead."""
    count = int(family.has_intercept)
    if data["x"].shape[1] == count:
        raise InputError("With absorb, the formula needs a term. Else write the factors in it.")
    start, (first, *others) = matched(family, start, data, levels.codes)
    intercept = np.atleast_1d(start["coef"][0] * count)
    effects = np.vstack(
        [first[:, None] + intercept, *(each[:, None] + 0 * intercept for each in others)]
    )
    return data | {"x": data["x"][:, count:]}, start | {"coef": start["coef"][count:]}, effects


def _redundant(levels: Levels) -> int:
    """Count the effects that the others determine: one for each connected group of levels.

    That is exact for two factors, and a lower bound for more.
    """
    from scipy.sparse.csgraph import connected_components

    first, *others = sorted(levels.codes, key=lambda codes: -codes.max())
    total = 0
    for codes in others:
        ends = first, codes + first.max() + 1
        graph = sparse.coo_array((np.ones(len(first), bool), ends), (ends[1].max() + 1,) * 2)
        total += connected_components(graph, directed=False)[0]
    return total


def _nested(factors: list[Ints], ways: list[Ints], rank: int) -> int:
    """Count the effects that lie within the clusters, which fixest's correction leaves out."""
    others = [codes for codes in factors if not any(lies_within(codes, way) for way in ways)]
    if len(others) == len(factors):
        return 0
    return rank - 1 - sum(len(np.flatnonzero(np.bincount(codes))) - 1 for codes in others)


def notes(met: Levels, fitted: Levels, runaways: int) -> list[str]:
    """The summary's sentences on the absorbed levels."""
    sizes = (f"{name} ({len(labels):,} levels)" for name, labels in fitted.labels.items())
    sentences = [f"Absorbed {listing(sizes)}. The errors, AIC and BIC allow for them."]
    lost = {name: len(labels) - len(fitted.labels[name]) for name, labels in met.labels.items()}
    if counts := [f"{count:,} of {name}" for name, count in lost.items() if count]:
        sentences.append(
            f"Levels whose outcome never varies were set aside: {listing(counts)}, "
            f"with {len(met.codes[0]) - len(fitted.codes[0]):,} rows, which n leaves out."
        )
    if runaways:
        sentences.append(
            f"{runaways:,} of the effects run off to infinity, and show only where the search "
            "stopped. The rows that they fit perfectly count in n, and move no estimate."
        )
    return sentences
