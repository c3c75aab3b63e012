"""Making sure that likelihoods to be compared are likelihoods of the same rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mle_jax.inference.handle import Handle
from mle_jax.results import Estimate, Floats, InputError
from mle_jax.results.trees import Path

_ANY_ORDER = slice(4)


class _Signature(NamedTuple):
    """Sums over the rows.

    Attributes:
        columns: For each field, a few weighted moments of each of its numbers. Only the last
            depends on the order of the rows.
        named: The fields that are single numbers under a name.
        kept: Moments of the numbers of the rows that were kept.
    """

    columns: dict[Path, Floats]
    kept: Floats
    dropped: int
    named: set[Path]

    def varying(self, widest: float) -> list[Floats]:
        narrow = (moments for moments in self.columns.values() if len(moments) <= widest)
        return [row for moments in narrow for row in moments if not _is_constant(row)]


def check_same_rows(fits: Mapping[Any, tuple[Estimate, Handle | None]]) -> None:
    """Models may use different columns, but they must share one: the outcome."""
    (first_name, (first, _)), *others = fits.items()
    for name, (other, _) in others:
        if other.n != first.n:
            raise _different(
                first_name, name, f"one has {first.n:,} examples and the other {other.n:,}"
            )
    held = [(name, _signature(handle)) for name, (_, handle) in fits.items() if handle]
    for name, theirs in held[1:]:
        if reason := _mismatch(held[0][1], theirs):
            raise _different(held[0][0], name, reason)


def _mismatch(ours: _Signature, theirs: _Signature) -> str | None:
    if ours.dropped == theirs.dropped > 0 and not _close(ours.kept, theirs.kept):
        return "different rows were dropped for missing values"
    for path in ours.named & theirs.named:
        if not _close(ours.columns[path][:, _ANY_ORDER], theirs.columns[path][:, _ANY_ORDER]):
            return f"their columns called {path[-1]} hold different values"
    # Beside a matrix of covariates, the outcome is one of the columns that stand alone.
    for widest in (1, np.inf):
        first, second = (side.varying(widest) for side in (ours, theirs))
        shared = [(a, b) for a in first for b in second if _close(a[_ANY_ORDER], b[_ANY_ORDER])]
        if first and second and not shared:
            return "they have no outcome in common"
    # One column can agree in its sums by chance, as 0s and 1s often do, but not row for row.
    if len(shared) == 1 < min(len(first), len(second)) and not _close(*shared[0]):
        return "their one common column differs row by row"
    return None


def _signature(handle: Handle) -> _Signature:
    likelihood = handle.checked()
    fields = likelihood.density.fields
    sums = [np.zeros((int(np.prod(field.shape)), 5)) for field in fields]
    kept, done = np.zeros(2), 0
    for rows in likelihood.blocks.dataset.batches(likelihood.blocks.size):
        kept += np.sqrt(rows.positions).sum(), rows.positions.sum()
        ranks = np.sqrt(np.arange(done, done := done + len(rows)))[:, None]
        for total, column in zip(sums, rows.columns, strict=True):
            values = (
                np.asarray(column, np.float64).reshape(len(rows), len(total)).clip(-1e100, 1e100)
            )
            parts = (
                np.ones_like(values),
                abs(values),
                values**2,
                values.clip(0),
                ranks * abs(values),
            )
            total += np.column_stack([rows.weights @ part for part in parts])
    named = {f.path for f in fields if not f.shape and f.path and isinstance(f.path[-1], str)}
    summed = map(likelihood.team.sum, sums)
    return _Signature(
        dict(zip((field.path for field in fields), summed, strict=True)),
        likelihood.team.sum(kept),
        likelihood.census.dropped,
        named,
    )


def _is_constant(moments: Floats) -> bool:
    weight, size, square, positive = moments[_ANY_ORDER]
    return _close(weight * square, (2 * positive - size) ** 2)


def _close(first: Any, second: Any) -> bool:
    return bool(np.allclose(first, second, rtol=1e-11, atol=0))


def _different(first: Any, second: Any, reason: str) -> InputError:
    return InputError(
        f"Models {first} and {second} were fitted to different rows: {reason}. Likelihoods can be "
        "compared only on the same rows. Drop incomplete rows once, then fit both to what is left."
    )
