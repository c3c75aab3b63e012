"""Merging rows that are equal, as most counts and binned values are, into one of their weight."""

from dataclasses import replace

import numpy as np

from mle_jax.data import Rows
from mle_jax.likelihood.likelihood import Likelihood
from mle_jax.likelihood.terms.term import Term
from mle_jax.results import Ints

# A sample of this many rows shows whether merging pays. Smaller data is never merged.
_SAMPLED_ROWS = 2**10
# If more than this share of the sample is distinct, merging costs more than it saves.
_DISTINCT = 0.25
# Rows with more columns than this are seldom equal.
_MOST_COLUMNS = 4


def merged(likelihood: Likelihood) -> Likelihood:
    """The likelihood with equal rows merged, which has the same values and derivatives.

    One that is not finite at the start is left as it is, so that messages count its impossible
    rows correctly.
    """
    terms = tuple(map(_merged, likelihood.terms))
    if terms == likelihood.terms:
        return likelihood
    shorter = likelihood.with_terms(terms)
    return shorter if np.isfinite(shorter.at(likelihood.parameters.start)) else likelihood


def _merged(term: Term) -> Term:
    rows, fields = term.data.resident, term.density.fields
    is_narrow = 0 < len(fields) <= _MOST_COLUMNS and not any(field.shape for field in fields)
    if not (rows and is_narrow and term is term.plain and term.processes.size == 1):
        return term
    if len(rows) < _SAMPLED_ROWS or term.placement.accelerated or term.counts.has_unequal_weights:
        return term
    sample = _codes(term.data.few(np.random.default_rng(0), _SAMPLED_ROWS).on_host())
    if sample.max() > _DISTINCT * len(sample):
        return term
    codes = _codes(rows := term.data.held)
    # Codes count up in the order of their first rows.
    firsts = np.searchsorted(np.maximum.accumulate(codes), np.arange(codes.max() + 1))
    counts = np.bincount(codes, None if rows.is_unweighted else rows.frequencies).astype(float)
    weights = counts * (term.counts.weight / term.counts.examples)
    distinct = replace(rows[firsts], weights=weights, frequencies=counts, clusters=None)
    return replace(term.on(distinct, own_blocks=True), scale=term.scale)


def _codes(rows: Rows) -> Ints:
    """A number for each row, which equal rows share."""
    import pandas as pd

    # Values are compared by their bits, so that 0 and -0 stay apart.
    first, *others = (pd.factorize(c.view(f"u{c.itemsize}"))[0] for c in rows.columns)
    for codes in others:
        first = pd.factorize(first * (codes.max() + 1) + codes)[0]
    return first
