"""Which quantities of a larger model a smaller one holds, as far as the two records show it."""

import numpy as np

from mle_jax.lazy import scipy_linalg
from mle_jax.results import Estimate, Floats, Ints, trees

# Among columns of unit length, a singular value below this share of the largest is rounding.
_DEPENDENT = 1e-11


def restrictions(null: Estimate, full: Estimate) -> Floats:
    """Return the gradients of the restricted quantities in the full model's entries, in rows.

    Each free entry of the null is paired with one of the full model, and the rest are the tested
    ones. An entry without a namesake is paired by its degrees of freedom, since only those matter.
    """
    from scipy.optimize import linear_sum_assignment

    ours, theirs = (set(np.flatnonzero(~fit.fixed).tolist()) for fit in (null, full))
    if (contrasts := _of_designs(null, full)) is None:
        contrasts = np.zeros((0, len(full.names)))
    else:
        ours, theirs = ours - {*null.locate("coef").flat}, theirs - {*full.locate("coef").flat}
    named, keys = {key: entry for entry, key in enumerate(_keys(full))}, _keys(null)
    pairs = {entry: named[keys[entry]] for entry in ours if named.get(keys[entry]) in theirs}
    unpaired, left = sorted(ours - pairs.keys()), sorted(theirs - {*pairs.values()})
    gaps = abs(np.subtract.outer(_shares(null, unpaired), _shares(full, left)))
    tested = np.delete(np.array(left, int), linear_sum_assignment(gaps)[1])
    return np.vstack([contrasts, np.eye(len(full.names))[tested]])


def _keys(fit: Estimate) -> list[tuple[str, int]]:
    """Return a key to pair each entry by. "coef[1]" means the same only in a leaf of one size."""
    sizes = [np.size(leaf) for _, leaf in trees.leaves_with_path(fit.template)]
    pairs = zip(fit.names, np.repeat(sizes, sizes).tolist(), strict=True)
    return [
        (name, size * name.rstrip("]").rpartition("[")[2][:1].isdigit()) for name, size in pairs
    ]


def _shares(fit: Estimate, entries: list[int]) -> Floats:
    """Return, for each entry, 1 over the number of groups or rows that its variance comes from."""
    each = fit._each_entry(np.array(entries, int))
    return np.nan_to_num(1 / (each.df * each.widening**2))


def _of_designs(null: Estimate, full: Estimate) -> Floats | None:
    """Return the contrasts of a formula's coefficients that vanish on the null's columns.

    The result is None if the sketches of the designs are missing, or too small to show them.
    """
    ours, theirs = ({each.name: each.sums for each in fit._sketches} for fit in (null, full))
    if "x" not in ours or "x" not in theirs or not full.locate("coef").size:
        return None
    if any(fit.fixed[fit.locate("coef")].any() for fit in (null, full)):
        return None
    count = min(len(ours["x"]), len(theirs["x"]))
    targets, columns, ones = (
        np.sum(np.split(sums, len(sums) // count), axis=0)
        for sums in (ours["x"], theirs["x"], theirs["ones"])
    )
    width = columns.shape[1]
    # Cut points stand in for an intercept.
    columns = np.hstack([columns, ones]) if "cuts" in full.template else columns
    lengths = np.linalg.norm(columns, axis=0).clip(1e-300)
    weights, _, rank, _ = np.linalg.lstsq(columns / lengths, targets, _DEPENDENT)
    if rank < len(lengths) or targets.shape[1] > width:
        return None
    vanishing = np.linalg.qr(weights[:width], "complete")[0][:, targets.shape[1] :].T
    # In echelon form, the contrast of a column that the null leaves out is its coefficient.
    pivots: Ints = np.sort(scipy_linalg.qr(vanishing, pivoting=True)[2][: len(vanishing)])
    contrasts = np.linalg.solve(vanishing[:, pivots], vanishing) * lengths[:width]
    entries = full.locate("coef").reshape(width, -1)
    gradients = np.zeros((len(contrasts) * entries.shape[1], len(full.names)))
    gradients[:, entries.ravel()] = np.kron(contrasts, np.eye(entries.shape[1]))
    return gradients
