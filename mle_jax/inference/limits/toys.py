"""CLs from toys: data sets simulated with and without the signal, and fitted in batches."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np

from mle_jax.inference.batches import FitChunk, batch_likelihood, tile_length
from mle_jax.inference.bootstrap.refits import drawn_chunks
from mle_jax.inference.handle import Handle
from mle_jax.inference.hypotheses import TIE
from mle_jax.inference.limits.signal import BANDS, SignalProfile
from mle_jax.inference.simulation.simulator import Sampler
from mle_jax.lazy import scipy_special
from mle_jax.results import Floats, InputError
from mle_jax.runtime import Progress, in_parallel

# A larger share of toys without a maximum would bias the tails that remain.
_MOST_FAILED = 0.01
# A mean score is not 0 if it exceeds this many of its standard errors.
_OFF_CENTRE = 6.0


@dataclass(frozen=True, eq=False)
class Toys:
    """How toys are drawn. Their nuisance parameters are those of the fit at each size."""

    sample: Sampler | Mapping[str, Sampler]
    replicates: int
    seed: int | None
    progress: bool | None

    def tails(self, handle: Handle, profile: SignalProfile, sizes: Floats) -> tuple[Floats, Floats]:
        """The chances of so large a statistic, with the signal and without it.

        Each has a row for each size, with the observed in column 0 and then each band.
        """
        null, *truths = profile.at(np.append(0.0, sizes))[1]
        seed = handle.seed if self.seed is None else self.seed
        with Progress(self.progress, "toys", (1 + len(sizes)) * self.replicates) as bar:
            statistics = partial(self._statistics, handle, profile, bar)
            without = statistics(null, sizes, 2 * seed)
            # Every size has the same seed, so that the curves are smooth.
            pairs = zip(truths, sizes[:, None], strict=True)
            with_signal = np.vstack([statistics(*pair, 2 * seed + 1) for pair in pairs])
        bands = np.nanquantile(without, scipy_special.ndtr(-BANDS), axis=1, method="inverted_cdf")
        cuts = np.column_stack([profile.statistics(sizes), bands.T])[..., None] - TIE
        above, of_null = (
            (each[:, None] >= cuts).sum(axis=-1) / np.isfinite(each).sum(axis=1, keepdims=True)
            for each in (with_signal, without)
        )
        if not of_null.all():
            raise InputError(
                "No toy without a signal has a deficit as large as the data's, so CLs is 0 over 0. "
                "Check the background and the sampler, or raise replicates."
            )
        return above, of_null

    def _statistics(
        self,
        handle: Handle,
        profile: SignalProfile,
        bar: Progress,
        truth: Floats,
        sizes: Floats,
        seed: int,
    ) -> Floats:
        """The statistic of each size (rows) in each toy that is drawn at `truth`."""
        signal, placement = profile.signal, handle.likelihood.placement
        summands = [term.summand for term in handle.likelihood.terms]
        held = profile.at(sizes)[1]

        def of_chunk(draw: Callable[[], FitChunk], device: jax.Device) -> tuple[Floats, Floats]:
            stacks = draw().stacks
            each = np.ones((len(stacks[0].sizes), 1))
            starts = each * held[0]
            lengths = list(map(partial(tile_length, placement), summands, stacks))
            chunk = FitChunk(stacks, starts)
            batch, _ = batch_likelihood(summands, placement, lengths, chunk, device)
            fits = [signal.fitted(batch, each * at, s) for at, s in zip(held, sizes, strict=True)]
            least, best = signal.nonnegative(batch, each * truth, fits[0][1])
            rises = np.array([value for value, _ in fits]) - least
            scores = batch.value_and_grad(each * truth)[1][:, signal.coordinate]
            return 2 * rises.clip(0) * (sizes[:, None] > signal.sizes(best)), scores

        draws, parts = drawn_chunks(handle, self.replicates, self.sample, seed, truth), []
        for first in range(0, len(draws), len(placement.feeders)):
            wave = zip(draws[first:], placement.feeders, strict=False)
            for part in in_parallel([partial(of_chunk, *pair) for pair in wave]):
                parts.append(part)
                bar.advance(len(part[1]))
        statistics, scores = map(np.hstack, zip(*parts, strict=True))
        # Without a signal, the score's mean may rest on events too rare to be drawn.
        is_off = abs(scores.mean()) > _OFF_CENTRE * scores.std() / len(scores) ** 0.5
        if is_off and signal.sizes(truth) > sizes[0] / 2:
            raise InputError(
                f"The sampler does not draw from the density: in its toys, the score of "
                f"{signal.name} does not have a mean of 0. Check how each uses {signal.name}."
            )
        if (failed := np.isnan(statistics).mean(axis=1).max()) > _MOST_FAILED:
            raise InputError(
                f"The fits of {failed:.0%} of the toys found no maximum. Use mle.bounded or "
                "mle.positive to keep each parameter where the density is defined."
            )
        return statistics
