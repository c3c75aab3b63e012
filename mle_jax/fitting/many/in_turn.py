"""Many fits of a model that has no batch, made one at a time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mle_jax.fitting.many.data_sets import DataSets
from mle_jax.fitting.many.fits import Fits
from mle_jax.fitting.options import ErrorOptions, SearchOptions
from mle_jax.fitting.pipeline import fit_terms
from mle_jax.fitting.result import Fit
from mle_jax.likelihood import Model, Tracing
from mle_jax.parameters import Parameters
from mle_jax.results import Floats, InputError, Problem
from mle_jax.runtime import Progress

_SEARCH = SearchOptions(None, None, None, True, 1, False)


def in_turn(
    sets: DataSets,
    parameters: Parameters,
    starts: Floats,
    penalty: Any,
    errors: ErrorOptions,
    devices: Any,
    progress: bool | None,
) -> Fits:
    """Send each data set through the pipeline, from its own start."""
    # A missing value or a faulty function is refused for the whole call, with the table's own rows.
    rows = {k: spec for k, spec in sets.terms(None).items() if not (spec.whole or spec.wrapper)}
    Model.read(rows, None, Tracing(parameters), np.random.default_rng(0))
    fits: list[Fit | InputError] = []
    with Progress(progress, "fits", len(sets)) as bar:
        for number, start in enumerate(starts):
            own = parameters.starting_at(np.array(start))
            try:
                fits.append(
                    fit_terms(
                        sets.terms(number), own, penalty, _SEARCH, errors, None, devices, np.float64
                    )
                )
            except InputError as error:
                fits.append(error)
            bar.advance()
    return collected(sets.keys, sets.key_names, fits)


def collected(
    keys: Sequence[Any], key_names: tuple[str, ...], fits: list[Fit | InputError]
) -> Fits:
    """Join single fits. A data set that was refused keeps the reason, unless all of them were."""
    if (example := next((fit for fit in fits if isinstance(fit, Fit)), None)) is None:
        raise InputError(f"No data set could be fitted. For {keys[0]!r}: {fits[0]}")
    size = len(example.names)
    empty = Fit(
        template=example.template,
        names=example.names,
        values=np.full(size, np.nan),
        cov=np.full((size, size), np.nan),
        floor=example.floor,
        ceiling=example.ceiling,
        n_free=example.n_free,
        converged=False,
        problems=(),
        history=np.zeros(0),
        cov_type=example.cov_type,
        loglik=np.nan,
        n=0,
    )

    def refused(error: InputError) -> Fit:
        message = f"This data set could not be fitted. Counting its own rows from 0: {error}"
        return replace(empty, problems=(Problem("not_converged", (), message),))

    return Fits._of_single(keys, key_names, [e if isinstance(e, Fit) else refused(e) for e in fits])
