"""The maximum of a likelihood with latent leaves, and what those add to the record of the fit."""

from dataclasses import dataclass, replace
from typing import final

import numpy as np

from mle_jax.latents.end import E, End
from mle_jax.latents.integrated.leaves import accuracy
from mle_jax.latents.integrated.leaves.joint import without_information
from mle_jax.latents.integrated.leaves.laplace import LatentIntegral, LatentModes
from mle_jax.latents.integrated.leaves.latent_term import LatentTerm
from mle_jax.latents.integrated.leaves.priors import flat_leaves
from mle_jax.latents.integrated.marginal_term import marginal_term_of
from mle_jax.latents.integrated.search import rough
from mle_jax.latents.integrated.search.marginal_maximum import (
    BIAS_THAT_MATTERS,
    biased_parameters,
    marginal_solution,
)
from mle_jax.latents.integrated.search.marginal_search import from_afar
from mle_jax.likelihood import DerivativeMode, Likelihood, check_indices
from mle_jax.linalg import norm
from mle_jax.results import Floats, InputError, Ints, LatentLeaf, Problem, listing
from mle_jax.solvers import Monitor, Solution, feasible

# With its diagonal scaled to 1, a Hessian that has an eigenvalue below this is singular.
_SINGULAR = 1e-14
# An entry has run off if the log-determinant changes by this much over one of its deviations.
_RAN_OFF = 1e3
# Laplace's error is estimated from few draws, and if in doubt from about this many entries.
_ENTRIES_DRAWN, _FEWEST_DRAWS, _MOST_DRAWS = 2**14, 2, 128
_CAUSES = (
    "The function must be smooth in its latent leaves, and have one peak in them. Look for abs, "
    "where, a square, a product or a periodic function of them, and for outliers under heavy "
    "tails. Centre any column that they multiply, and make a positive effect latent as its log."
)


@final
@dataclass(frozen=True, eq=False)
class LatentEnd(End):
    """The end of a search with latent leaves.

    Attributes:
        is_gaussian: Whether Laplace's method is exact.
        problems: What is doubtful about the integration.
    """

    is_gaussian: bool
    problems: tuple[Problem, ...]

    def completed(self, estimate: E, small_sample: bool) -> E:
        integral = latent_integral_of(self.likelihood)
        joint, modes = integral.joint, integral.modes(self.solution.point)
        sds = joint.leaves(modes.sds if modes.are_found else np.nan * modes.vector)
        labels = {name: tuple(map(tuple, axes)) for name, axes in joint.parameters.labels.items()}
        leaves = tuple(
            LatentLeaf(name, values, sds[name], labels.get(name, ()), flat)
            for (name, values), flat in zip(
                joint.leaves(modes.vector).items(), flat_leaves(joint), strict=True
            )
        )
        sizes = listing(f"{each.name} ({each.modes.size:,})" for each in leaves)
        note = f"The latent entries of {sizes} are integrated out "
        note += "exactly." if self.is_gaussian else "by Laplace's method."
        if flat := [each.name for each in leaves if each.is_flat]:
            note += f" No prior was found for {listing(flat)}, which makes this REML."
        note += " Each term's loglik is that at their modes." * bool(estimate.terms)
        # The rows of a term that reads nothing but indices are no observations.
        priors = {r.term.name for r in joint.rows if r.term.summand.has_data} - {
            r.term.name
            for r in joint.rows
            if not (r.reads.has_only_indices and r.term.summand.has_data)
        }
        if terms := tuple(each for each in estimate.terms if each.name not in priors):
            estimate = replace(estimate, terms=terms, n=sum(each.n for each in terms))
        return replace(
            estimate,
            latent=leaves,
            integration="exact" if self.is_gaussian else "laplace",
            problems=estimate.problems + self.problems,
            notes=(*estimate.notes, note),
        )


def latent_integral_of(likelihood: Likelihood) -> LatentIntegral:
    """The integral of a likelihood that has latent leaves."""
    term = marginal_term_of(likelihood)
    assert isinstance(term, LatentTerm)
    return term.marginal


def latent_maximum(likelihood: Likelihood, start: Floats, monitor: Monitor) -> LatentEnd:
    """Find the maximum, and check the integration there."""
    likelihood = likelihood.with_mode(DerivativeMode("reverse", True))
    integral = latent_integral_of(likelihood)
    start = _checked_start(likelihood, start)
    if len(start):
        solution = marginal_solution(
            likelihood, start, from_afar(likelihood, start, monitor), monitor
        )
    else:
        solution = Solution.of(likelihood, start, likelihood.at(start), np.zeros((0, 0)))
    if solution.stopped_short or not integral.modes(solution.point).are_found:
        failures = (f"During the search, {_failure(integral, each)}" for each in integral.failures)
        problems = tuple(Problem("approximation", (), f"{each} {_CAUSES}") for each in failures)
        return LatentEnd(
            likelihood, solution, False, rough.advice(likelihood, solution) or problems
        )
    if accuracy.is_gaussian(integral, solution.point):
        return LatentEnd(likelihood, solution, True, ())
    problems = _problems_of_modes(integral, solution.point) or _inaccuracy(likelihood, solution)
    return LatentEnd(likelihood, solution, False, problems)


