"""From a fit's parameters and a row of its data to the values that a family's functions take."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from mle_jax.models.families.links import LOG, Link
from mle_jax.results import Array

# Parameters, one row, or all rows. A row has "y", a matrix for each formula, and any keywords.
Tree: TypeAlias = dict[str, Any]

# These keys of a row add to the first predictor. `key_of` gives those of another predictor.
OFFSETS = ("offset", "log_exposure", "effects")


def key_of(key: str, leaf: str) -> str:
    """The key in a row of one predictor's matrix "x", its "offsets", or one of `OFFSETS`."""
    if (key, leaf) == ("x", "zero"):
        return "z"  # Saved fits have this key.
    return key if leaf == "coef" else f"{key}:{leaf}"


def offset(row: Tree, leaf: str = "coef") -> Array:
    """The sum of a predictor's offsets. A fit passes them as one tuple, and a prediction by key."""
    by_key = (row.get(key_of(key, leaf), 0.0) for key in OFFSETS)
    return sum(row.get(key_of("offsets", leaf)) or by_key)


def linear_predictor(params: Tree, row: Tree, leaf: str = "coef") -> Array:
    """The linear predictor of the coefficients in one leaf, for a row or for all rows."""
    return row[key_of("x", leaf)] @ params[leaf] + offset(row, leaf)


def linked(name: str) -> str:
    """The key of a parameter's value on the scale of the family's own link."""
    return f"linked {name}"


class Linking(NamedTuple):
    """A family's parameters, and how each comes from a linear predictor.

    The first parameter has the main formula, whose coefficients are the leaf "coef". Any other is
    one number, or if it has a formula, the coefficients of that. Either is a leaf of its own name.

    Attributes:
        own: The link of each parameter for which the family's functions are written.
        chosen: The link of each parameter in this model.
        modelled: The parameters after the first that have a formula.
    """

    names: tuple[str, ...]
    own: tuple[Link, ...]
    chosen: tuple[Link, ...]
    modelled: tuple[str, ...] = ()

    @staticmethod
    def of(**links: Link) -> "Linking":
        return Linking(tuple(links), tuple(links.values()), tuple(links.values()))

    @property
    def matrices(self) -> dict[str, str]:
        """The leaf of each formula's coefficients, by the key of its matrix in a row."""
        return {key_of("x", leaf): leaf for leaf in ("coef", *self.modelled)}

    @property
    def is_relinked(self) -> bool:
        return self.own[0] != self.chosen[0]

    @property
    def changed_links(self) -> tuple[str, ...]:
        """Each later formula whose link is not the family's own, as in "sigma: softplus"."""
        links = {leaf: self.links_of(leaf) for leaf in self.modelled}
        return tuple(f"{leaf}: {link.name}" for leaf, (own, link) in links.items() if own != link)

    def links_of(self, leaf: str) -> tuple[Link, Link]:
        """The own and the chosen link of the parameter behind a leaf."""
        place = 0 if leaf == "coef" else self.names.index(leaf)
        return self.own[place], self.chosen[place]

    def at(self, params: Tree, row: Tree) -> Tree:
        """The values of a row, or of all rows: its columns, and each parameter by its name.

        The first parameter is there only as "predictor", on the scale of the family's own link.
        """
        values = row | params
        # The first predictor is computed first, since absorbed factors add to that one.
        for leaf in self.matrices.values():
            own, chosen = self.links_of(leaf)
            predictor = own.of(chosen, linear_predictor(params, row, leaf))
            if leaf != "coef":
                values[linked(leaf)], values[leaf] = predictor, own.inverse(predictor)
            else:
                # Under another link than the logarithm, an exposure is no offset.
                values["predictor"] = (
                    predictor + LOG.forward(row["exposure"]) if "exposure" in row else predictor
                )
        return values


def predictor(at: Tree) -> Array:
    return at["predictor"]


@dataclass(frozen=True)
class OfRow:
    """A function of a family's values, as one of `(params, row)`. Equal ones share their code."""

    linking: Linking
    function: Callable[[Tree], Array]

    def __call__(self, params: Tree, row: Tree) -> Array:
        return self.function(self.linking.at(params, row))


@dataclass(frozen=True)
class OfSet:
    """The same as a function of `(params, rows, mask)`, whose values hold the "mask"."""

    of_rows: OfRow

    def __call__(self, params: Tree, rows: Tree, mask: Array) -> Array:
        return self.of_rows(params, rows | {"mask": mask})


@dataclass(frozen=True)
class OfValues:
    """The same for rows that hold all the values already."""

    function: Callable[[Tree], Any]

    def __call__(self, params: Tree, row: Tree) -> Any:
        return self.function(row)
