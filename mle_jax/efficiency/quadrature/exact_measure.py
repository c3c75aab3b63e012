"""From the integrals of each row to the information of a design, or the reason that it has none."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mle_jax.efficiency.quadrature.exact import ACCURACY, ExactModel
from mle_jax.efficiency.quadrature.integration import Moments, lost_at_edges
from mle_jax.efficiency.reasons import JUMPS, Measurement, check_size, entry_gradients, naming
from mle_jax.efficiency.simulated.score_moments import Scores, whitening
from mle_jax.results import Bools, Floats, warn

# Relative errors: past this one, an integral is taken not to exist.
_UNSETTLED = 1e-3
# Likewise, of the share of the information that is lost beside a moving edge.
_TOO_STEEP = 0.05
# As a density at an edge, in units of one example's standard error.
_JUMP = 1e-4
# In those errors: a mean score that is not 0, and a move off a tie at which a derivative is wrong.
_OFF_CENTRE, _NUDGE = 1e-4, 1e-9
# Past this condition number, the scores are integrated again in a whitened basis.
_WORST_CONDITION = 1e6
_RESOLUTION = 1e-13

_MASS = (
    "The density {verb} to {mass:.7g} over {support}{where}, not to 1. Check that the function is "
    "a log-density with all its constants, and that support covers every outcome. If several "
    "narrow peaks lie far apart, use a sampler."
)
_STEEP = (
    "The variance of the score in {names} does not settle. It is infinite if the support moves "
    "with a parameter and the density falls steeply at its edge. Otherwise the score is not finite "
    "somewhere, or is lost to rounding."
)
_NOT_CENTRED = (
    "The score in {names} does not have mean zero. Either the support moves with it, which the "
    "bound does not allow for, or the density's total changes with it: check its normalizing term, "
    "and that probabilities are in mle.simplex."
)


class _Summary(NamedTuple):
    """The mean moments of the rows, and the row whose mass is furthest from 1, with that mass."""

    mean: Moments
    row: int
    mass: float
    is_off_centre: Bools


def measure_exactly(model: ExactModel) -> Measurement:
    check_size(model.parameters)
    basis = np.eye(len(model.point))
    found, entries = _summary(model, basis), entry_gradients(model)
    if found.is_off_centre.any():
        units = np.nan_to_num(found.mean.sizes[1:] ** -0.5, posinf=0.0)
        nudge = _NUDGE * (2 + np.cos(np.arange(len(units)))) * units
        found = _summary(model := replace(model, point=model.point + nudge), basis)
    errors = found.mean.errors / found.mean.sizes.clip(1e-300)
    if not abs(found.mass - 1) < ACCURACY + min(10 * errors[0], _UNSETTLED):
        verb = "sums" if model.support.is_discrete else "integrates"
        where = f" in row {found.row} of the design" * (len(model) > 1)
        return Measurement(
            0, _MASS.format(verb=verb, mass=found.mass, support=model.support, where=where)
        )
    lost = lost_at_edges(found.mean)
    for text, marks in (
        (JUMPS, found.mean.jumps > _JUMP),
        (_STEEP, ~(errors[1:] < _UNSETTLED) | (lost > _TOO_STEEP)),
        (_NOT_CENTRED, found.is_off_centre),
    ):
        if marks.any():
            return Measurement(0, naming(text, model.parameters, entries[:, marks]))
    if (error := max(errors.max(), lost.max())) > 10 * ACCURACY:
        warn(f"The integral did not settle. The information is right to about {error:.0e}.")
    matrix = found.mean.information
    spread = np.sqrt(matrix.diagonal()).clip(1e-150)
    matrix, inverse = matrix / spread / spread[:, None], np.diag(spread * (matrix.diagonal() > 0))
    if np.linalg.eigvalsh(matrix)[0] < 1 / _WORST_CONDITION:
        basis, inverse = whitening(found.mean.information)
        matrix = _summary(model, basis).mean.information
    sizes, axes = np.linalg.eigh(matrix)
    scores = Scores.exact((axes * np.sqrt(sizes.clip(0))).T @ inverse, _RESOLUTION)
    return Measurement.of(0, scores.inverse(), model.parameters, entries)


def row_informations(model: ExactModel, basis: Floats) -> Floats:
    """Each row's, along the columns of a basis."""
    rank = basis.shape[1]
    square = np.pad(basis, [(0, 0), (0, len(basis) - rank)])
    return np.concatenate([each.information[:, :rank, :rank] for each in model.moments(square)])


def _summary(model: ExactModel, basis: Floats) -> _Summary:
    total, masses, offsets = None, [], np.zeros(len(basis))
    for found in model.moments(basis):
        sums = [each.sum(axis=0) / len(model) for each in found]
        total = sums if total is None else list(map(np.add, total, sums))
        masses.append(found.sizes[:, 0])
        offsets += (found.mean**2).sum(axis=0) / len(model)
        if not (abs(masses[-1] - 1) < _UNSETTLED).all():
            break
    assert total is not None
    mean, every = Moments(*total), np.concatenate(masses)
    row = int(np.nan_to_num(abs(every - 1), nan=np.inf).argmax())
    return _Summary(mean, row, every[row], offsets > _OFF_CENTRE**2 * mean.information.diagonal())
