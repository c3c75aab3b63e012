"""The random terms of a formula: their columns and levels, and the density that they give."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from mle_jax.data import FormulaRows
from mle_jax.formula.encoding.text import check_labels
from mle_jax.formula.encoding.variables import comparable, tidy
from mle_jax.formula.matrices import Formula, Matrix
from mle_jax.lazy import scipy_linalg
from mle_jax.likelihood import FormulaDensity, Grouped, Grouping, Mixed, mixed
from mle_jax.linalg import dependent_columns
from mle_jax.models.families.base import Family
from mle_jax.models.families.linking import Tree, key_of
from mle_jax.parameters import CovarianceParameters, triangles
from mle_jax.results import Array, Floats, InputError, Ints, listing

if TYPE_CHECKING:
    import pandas as pd

# If the other columns leave less than this share of a column's length, a correlation rounds to ±1.
_COLLINEAR = 1e-7
# The starting standard deviation of effects on a later parameter, on the scale of its link.
_OTHER_SD = 0.3


class Effect(NamedTuple):
    """One of the random effects that each level of a factor has.

    Attributes:
        column: The column of "slopes" that it multiplies, or None for an intercept.
        predictor: Which linear predictor it adds to. Those of `RandomTerms.leaves` come last.
    """

    name: str
    column: int | None
    predictor: int


@dataclass(frozen=True, eq=False)
class RandomFactor:
    """A grouping factor.

    Attributes:
        by: The columns whose combinations are its levels.
        labels: An index of its levels.
        blocks: Its effects, in sets that are correlated.
    """

    by: tuple[str, ...]
    labels: "pd.Index"
    blocks: tuple[tuple[Effect, ...], ...]

    @property
    def name(self) -> str:
        return ":".join(self.by)

    @property
    def effects(self) -> list[Effect]:
        return [effect for block in self.blocks for effect in block]

    def codes(self, rows: FormulaRows) -> Ints:
        """Each row's level, or -1 for a new one."""
        return self.labels.get_indexer(_index(self.by, rows))


