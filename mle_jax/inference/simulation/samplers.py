"""The sampler of each kind of term, turned into that of one row of its summand."""

import math
from collections.abc import Mapping, Sequence
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.inference.simulation.simulator import Sampler, with_drawn
from mle_jax.likelihood import Grouped, Mixed, TermSpec
from mle_jax.results import Array, InputError, listing
from mle_jax.tracing import takes, unjitted


def by_term(keyword: str, given: Any, names: Sequence[str | None]) -> list[Any]:
    """Read a keyword that has one value for all terms, or is a dict by term."""
    if not isinstance(given, Mapping):
        return [given] * len(names)
    if unknown := [name for name in given if name not in names]:
        known = listing(map(repr, names)) if names[0] is not None else "none"
        raise InputError(f"{keyword} names {unknown[0]!r}, but this fit's terms are: {known}.")
    return list(map(given.get, names))


def samplers_of(sample: Any, names: Sequence[str | None]) -> list[Sampler]:
    """Return the sampler of each term."""
    if len(names) == 1 and not isinstance(sample, Mapping):
        sample = {names[0]: sample}
    is_whole = isinstance(sample, Mapping) and sample.keys() == set(names)
    if not (is_whole and all(map(callable, sample.values()))):
        wanted = f"a dict with a sampler for each of {listing(map(repr, names))}"
        raise InputError(f"sample must be {'a function' if names[0] is None else wanted}.")
    return [unjitted(sample[name]) for name in names]


def of_summand(spec: TermSpec, sample: Sampler) -> Sampler:
    """Wrap a term's sampler as that of one row of its summands, in the form of `Simulator`."""
    if mixed := spec.mixed:
        return partial(_with_effects, mixed, sample)
    if spec.wrapper:
        return partial(_of_unit, sample)
    return partial(_of_row, sample)


def _of_row(sample: Sampler, key: Array, params: Any, row: Any) -> Any:
    drawn = sample(key, params) if takes(sample, 2) else sample(key, params, row)
    return with_drawn(row, drawn)


def _of_unit(sample: Sampler, key: Array, params: Any, unit: Any) -> Any:
    """Call `sample(key, params, rows, mask)` on a padded group or series."""
    rows, size = unit
    steps = jnp.arange(len(jax.tree.leaves(rows)[0]))
    try:
        drawn = sample(key, params, rows, steps < (len(steps) if size is None else size))
    except TypeError as error:
        raise InputError(
            "For groups and series, sample(key, params, rows, mask) must return the rows of a "
            f"whole one, as long as the mask. It failed with: {error}"
        ) from error
    return with_drawn(rows, drawn), size


def _with_effects(
    mixed: Mixed, sample: Sampler, key: Array, params: Any, row: Any, normals: Array
) -> Any:
    """Call `sample(key, params, effects, row)`, with the effects shaped as the density has them."""
    parts = jnp.split(normals, np.cumsum(list(map(math.prod, mixed.shapes.values())))[:-1])
    effects = {
        k: part.reshape(shape) for (k, shape), part in zip(mixed.shapes.items(), parts, strict=True)
    }

    def given_effects(key: Array, params: Any, *rows: Any) -> Any:
        return sample(key, params, effects, *rows)

    if isinstance(mixed.function, Grouped):
        return _of_unit(given_effects, key, params, row)
    if not takes(sample, 4):
        raise InputError(
            "With random effects, the sampler is sample(key, params, effects, row). It gets the "
            "effects as the density does, and draws the outcome of one row."
        )
    return with_drawn(row, given_effects(key, params, row))


def of_all_data(sample: Any, is_joint: bool) -> Sampler:
    """Wrap the sampler of a model with latent leaves, which draws all of its terms at once."""
    if not callable(sample):
        raise InputError(
            "With latent leaves, sample is one function (key, params, data). It draws the leaves "
            "and then all the data" + ", which it returns as a dict by term." * is_joint
        )
    sample = unjitted(sample)

    def of_terms(key: Array, params: Any, data: dict[Any, Any]) -> dict[Any, Any]:
        try:
            if not is_joint:
                return {name: _of_row(sample, key, params, rows) for name, rows in data.items()}
            drawn = sample(key, params) if takes(sample, 2) else sample(key, params, data)
        except (TypeError, LookupError) as error:
            raise InputError(
                "With latent leaves, sample(key, params, data) draws those leaves, which params "
                f"does not hold, and then all the data. It failed with {error!r}."
            ) from error
        if not (isinstance(drawn, Mapping) and drawn and drawn.keys() <= data.keys()):
            raise InputError(
                "With latent leaves, the sampler returns a dict from some of "
                f"{listing(map(repr, data))} to the columns that it draws for that term."
            )
        return {name: with_drawn(data[name], rows) for name, rows in drawn.items()}

    return of_terms


def drawing_any(sample: Sampler, used: Sequence[Any]) -> Sampler:
    """Wrap a sampler so that it is refused if it draws none of the columns that the model uses."""

    @wraps(sample)
    def checked(*arguments: Any) -> Any:
        if isinstance(drawn := sample(*arguments), Mapping) and used and not {*drawn} & {*used}:
            raise InputError(
                f"The sampler returns {listing(drawn)}, which the model does not use. Return the "
                f"outcome under its name among {listing(used)}."
            )
        return drawn

    return checked
