"""From the integrals of each row to the information of a design, or the reason that it has none."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mle_jax.efficiency.reasons import JUMPS, Measurement, check_size, naming
from mle_jax.efficiency.score_sums import RESOLUTION, ScoreSums, square_root, whitening
from mle_jax.efficiency.ties import nudge
from mle_jax.quadrature.exact import ACCURACY, WRONG_MASS, ExactModel
from mle_jax.quadrature.integration import ScoreIntegrals, lost_at_edges
from mle_jax.results import Bools, Floats, warn

# An integral with a larger relative error is taken not to exist.
_UNSETTLED = 1e-3
# If a larger share of the information is lost beside a moving edge, it is taken to be infinite.
_TOO_STEEP = 0.05
# A moving edge is a jump if it passes more probability than this per standard error of one example.
_JUMP = 1e-4
# A mean score is not 0 if it exceeds this many of the score's standard deviations.
_OFF_CENTRE = 1e-4
# Past this condition number, the scores are integrated again in a whitened basis.
_WORST_CONDITION = 1e6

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
    """The integrals of a whole design.

    Attributes:
        mean: The mean of the rows' integrals.
        row: The row whose total probability is furthest from 1.
        mass: That total probability.
        is_off_centre: The coordinates whose score does not have mean 0 in every row.
    """

    mean: ScoreIntegrals
    row: int
    mass: float
    is_off_centre: Bools


def measure_exactly(model: ExactModel, centre: Floats | float = 0.0) -> Measurement:
    """Integrate the information of a design, and check the conditions of the bound.

    `centre` is the mean that the score must have, which is not 0 for an intensity.
    """
    check_size(model.parameters)
    basis = np.eye(len(model.point))
    summary = _summary(model, basis, centre)
    if summary.is_off_centre.any():
        # The derivative may be wrong only at a tie.
        model = replace(model, point=model.point + nudge(np.sqrt(summary.mean.sizes[1:])))
        summary = _summary(model, basis, centre)
    errors = summary.mean.errors / summary.mean.sizes.clip(1e-300)
    if not abs(summary.mass - 1) < ACCURACY + min(10 * errors[0], WRONG_MASS):
        verb = "sums" if model.support.is_discrete else "integrates"
        where = f" in row {summary.row} of the design" * (len(model) > 1)
        reason = _MASS.format(verb=verb, mass=summary.mass, support=model.support, where=where)
        return Measurement(0, reason)
    lost = lost_at_edges(summary.mean)
    for text, marks in (
        (JUMPS, summary.mean.jumps > _JUMP),
        (_STEEP, ~(errors[1:] < _UNSETTLED) | (lost > _TOO_STEEP)),
        (_NOT_CENTRED, summary.is_off_centre),
    ):
        if marks.any():
            return Measurement(0, naming(text, model.parameters, marks))
    if (error := max(errors.max(), lost.max())) > 10 * ACCURACY:
        warn(f"The integral did not settle. The information is right to about {error:.0e}.")
    sums = ScoreSums.exact(_root(model, summary.mean.information), RESOLUTION)
    return Measurement.of(0, sums.inverse(), model.parameters, None)


def _root(model: ExactModel, information: Floats) -> Floats:
    """A matrix R such that R'R is the information. An ill-conditioned one is integrated again."""
    spread = np.sqrt(information.diagonal()).clip(1e-150)
    matrix = information / spread / spread[:, None]
    inverse = np.diag(spread * (information.diagonal() > 0))
    if np.linalg.eigvalsh(matrix)[0] < 1 / _WORST_CONDITION:
        basis, inverse = whitening(information)
        matrix = _summary(model, basis).mean.information
    return square_root(matrix) @ inverse


def row_informations(model: ExactModel, basis: Floats) -> Floats:
    """The information of each row of the design, along the columns of `basis`."""
    rank = basis.shape[1]
    square = np.pad(basis, [(0, 0), (0, len(basis) - rank)])
    return np.concatenate([each.information[:, :rank, :rank] for each in model.moments(square)])


def _summary(model: ExactModel, basis: Floats, centre: Floats | float = 0.0) -> _Summary:
    """Integrate all rows, or stop at the first block in which a total probability is wrong."""
    total, masses, offsets = None, [], np.zeros(len(basis))
    for block in model.moments(basis):
        sums = [each.sum(axis=0) / len(model) for each in block]
        total = sums if total is None else list(map(np.add, total, sums))
        masses.append(block.sizes[:, 0])
        offsets += ((block.mean - centre) ** 2).sum(axis=0) / len(model)
        if not (abs(masses[-1] - 1) < WRONG_MASS).all():
            break
    assert total is not None
    mean, every = ScoreIntegrals(*total), np.concatenate(masses)
    row = int(np.nan_to_num(abs(every - 1), nan=np.inf).argmax())
    return _Summary(mean, row, every[row], offsets > _OFF_CENTRE**2 * mean.information.diagonal())
