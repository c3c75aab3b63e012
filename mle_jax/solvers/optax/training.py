"""Running the user's own optax optimizer on the mean negative log-likelihood."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import optax

from mle_jax.likelihood import Likelihood
from mle_jax.results import Floats
from mle_jax.solvers.monitor import Monitor
from mle_jax.solvers.optax.optimizers import on_plain_parameters
from mle_jax.solvers.optax.stepper import MOST_STEPS_A_CALL, Stepper
from mle_jax.solvers.optax.stopping import EarlyStopping

# Calls take twice as many steps each time, until one lasts this long.
_SECONDS_A_CALL = 0.25
_DEFAULT_STEPS = 1000
_DEFAULT_EPOCHS = 5


class Trained(NamedTuple):
    """Where an optimizer ended.

    Attributes:
        point: Its answer, or the last finite one if it blew up, or the best on held-out data.
        blew_up: Whether it reached a point or a loss that is not finite.
        seeks_the_maximum: A test of whether it aims at the maximum, which weight decay prevents.
    """

    point: Floats
    blew_up: bool
    seeks_the_maximum: Callable[[], bool]


def run_optimizer(
    likelihood: Likelihood,
    optimizer: optax.GradientTransformation,
    start: Floats,
    monitor: Monitor,
    rng: np.random.Generator,
    batch_size: int | None,
    max_steps: int | None,
    stopping: EarlyStopping | None,
) -> Trained:
    """Run an optimizer from `start` until its steps run out, it blows up or it is stopped."""
    params = likelihood.parameters.free_tree(start)
    stepper = Stepper(likelihood, on_plain_parameters(optimizer, params))
    rows, steps = likelihood.counts.rows, _DEFAULT_STEPS
    carry = stepper.begin(start)
    if batch_size is not None and batch_size < rows:
        advance = stepper.on_minibatches(carry, batch_size, rng)
        steps = max(steps, _DEFAULT_EPOCHS * rows // batch_size)
    elif stepper.can_hold_all_rows:
        advance = stepper.on_all_rows(carry)
    else:
        advance = stepper.from_the_host(carry)

    point, last, taken, moved_at, count = start, carry, 0, 0, 1
    steps = steps if max_steps is None else max_steps
    answer = stepper.answering(carry)
    if stopping:
        stopping.check(0, start)
    while taken < steps and not (stopping and stopping.is_over):
        began, due = time.monotonic(), steps
        if stopping:
            due = min(steps, stopping.next_check(min(batch_size or rows, rows)))
        carry, losses = advance(carry, min(count, due - taken))
        reached = stepper.point(carry[0])
        if not (np.isfinite(reached).all() and np.isfinite(losses).all()):
            if stopping:
                stopping.check(taken + len(losses), np.nan * reached)
            break
        taken, last = taken + len(losses), carry
        moved_at = moved_at if np.array_equal(reached, point.astype(likelihood.dtype)) else taken
        monitor.best = point = reached
        monitor.record(losses * likelihood.n)
        if stopping and taken == due:
            stopping.check(taken, answer(carry))
        # Some optimizers wait between steps, but not for longer than they have run.
        if max_steps is None and not stopping and 0 < moved_at < taken / 3:
            break
        # Short calls keep the progress bar alive and Ctrl-C prompt.
        if time.monotonic() - began < _SECONDS_A_CALL:
            count = min(2 * count, MOST_STEPS_A_CALL)
    if stopping:
        has_failed = last is not carry and not stopping.history.best
        return Trained(stopping.best, has_failed, lambda: False)
    point = answer(last) if taken else start
    return Trained(point, last is not carry, partial(stepper.seeks_the_maximum, last, taken))
