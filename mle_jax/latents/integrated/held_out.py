"""The density of new rows under random effects, given the rows of the fit."""

from dataclasses import replace

import numpy as np

from mle_jax.data import InputTable, Rows, checked_rows
from mle_jax.latents.integrated.integrated_term import IntegratedTerm, integrated_term_of
from mle_jax.likelihood import Absorbed, Grouping, Likelihood, Observations, check_indices, no_rows
from mle_jax.results import Floats, InputError, Ints


def held_out_loss(
    likelihood: Likelihood, point: Floats, term: Observations, table: InputTable
) -> float:
    """The negative log-density of the table's rows together, over their number.

    It is the marginal likelihood of the old and new rows over that of the old. So a known level's
    effect has the distribution that its old rows leave it, and a new level's has its prior.
    """
    fitted, mixed = (
        integrated_term_of(likelihood),
        replace(term.spec.log_density, is_restricted=False),
    )
    new, dropped = checked_rows(mixed.with_effects(table), term.schema)
    if not len(new):
        raise no_rows(len(dropped))
    check_indices(likelihood.with_terms([fitted.on(new)]), point)
    old = replace(fitted.data.held, clusters=None)
    rows = Rows.joined([old, replace(new.on_host(), numbers=new.positions + old.positions[-1] + 1)])
    pairs = zip(term.groupings, mixed.read(table), strict=True)
    groupings = tuple(_joined(known, other.of_rows(new.positions)) for known, other in pairs)
    together = replace(term, spec=replace(term.spec, log_density=mixed), groupings=groupings)
    if (of_new := term.spec.absorbed) is not None:
        absorbed = _row_by_row(fitted, point, of_new.start[new.positions], rows.positions)
        together = replace(together, spec=together.spec.absorbing(absorbed))
    both = IntegratedTerm.over(fitted.on(rows), together, refits_levels=False)
    marginal = both.with_nodes(fitted.marginal.nodes).marginal
    loss = marginal.group_values(marginal.rows.with_levels(point)).sum()
    return float((loss - fitted.unrestricted().value(point[None])[0]) / new.weights.sum())


def _row_by_row(fitted: IntegratedTerm, point: Floats, of_new: Floats, positions: Ints) -> Absorbed:
    """A factor with a level for each old and new row, which holds the sum of its fitted levels."""
    rows, (_, width) = fitted.marginal.rows, of_new.shape
    assert rows.absorbed is not None
    levels = np.append(fitted.marginal.modes(point).point[len(point) :], np.zeros(width))
    of_old = sum(levels.reshape(-1, width)[f.columns[f.codes]] for f in rows.absorbed.factors)
    sums = np.zeros((positions[-1] + 1, width))
    sums[rows.rows.positions], sums[positions[len(rows.rows) :]] = of_old, of_new
    return Absorbed.by_row(sums)


def _joined(first: Grouping, second: Grouping) -> Grouping:
    """The factor of both sets of rows, in which equal labels are one level."""
    places = {label: place for place, label in enumerate(first.labels)}
    by_text = {_as_text(label): label for label in first.labels}
    for label in second.labels:
        if label not in places and _as_text(label) in by_text:
            raise InputError(
                f"{first.name} has the label {label!r}, where the fit had "
                f"{by_text[_as_text(label)]!r}. Give the column the type that it had in the fit."
            )
    codes = np.array([places.setdefault(label, len(places)) for label in second.labels])
    return first._replace(codes=np.append(first.codes, codes[second.codes]), labels=list(places))


def _as_text(label: object) -> tuple[str, ...]:
    return tuple(map(str, label if isinstance(label, tuple) else (label,)))