@dataclass(frozen=True, eq=False)
class RandomTerms:
    """All the random terms of a formula. Those of a formula that has none are empty, and false.

    Attributes:
        matrices: The recipes whose columns, without intercepts, are the "slopes" of a row.
        outcomes: The level of the response that each predictor stands for, if there are several.
        owners: For each matrix, the leaf of the formula that its term stands in.
    """

    factors: tuple[RandomFactor, ...] = ()
    matrices: tuple[Matrix, ...] = ()
    outcomes: tuple[str, ...] = ()
    owners: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.factors)

    @staticmethod
    def learn(
        formulas: Mapping[str, Formula], rows: FormulaRows, outcomes: Sequence[Any], family: Family
    ) -> tuple["RandomTerms", Tree, list[Ints]]:
        """Learn the terms from these rows, and return them, the rows' slopes and their codes."""
        terms = [(leaf, *each) for leaf, formula in formulas.items() for each in formula.random]
        named = RandomTerms((), (), tuple(map(str, outcomes)), tuple(leaf for leaf, _, _ in terms))
        matrices = []
        columns: list[Floats] = []
        blocks: dict[tuple[str, ...], list[tuple[Effect, ...]]] = {}
        for leaf, term, parsed in terms:
            matrix, values = Matrix.learn(parsed, 0, rows, as_dummies=True)
            effects = []
            for name, column in zip(matrix.names, np.asarray(values).T, strict=True):
                place = None if name == "Intercept" else len(columns)
                columns += [column] * (place is not None)
                # An intercept is the same in all rows of a set, so it cancels.
                effects += named.effects_of(leaf, name, place) * (
                    place is not None or not family.set_keys
                )
            if not effects:
                hint = " An intercept cancels within a set." * bool(family.set_keys)
                raise InputError(
                    f"The random term ({term.effects} | ...) has no effect in it.{hint}"
                )
            sets = [tuple(effects)] if term.is_correlated else [(effect,) for effect in effects]
            blocks.setdefault(term.by, []).extend(sets)
            matrices.append(matrix)
        for name in dict.fromkeys(name for by in blocks for name in by):
            check_labels(name, rows.columns[name], rows)
        codes, labels = zip(*(_factorized(_index(by, rows)) for by in blocks), strict=True)
        factors = tuple(map(RandomFactor, blocks, labels, map(tuple, blocks.values())))
        data = {"slopes": np.column_stack(columns)} if columns else {}
        return replace(named, factors=factors, matrices=tuple(matrices)), data, list(codes)

    @property
    def leaves(self) -> tuple[str, ...]:
        """The leaves, other than "coef", whose predictors have random effects."""
        return tuple(dict.fromkeys(leaf for leaf in self.owners if leaf != "coef"))

    @property
    def width(self) -> int:
        """The number of predictors of "coef"."""
        return len(self.outcomes) or 1

    def effects_of(self, leaf: str, name: str, column: int | None) -> list[Effect]:
        """The effects that one column of a random term has in the formula of a leaf."""
        if leaf != "coef":
            return [Effect(f"{name} for {leaf}", column, self.width + self.leaves.index(leaf))]
        suffixes = [f" for {level}" for level in self.outcomes] or [""]
        return [Effect(name + suffix, column, k) for k, suffix in enumerate(suffixes)]

    def added(self, data: Tree, shifts: Floats) -> Tree:
        """The data with a shift of each row's predictors added to their "effects"."""
        by_leaf = {"coef": shifts[:, : self.width] if self.outcomes else shifts[:, 0]}
        by_leaf |= dict(zip(self.leaves, shifts[:, self.width :].T, strict=True))
        keys = {key_of("effects", leaf): shift for leaf, shift in by_leaf.items()}
        return data | {key: data.get(key, 0.0) + shift for key, shift in keys.items()}

    def data(self, rows: FormulaRows) -> Tree:
        """The "slopes" of some rows, or nothing if every effect is an intercept."""
        return self.data_of([matrix.apply(rows) for matrix in self.matrices])

    def data_of(self, matrices: Sequence[Any]) -> Tree:
        """The same slopes, from the matrices that its recipes have built."""
        built = ((m.names, np.asarray(x).T) for m, x in zip(self.matrices, matrices, strict=True))
        columns = [
            c for each in built for name, c in zip(*each, strict=True) if name != "Intercept"
        ]
        return {"slopes": np.column_stack(columns)} if columns else {}

    @property
    def blocks(self) -> list[tuple[Effect, ...]]:
        return [block for factor in self.factors for block in factor.blocks]

    def labels(self) -> dict[str, list[str]]:
        """Names for the entries of "sd", and of "cor" if any effects are correlated."""
        named = [(f.name, [e.name for e in block]) for f in self.factors for block in f.blocks]
        cor = [
            f"{names[j]}, {names[i]} | {factor}"
            for factor, names in named
            for i, j in zip(*np.tril_indices(len(names), -1), strict=True)
        ]
        sd = [f"{name} | {factor}" for factor, names in named for name in names]
        return {key: names for key, names in (("sd", sd), ("cor", cor)) if names}

    def start(self, data: Tree, size: float) -> Tree:
        """A start at which each block of effects adds about `size` to a predictor."""
        sds, cors = [], []
        for factor in self.factors:
            design = self.design(factor.effects, data).reshape(-1, len(factor.effects))
            _check_independent(factor, design)
        for block in self.blocks:
            design = self.design(block, data).reshape(-1, len(block))
            own = size if block[0].predictor < self.width else _OTHER_SD
            rows = len(data["x"]) * self.width
            root = np.linalg.inv(np.linalg.qr(design, "r")) * own * np.sqrt(rows / len(block))
            sds.append(sd := np.linalg.norm(root, axis=1))
            cors.append((root @ root.T / sd / sd[:, None])[np.tril_indices(len(sd), -1)])
        start = {"sd": np.concatenate(sds), "cor": np.concatenate(cors)}
        return {key: start[key] for key in self.labels()}

    def bases(self, data: Tree) -> list[Floats]:
        """For each block, the Gram-Schmidt matrix that makes its columns orthogonal."""
        if "slopes" not in data:
            return [np.eye(len(block)) for block in self.blocks]
        designs = (self.design(block, data).reshape(-1, len(block)) for block in self.blocks)
        triangles = (np.linalg.qr(design).R for design in designs)
        return [np.linalg.inv(each / each.diagonal()[:, None]) for each in triangles]

    def in_bases(self, data: Tree, bases: Sequence[Floats]) -> Tree:
        """The data with each block's slopes multiplied by its matrix, as the density takes them."""
        if "slopes" not in data:
            return data
        slopes = data["slopes"].copy()
        for block, basis in zip(self.blocks, bases, strict=True):
            design = self.design(block, data)
            for (_, column, predictor), weights in zip(block, basis.T, strict=True):
                if column is not None:
                    slopes[:, column] = design[:, predictor] @ weights
        return data | {"slopes": slopes}

    def groupings(self, rows: FormulaRows) -> tuple[Grouping, ...]:
        """The grouping factors of any rows, with the levels that those rows have."""
        return tuple(_grouping(f, rows, *_factorized(_index(f.by, rows))) for f in self.factors)

    def design(self, effects: Sequence[Effect], data: Tree) -> Floats:
        """What each effect is multiplied by, in each row and predictor."""
        design = np.zeros((len(data["x"]), self.width + len(self.leaves), len(effects)))
        for k, (_, column, predictor) in enumerate(effects):
            design[:, predictor, k] = 1.0 if column is None else data["slopes"][:, column]
        return design

    def known_design(self, codes: Sequence[Ints], data: Tree) -> Floats:
        """The `design` of all factors side by side, with 0 where a row's level is new."""
        pairs = zip(self.factors, codes, strict=True)
        return np.dstack(
            [self.design(f.effects, data) * (at >= 0)[:, None, None] for f, at in pairs]
        )

    def roots(self, parameters: CovarianceParameters, point: Floats) -> list[Floats]:
        """Each factor's matrix from standard normals to its effects, which is linear in `point`."""
        blocks = iter(parameters.roots(point))
        return [scipy_linalg.block_diag(*(next(blocks) for _ in f.blocks)) for f in self.factors]

    def covariances(self, params: Tree) -> Iterator[Floats]:
        """The covariance matrix of each factor's effects."""
        entries = np.append(params["sd"], params.get("cor", []))
        blocks = (entries[places] for places in triangles([len(each) for each in self.blocks]))
        matrices = (
            np.where(np.eye(len(each)), 1.0, each) * np.outer(each.diagonal(), each.diagonal())
            for each in blocks
        )
        return (
            scipy_linalg.block_diag(*(next(matrices) for _ in factor.blocks))
            for factor in self.factors
        )

    def shifted(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Turn a function of a row into one of a row and its standard normal effects."""
        structure = tuple(
            tuple(tuple(effect[1:] for effect in block) for block in factor.blocks)
            for factor in self.factors
        )
        return _Shifted(function, structure, len(self.outcomes), self.leaves)

    def density(
        self,
        family: Family,
        plain: FormulaDensity | Grouped,
        rows: FormulaRows,
        codes: list[Ints],
        nodes: int | None,
        reml: bool,
    ) -> Mixed:
        """The family's `plain` density with these effects added, as `mle.fit` takes it."""
        _check_levels(self.factors, codes, family)
        function = self.shifted(plain.function)
        shapes = {number: len(factor.effects) for number, factor in enumerate(self.factors)}
        pairs = zip(self.factors, codes, strict=True)
        groupings = tuple(_grouping(factor, rows, own, factor.labels) for factor, own in pairs)
        return replace(
            mixed(function, shapes, nodes),
            function=replace(plain, function=function),  # type: ignore[arg-type]
            groupings=groupings,
            is_restricted=reml,
        )


@dataclass(frozen=True)
class _Shifted:
    """A family's density, with the effects as one more offset. Equal ones share compiled code."""

    log_density: Callable[..., Array]
    structure: tuple[Any, ...]
    outcomes: int
    leaves: tuple[str, ...]

    def __call__(self, params: Tree, pair: tuple[Tree, list[list[Array]]], *mask: Array) -> Array:
        row, effects = pair
        blocks = [block for factor in self.structure for block in factor]
        normals = (number for of_factor in effects for number in of_factor)
        shifts: list[Any] = [0.0] * ((self.outcomes or 1) + len(self.leaves))
        for block, places in zip(blocks, triangles(list(map(len, blocks))), strict=True):
            standard = [next(normals) for _ in block]
            for i, (column, predictor) in enumerate(block):
                effect = sum(params["cholesky"][places[i, j]] * standard[j] for j in range(i + 1))
                shifts[predictor] += (
                    effect if column is None else effect * row["slopes"][..., column]
                )
        first = jnp.stack(shifts) if self.outcomes else shifts[0]
        by_leaf = zip(("coef", *self.leaves), [first, *shifts[self.outcomes or 1 :]], strict=True)
        added = {key_of("offsets", leaf): shift for leaf, shift in by_leaf}
        return self.log_density(
            params, row | {k: (*row[k], shift) for k, shift in added.items()}, *mask
        )


def _grouping(factor: RandomFactor, rows: FormulaRows, codes: Ints, labels: "pd.Index") -> Grouping:
    shape = (len(factor.effects),)
    return Grouping(factor.name, rows.expanded_codes(codes), labels.tolist(), shape)


def _index(by: tuple[str, ...], rows: FormulaRows) -> "pd.Index":
    """Each row's label, which is a tuple if the factor combines several columns."""
    import pandas as pd

    columns = [comparable(tidy(pd.Index(rows.columns[name]))) for name in by]
    return pd.MultiIndex.from_arrays(columns) if by[1:] else columns[0]


def _factorized(index: "pd.Index") -> tuple[Ints, "pd.Index"]:
    """Codes and levels, which are sorted if the labels can be."""
    try:
        return index.factorize(sort=True)
    except TypeError:
        return index.factorize()


def _check_independent(factor: RandomFactor, design: Floats) -> None:
    """Refuse an effect whose column is a combination of the factor's others."""
    triangle: Any = np.linalg.qr(design, "r")
    is_redundant = dependent_columns(triangle, _COLLINEAR)
    if is_redundant.any():
        name = factor.effects[is_redundant.argmax()].name
        raise InputError(
            f"Among the random effects of {factor.name}, {name} "
            "repeats or is a combination of the others. Every term has an intercept unless it "
            f"begins with 0 +, as in (1 | {factor.name}) + (0 + x | {factor.name}). "
            "Centre a column that hardly varies beside its mean."
        )


def _check_levels(factors: Sequence[RandomFactor], codes: list[Ints], family: Family) -> None:
    """Refuse factors whose variances cannot be told from 0, from sigma or from each other."""
    for factor in factors:
        if len(factor.labels) < 2:
            raise InputError(
                f"{factor.name} has one level, so its effects have no variance to fit."
            )
        if (
            family.canonical == "normal"
            and factor.effects[0].predictor == 0
            and len(factor.labels) == len(codes[0])
            and factor.effects[0].column is None
        ):
            raise InputError(
                f"{factor.name} has one row in each level, so its variance is part of sigma."
            )
    for (first, ours), (second, theirs) in combinations(zip(factors, codes, strict=True), 2):
        shared = {e.name for e in first.effects} & {e.name for e in second.effects}
        if shared and len(first.labels) == len(second.labels):
            matching = np.zeros(len(first.labels), int)
            matching[ours] = theirs
            if (matching[ours] == theirs).all():
                raise InputError(
                    f"{first.name} and {second.name} divide the rows alike, so the variances of "
                    f"their {listing(sorted(shared))} cannot be told apart. Keep one of the terms."
                )
