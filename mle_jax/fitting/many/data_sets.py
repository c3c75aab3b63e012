"""The tables of `fit_many`, and which of their rows belong to each data set."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mle_jax.data import Groups, InputTable, Roles, Rows, Stack, split
from mle_jax.inference import by_term
from mle_jax.likelihood import TermSpec, naming_term
from mle_jax.results import InputError, Ints


@dataclass(frozen=True, eq=False)
class DataSets:
    """The data of each term, cut into data sets that have the same keys.

    Attributes:
        tables: The rows of each term, unless it is a `whole` that all data sets share.
        groups: How each term's rows are cut. A term that is the same in every data set is absent.
    """

    specs: Mapping[Any, TermSpec]
    tables: dict[Any, InputTable]
    groups: dict[Any, Groups]

    @staticmethod
    def of(specs: Mapping[Any, TermSpec], by: Any, shared: Any) -> "DataSets":
        names, tables, groups, specs = list(specs), {}, {}, dict(specs)
        if None not in specs and not isinstance(shared, Mapping | None):
            raise InputError(
                "With terms, shared is a dict from the names of some to their columns."
            )
        given = [
            [each] if None in specs else by_term(k, each, names)
            for k, each in [("by", by), ("shared", shared)]
        ]
        for name, key, common in zip(names, *given, strict=True):
            spec = specs[name]
            with naming_term(name):
                if spec.data is not None or name is None:
                    tables[name], groups[name] = split(spec.data, spec.roles.given(), key, common)
                    continue
                specs[name] = replace(spec, data=common)
                if not spec.whole:
                    tables[name] = InputTable.read(common, spec.roles.given())
        if not groups:
            raise InputError("At least one term needs data that differs between the data sets.")
        groups = _with_same_keys(groups)
        for name, each in groups.items():
            spec, count = specs[name], len(each.keys)
            if spec.is_series and spec.is_extended and len(np.unique(each.member)) < count:
                raise InputError(
                    f"Term {name!r} has no events in some data sets, and the expected_count of a "
                    "series needs at least one. Leave those data sets out."
                )
        return DataSets(specs, tables, groups)

    @property
    def keys(self) -> Sequence[Any]:
        return next(iter(self.groups.values())).keys

    @property
    def key_names(self) -> tuple[str, ...]:
        return next(iter(self.groups.values())).key_names

    def __len__(self) -> int:
        return len(self.keys)

    def stack(self, name: Any, rows: Rows) -> Stack:
        """Sort some rows of a term's table by data set, or repeat them for each."""
        if name in self.groups:
            return self.groups[name].stack(rows)
        return Stack(rows[np.tile(np.arange(len(rows)), len(self))], np.full(len(self), len(rows)))

    def arrays(self, rows: Sequence[Ints]) -> Any:
        """Some rows of each table as NumPy arrays, in a dict by term if the model is joint."""
        data = {
            name: t.arrays(each) for (name, t), each in zip(self.tables.items(), rows, strict=True)
        }
        return data.get(None, data)

    def complete(self, number: int) -> Any:
        """The complete rows of one data set, as `arrays` gives them."""
        return self.arrays(
            [t.complete(self._rows(name, number)) for name, t in self.tables.items()]
        )

    def samples(self) -> Iterator[Any]:
        """The rows of each data set in turn, and then its complete rows."""
        for number in range(len(self)):
            yield self.arrays([self._rows(name, number) for name in self.tables])
            yield self.complete(number)

    def terms(self, number: int | None) -> dict[Any, TermSpec]:
        """The terms that have a part in one data set, or with None the terms on all their rows."""
        terms = dict(self.specs)
        for name, groups in self.groups.items():
            table = self.tables[name]
            rows = np.arange(len(table)) if number is None else groups.rows_of(number)
            roles = Roles(**{role: column.values()[rows] for role, column in table.roles.items()})
            terms[name] = replace(terms[name], data=table.arrays(rows), roles=roles)
            if not (len(rows) or terms[name].is_extended):
                del terms[name]
        return terms

    def _rows(self, name: Any, number: int) -> Ints:
        groups = self.groups.get(name)
        return groups.rows_of(number) if groups else np.arange(len(self.tables[name]))


def _with_same_keys(groups: dict[Any, Groups]) -> dict[Any, Groups]:
    """Number each term's data sets among those of all terms. A term may have no rows in some."""
    import pandas as pd

    first, *others = groups.values()
    if all(each.keys == first.keys for each in others):
        return groups
    if any(isinstance(each.layout, int) for each in groups.values()):
        counts = ", ".join(f"{name!r} has {len(each.keys):,}" for name, each in groups.items())
        raise InputError(f"Without by=, all terms need the same number of data sets; {counts}.")
    indexes = {name: pd.Index(each.keys) for name, each in groups.items()}
    keys = pd.Index(first.keys).append(list(indexes.values())).unique()
    if len(keys) == sum(map(len, indexes.values())):
        raise InputError(
            "The terms have no key of by= in common. Give that column one type in all."
        )
    keys = keys.sort_values()
    return {
        name: Groups(keys.tolist(), first.key_names, keys.get_indexer(indexes[name])[each.member])
        for name, each in groups.items()
    }
