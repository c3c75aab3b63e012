"""Two-way clusters and survey strata, as codes for the rows of a table."""

from typing import NamedTuple

import numpy as np

from mle_jax.data.labels import coded
from mle_jax.data.readers.table import InputTable
from mle_jax.results import InputError, Ints, listing


class Sampling(NamedTuple):
    """The design of a sample that has two-way clusters or strata.

    Attributes:
        ways: Each row's cluster, in one way or two. It is -1 where a label is missing.
        strata: The stratum of each cluster, if the sample is a survey.
    """

    ways: tuple[Ints, ...]
    strata: Ints | None = None

    @staticmethod
    def of(table: InputTable, examples: Ints) -> "Sampling":
        """Code the clusters and strata of a table.

        `examples` numbers each row's group, or else the rows. They are the default clusters.
        A survey keeps the units that have no row in the fit, as a subpopulation needs.
        """
        if "second_clusters" in (roles := table.roles):
            return Sampling(tuple(coded(r, roles[r])[0] for r in ("clusters", "second_clusters")))
        strata, labels = coded("strata", roles["strata"])
        clusters = coded("clusters", roles["clusters"])[0] if "clusters" in roles else examples
        units = combinations(strata, clusters)
        of_units = np.zeros(units.max() + 1, int)
        of_units[units[units >= 0]] = strata[units >= 0]
        if len(alone := labels[np.bincount(of_units, minlength=len(labels)) == 1]):
            raise InputError(
                f"There is a single unit in the stratum {listing(map(repr, alone.tolist()))}, so "
                "its variance is unknown. Merge it with a like stratum. For a subpopulation, keep "
                "all rows and give the others a weight of 0."
            )
        return Sampling((units,), of_units)


def combinations(first: Ints, second: Ints) -> Ints:
    """Give a code to each pair of codes that occurs, and -1 where either code is -1."""
    import pandas as pd

    codes, is_known = np.full(len(first), -1), (first >= 0) & (second >= 0)
    codes[is_known] = pd.factorize((first * (second.max() + 1) + second)[is_known])[0]
    return codes


def lies_within(codes: Ints, coarser: Ints) -> bool:
    """Whether all the rows of each level share one level of the other factor."""
    example = np.zeros(codes.max(initial=0) + 1, int)
    example[codes] = coarser
    return bool((example[codes] == coarser).all())
