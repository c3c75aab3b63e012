"""Data sets that were drawn together: as stacks for a batch of fits, or one model at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from mle_jax.data import Data, Field, Rows, Stack, ones
from mle_jax.likelihood import Grouping, Model, Observations, empty_rows, naming_term
from mle_jax.results import InputError, Ints, Path, trees


class Drawn(NamedTuple):
    """The rows that were drawn for one summand, one data set after another.

    Attributes:
        origins: The row of the summand's own data that each was drawn for.
        copies: How often that row's unit came before in its data set, if there are random effects.
        examples: All that the sampler returned, with the columns that the density does not read.
    """

    stack: Stack
    origins: Ints
    copies: Ints | None = None
    examples: Any = None


@dataclass(frozen=True, eq=False)
class Replicates:
    """Some data sets of one model.

    Attributes:
        drawn: The rows of each summand that has data, by the name of its term.
        scale: How many times the model's expected counts they stand for.
    """

    model: Model
    drawn: dict[str | None, list[Drawn]]
    scale: int = 1

    def __len__(self) -> int:
        return len(next(iter(self.drawn.values()))[0].stack.sizes)

    @cached_property
    def stacks(self) -> list[Stack]:
        """The rows of each of the model's summands."""
        drawn = (each.stack for of_term in self.drawn.values() for each in of_term)
        empty, each_one = empty_rows(len(self)), np.ones(len(self), int)
        scaled = replace(empty, weights=np.full(len(self), float(self.scale)))
        without_data = {"penalty": Stack(empty, each_one), "count": Stack(scaled, each_one)}
        return [without_data.get(each.kind) or next(drawn) for each in self.model.summands]

    def pooled(self) -> Model:
        """The model on the rows of all data sets together."""
        terms = []
        for term in self.model.terms:
            parts = [Data.of(each.stack.rows) for each in self.drawn[term.name]]
            terms.append(replace(term, data=parts[0], parts=(*parts, *term.parts[len(parts) :])))
        return replace(self.model, terms=tuple(terms))

    def models(self) -> Iterator[Model]:
        """The model on each data set in turn."""
        for number in range(len(self)):
            parts = (Data.of(_renumbered(stack.rows_of(number))) for stack in self.stacks)
            terms = []
            for term in self.model.terms:
                own, first = tuple(next(parts) for _ in term.parts), self.drawn[term.name][0]
                levels = tuple(_levels(each, first, number) for each in term.groupings)
                terms.append(replace(term, data=own[0], parts=own, groupings=levels, units=None))
            firth = self.model.firth and self.model.firth.of_rows(
                first.origins[first.stack.span(number)]
            )
            yield replace(self.model, terms=tuple(terms), firth=firth)

    def examples(self, number: int) -> Any:
        """A copy of one data set as its samplers drew it. A joint model's is a dict by term."""
        data = {
            term.name: _examples(term, self.drawn[term.name], number) for term in self.model.terms
        }
        return data if self.model.is_joint else data[None]

    def given_to(self, other: Model) -> "Replicates":
        """The same outcomes for another model of the same rows, which keeps its own covariates."""
        drawn = {}
        for theirs in other.terms:
            with naming_term(theirs.name):
                drawn[theirs.name] = _given(
                    self.model.term(theirs.name), self.drawn[theirs.name], theirs
                )
        return Replicates(other, drawn, self.scale)


def _renumbered(rows: Rows) -> Rows:
    return replace(rows, numbers=range(len(rows)))


def _examples(term: Observations, drawn: list[Drawn], number: int) -> Any:
    """One term's rows in one data set, without padding and with numbers for labels of groups."""

    def of_summand(each: Drawn) -> Any:
        rows = each.stack.span(number)
        return trees.map_with_path(lambda _, column: column[rows].copy(), each.examples)

    parts = list(map(of_summand, drawn))
    if term.spec.whole:
        return trees.map_with_path(lambda _, column: column[0], parts[0])
    labels = {each.name: _levels(each, drawn[0], number).codes for each in term.groupings}
    if not term.spec.has_sets:
        return {**parts[0], **labels} if labels else parts[0]
    sizes = np.concatenate([sizes for _, sizes in parts]).astype(int)
    long = [trees.map_with_path(partial(_real_rows, sizes), rows) for rows, sizes in parts]
    rows = jax.tree.map(lambda *columns: np.concatenate(columns), *long)
    by = (term.spec.mixed.function if term.spec.mixed else term.spec.log_density).by
    labels = dict.fromkeys(by, np.arange(len(sizes))) | labels
    return (
        {**rows, **{key: each.repeat(sizes) for key, each in labels.items()}}
        if isinstance(rows, dict)
        else rows
    )


def _real_rows(sizes: np.ndarray, _: Path, padded: np.ndarray) -> np.ndarray:
    return padded[np.arange(padded.shape[1]) < sizes[:, None]]


def _levels(grouping: Grouping, drawn: Drawn, number: int) -> Grouping:
    """A factor in one data set. A group that is drawn again gets levels of its own."""
    rows = drawn.stack.span(number)
    codes = grouping.codes[drawn.origins[rows]]
    if drawn.copies is not None:
        codes = codes + len(grouping.labels) * drawn.copies[rows]
    levels, codes = np.unique(codes, return_inverse=True)
    return grouping._replace(codes=codes, labels=range(len(levels)))


def _given(ours: Observations, drawn: list[Drawn], theirs: Observations) -> list[Drawn]:
    """The rows of another term, with the columns that the sampler of ours has changed."""
    first, second = (term.with_data for term in (ours, theirs))
    shapes = [[(s.kind, part.counts.rows) for s, part in each] for each in (first, second)]
    if shapes[0] != shapes[1]:
        raise InputError(
            "Both models get the same draws, so write them on the same rows, and with the same "
            "wrapper if one is grouped, sequential or whole."
        )
    given = []
    for (summand, part), (other, other_part), each in zip(first, second, drawn, strict=True):
        rows, fields = other_part.held.on_host(), other.density.fields
        before = _by_path(summand.density.fields, part.held.on_host())
        own = dict(zip((field.path for field in fields), rows.columns, strict=True))
        # A sampler may draw a column that only the larger model reads.
        new = {
            p: c
            for p, c in trees.leaves_with_path(each.examples)
            if p in own.keys() - before.keys()
        }
        for field, column in zip(summand.density.fields, each.stack.rows.columns, strict=True):
            if not np.array_equal(column, before[field.path][each.origins]):
                new |= dict.fromkeys(_same_columns(field, before[field.path], own), column)
        columns = tuple(new[p] if p in new else column[each.origins] for p, column in own.items())
        count = len(each.origins)
        stack = Stack(Rows(columns, ones(count), ones(count), range(count)), each.stack.sizes)
        given.append(each._replace(stack=stack))
    return given


def _by_path(fields: tuple[Field, ...], rows: Rows) -> dict[Path, np.ndarray]:
    return {f.path: np.asarray(c, f.dtype) for f, c in zip(fields, rows.columns, strict=True)}


def _same_columns(field: Field, values: np.ndarray, columns: dict[Path, Any]) -> list[Path]:
    """The paths under which another model reads an outcome: its own, or any with its values."""
    paths = [field.path] if field.path in columns else columns
    if not (same := [path for path in paths if np.array_equal(columns[path], values)]):
        raise InputError(
            f"The sampler draws {field.name}, and the full model has no column with the same "
            "values in the same order. Fit both models to the same table."
        )
    return same
