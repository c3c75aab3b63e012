"""Whether one formula model is a special case of another."""

import numpy as np

from mle_jax.fitting.result import Fit
from mle_jax.inference import have_same_values
from mle_jax.results import Floats, InputError, listing


def check_nested(null: Fit, full: Fit) -> None:
    """Refuse a null that `full` does not contain."""
    if reason := _not_nested(null, full):
        raise InputError(
            f"The null is not nested in the full model: {reason}. For models that are not nested, "
            "use mle.compare."
        )


def _not_nested(null: Fit, full: Fit) -> str | None:
    if null.family != full.family:
        return f"a {null.family} model is no special case of a {full.family} one"
    if extra := null.template.keys() - full.template.keys():
        return f"it has {listing(sorted(extra))}, which the full model lacks"
    held = {name: null.values[i] if null.fixed[i] else None for i, name in enumerate(null.names)}
    for entry in np.flatnonzero(full.fixed):
        if held.get(name := full.names[entry], 0.0) != full.values[entry]:
            return f"the full model fixes {name}, and the null does not hold it at that value"
    ours, theirs = (_columns(fit, named=True) for fit in (null, full))
    if ours and theirs and ours.keys() != theirs.keys():
        return "they differ in which rows are censored"
    is_aligned = all(np.allclose(ours[k], theirs[k], 1e-11, 0) for k in ours.keys() & theirs.keys())
    if is_aligned and (spans := full._spans(null)) is not None:
        return None if spans else "its terms or offsets are not combinations of the full model's"
    offsets = [list(_columns(fit, named=False).values()) for fit in (null, full)]
    are_same = len(offsets[0]) == len(offsets[1]) and all(map(have_same_values, *offsets))
    if are_same and set(null.names) <= set(full.names):
        return None
    raise InputError(
        "The null has terms or offsets that the full model lacks, so it may not be nested in it. "
        "That can be checked only with the rows, in one order, and a loaded fit has none. Fit both "
        "to one frame, or use mle.compare."
    )


def _columns(fit: Fit, named: bool) -> dict[str, Floats]:
    """The sums of the outcome and its censoring, which have names, or else of the offsets."""
    columns = fit.signature.columns if fit.signature else ()
    return {
        column.name: column.sums
        for column in columns
        if (column.is_named if named else column.name.startswith("offsets"))
    }
