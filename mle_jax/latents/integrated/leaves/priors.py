"""Whether each latent leaf has a prior, and whether that counts exactly once."""

import numpy as np

from mle_jax.latents.integrated.leaves.joint import Joint
from mle_jax.latents.integrated.leaves.reading_rows import ReadingRows
from mle_jax.likelihood import naming_term
from mle_jax.results import Bools, InputError
from mle_jax.tracing import LatentReads, adds_shared_sum, jaxprs, normal_priors

# A leaf of at most this many entries, which has no prior, is taken for coefficients.
_MOST_COEFFICIENTS = 16
_REMEDY = (
    "Make the prior a term of its own: one with a row for each state or group, or "
    "mle.term(mle.whole(prior), None). Or pass its negative as penalty=."
)


def check_counted_once(joint: Joint) -> None:
    """Refuse a prior in a row's density that the rows repeat or leave out."""
    for rows in joint.rows:
        with naming_term(rows.term.name):
            if fault := _miscount(joint, rows):
                raise InputError(f"{fault} {_REMEDY}")


def _miscount(joint: Joint, rows: ReadingRows) -> str:
    counts, reads = rows.term.counts, rows.reads
    if counts.rows > 1 and adds_shared_sum(reads):
        return (
            f"Each of the {counts.rows:,} rows adds the same sum over a latent leaf, so its prior "
            "would count that many times. Dividing it by their number cannot be checked."
        )
    if rows.places.shape[1] != reads.width or rows.places[:, 0].size < counts.rows:
        return ""
    for prior in normal_priors(reads):
        if counts.examples != counts.rows:
            return "The rows hold a prior of latent entries, which freq_weights would repeat."
        if counts.dropped and prior.reads.sum() > 1:
            return (
                'The rows hold a prior that links latent entries, which missing="drop" would cut.'
            )
        if not prior.is_in_every_row:
            continue
        own = rows.places[:, prior.reads].swapaxes(1, 2).reshape(-1, prior.reads.sum())
        own = own[: counts.rows]
        # Sorting is needed only where some entry leads several rows.
        if np.bincount(own[:, 0] + 1).max() > 1:
            distinct, times = np.unique(own, axis=0, return_counts=True)
            if times.max() > 1:
                names = joint.name(distinct[times.argmax()])
                return (
                    f"The prior of {names} stands in {times.max():,} rows. It would count in each, "
                    "and dividing it by their number cannot be checked."
                )
    return ""


def flat_leaves(joint: Joint) -> list[bool]:
    """Whether each leaf is known to have no prior, as the coefficients of REML have none."""
    sizes = [each.size for each in joint.parameters.latent.values()]
    # A prior reads its leaf by some other operation than a product with a design.
    uses = zip(*(each.reads.uses() for each in joint.rows), strict=True)
    is_flat = [set().union(*each) == {"dot_general"} for each in uses]
    if min(sizes) > _MOST_COEFFICIENTS:
        return is_flat
    may_have_prior = np.zeros(len(joint.start) + 1, bool)
    for rows in joint.rows:
        marks = np.any([_by_index(rows.reads), *(p.reads for p in normal_priors(rows.reads))], 0)
        if not any(rows.reads.columns) or len(marks) != rows.places.shape[1]:
            marks = np.ones(rows.places.shape[1], bool)
        may_have_prior[rows.places[:, marks]] = True
    leaves = joint.leaves(may_have_prior[:-1]).values()
    return [
        known or (leaf.size <= _MOST_COEFFICIENTS and not leaf.any())
        for known, leaf in zip(is_flat, leaves, strict=True)
    ]


def _by_index(reads: LatentReads) -> Bools:
    """Mark the entries that a column of the row picks, as it does effects and states."""
    is_picked = [var in reads.program.from_row for var in reads.reads]
    return np.array(is_picked).repeat(list(map(jaxprs.size, reads.reads)))