def _checked_start(likelihood: Likelihood, start: Floats) -> Floats:
    """A start at which the terms are finite, and the latent leaves have a proper mode."""
    term, integral = marginal_term_of(likelihood), latent_integral_of(likelihood)
    joint = integral.joint
    others = (each for each in likelihood.terms if each is not term)
    plain = likelihood.with_terms([*(each.term for each in joint.rows), *others])
    check_indices(plain, start)
    if integral.is_by_differences and not integral.latest:
        curvatures = abs(joint.diagonal(joint.expansion(start, joint.start)))
        joint.units[:-1] = np.fmin(joint.units[:-1], 10 / np.sqrt(curvatures))
    if not np.isfinite(likelihood.at(start)):
        start = feasible(plain, start)
    modes = integral.modes(start)
    if len(entries := _undetermined(integral, start, modes)):
        raise InputError(without_information(joint.name(entries)))
    if not modes.are_found:
        raise InputError(
            f"At the start, {_failure(integral, modes)} {_CAUSES} Or try another start."
        )
    return start


def _undetermined(integral: LatentIntegral, point: Floats, modes: LatentModes) -> Ints:
    """The entries along which the loss is level, or falls without end."""
    joint, diagonal = integral.joint, integral.joint.diagonal(modes.at)
    if not np.isfinite(modes.at.hessians).all() or (diagonal == 0).any():
        return np.flatnonzero(diagonal == 0)
    if (factor := modes.factor or integral.factored(modes.at, 100 * _SINGULAR)) is None:
        return np.zeros(0, int)
    # Inverse iteration finds the flattest direction.
    direction, roots = np.cos(np.arange(len(diagonal)) ** 2.0), np.sqrt(diagonal)
    for _ in range(2):
        direction = roots * factor.solve(roots * direction / norm(direction))
    if norm(direction) * _SINGULAR * (1 if modes.factor else 200) > 1:
        return np.flatnonzero(abs(direction) > 1e-3 * abs(direction).max())
    if modes.factor is None:
        return np.zeros(0, int)
    slopes = joint.laplace(point, modes.vector, modes.factor.selected_inverse)[1]
    return np.flatnonzero(abs(slopes) * modes.sds > _RAN_OFF)


def _failure(integral: LatentIntegral, modes: LatentModes) -> str:
    """The clause of a message that says for which entries the search for modes failed."""
    diagonal = integral.joint.diagonal(modes.at)
    with np.errstate(all="ignore"):
        is_off = ~((diagonal > 0) & (modes.at.gradient**2 < 1e-10 * diagonal))
    names = integral.joint.name(np.flatnonzero(is_off)) or listing(integral.joint.parameters.latent)
    return f"no mode was found for the latent {names}."


def _problems_of_modes(integral: LatentIntegral, point: Floats) -> tuple[Problem, ...]:
    if len(entries := accuracy.rough_entries(integral, point)):
        fault = (
            f"The function has a kink or a jump near the modes of {integral.joint.name(entries)}"
        )
    elif len(entries := accuracy.entries_with_other_modes(integral, point)):
        fault = f"There are several modes of {integral.joint.name(entries)}"
    else:
        return ()
    message = (
        f"{fault}, which Laplace's method does not see, so the estimates may be off. {_CAUSES}"
    )
    return (Problem("approximation", (), message),)


def _inaccuracy(likelihood: Likelihood, solution: Solution) -> tuple[Problem, ...]:
    """Report the parameters that the error of Laplace's method biases, if there are any."""
    integral, move = latent_integral_of(likelihood), np.zeros(len(solution.point))
    draws = int(np.clip(_ENTRIES_DRAWN // len(integral.joint.start), _FEWEST_DRAWS, _MOST_DRAWS))
    for count in sorted({max(draws // 16, _FEWEST_DRAWS), draws}) if solution.rank else ():
        axes = solution.basis[:, : solution.rank]
        move[: solution.rank] = accuracy.correction_slopes(integral, solution.point, axes, count)
        if norm(move) < BIAS_THAT_MATTERS / 3:
            break
    remedy = (
        "It is poor where each latent entry has little data, as for binary outcomes or low counts. "
        "For independent groups, mle.mixed integrates by quadrature."
    )
    return biased_parameters(likelihood, solution, move, "Laplace's method", remedy)
