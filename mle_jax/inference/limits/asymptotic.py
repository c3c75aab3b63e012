"""CLs by the asymptotic formulae of Cowan, Cranmer, Gross and Vitells (2011)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mle_jax.inference.handle import Handle
from mle_jax.inference.limits.asimov import asimov
from mle_jax.inference.limits.signal import BANDS, SignalProfile
from mle_jax.lazy import scipy_special
from mle_jax.linalg import identities
from mle_jax.results import Floats, listing

# The formulae take the size's error as constant. Over the bands it grows by more than this factor
# in a counting experiment that expects fewer than about 9 events.
_MOST_GROWTH = 1.3
# A parameter is undetermined if it has less than this share of its usual information.
_NO_INFORMATION = 1e-6


@dataclass(frozen=True, eq=False)
class Asymptotic:
    """The profiles of the observed data and of the Asimov data."""

    observed: SignalProfile
    expected: SignalProfile

    @staticmethod
    def of(handle: Handle, observed: SignalProfile, support: Any, outcome: Any) -> "Asymptotic":
        null, other = observed.at(np.array([0.0, observed.spread]))[1]
        likelihood = asimov(handle, support, outcome, null, other)
        least = float(likelihood.value(null[None])[0])
        return Asymptotic(observed, SignalProfile(observed.signal, likelihood, null, least))

    def log_cls(self, sizes: Floats) -> Floats:
        """The log of CLs at each size: observed in column 0, and then expected for each band."""
        q, q_asimov = self.observed.statistics(sizes), self.expected.statistics(sizes).clip(1e-300)
        distance = np.sqrt(q_asimov)
        # This is how many errors the estimate lies below 0, were it free to be negative.
        deficit = np.where(q <= q_asimov, np.sqrt(q) - distance, (q - q_asimov) / (2 * distance))
        excesses = np.column_stack([-deficit.clip(max=1e6), np.tile(BANDS, (len(sizes), 1))])
        return scipy_special.log_ndtr(excesses - distance[:, None]) - scipy_special.log_ndtr(
            excesses
        )

    def doubts(self, sizes: Floats) -> list[str]:
        """Say why the formulae may not hold, from the profile at the two outer expected limits."""
        signal, profile, doubts = self.expected.signal, self.expected, []
        low, high = sizes / np.sqrt(profile.statistics(sizes))
        if not 1 / _MOST_GROWTH < high / low < _MOST_GROWTH:
            doubts.append(
                f"The error of {signal.name} changes by over 30% across the expected limits. The "
                "usual causes are few events, a very uncertain signal, or one not linear in it."
            )
        points = np.array([profile.best, profile.at(sizes)[1][0], signal.parameters.start])
        hessians = profile.likelihood.value_grad_hessian(points, identities(points))[2]
        information = abs(hessians.diagonal(axis1=1, axis2=2))
        is_lost = information[0] < _NO_INFORMATION * np.nanmax(information[1:], axis=0)
        is_lost[signal.coordinate] = False
        if is_lost.any():
            names = np.array(signal.parameters.names)[signal.parameters.entries_of(is_lost)]
            doubts.append(
                f"Without a signal, {listing(names.tolist())} has no effect or lies on an edge."
            )
        return doubts
