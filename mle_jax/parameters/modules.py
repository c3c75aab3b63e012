"""What a flax nnx module must not do as `init`: share a parameter, or change as it is called."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import jax

from mle_jax.results import InputError, listing, trees

# A module's `eval()` sets these attributes to True.
_MODES = "deterministic", "use_running_average"


def check_is_a_tree(init: Any) -> None:
    """Refuse a `Param` that is held in two places. It would be fitted as two."""
    if (nnx := trees.loaded_nnx()) is None:
        return
    names: dict[int, str] = {}
    for name, param in _nodes(init, lambda node: isinstance(node, nnx.Param)).items():
        if (other := names.setdefault(id(param), name)) != name:
            raise InputError(
                f"{other} and {name} are one nnx.Param, which would be fitted as two. Keep it "
                "under one attribute of the module, and use that wherever it is needed."
            )


@contextmanager
def refusing_training_mode(params: Any) -> Iterator[None]:
    """Refuse a call in which a layer in training mode draws a mask or updates its statistics."""
    if (nnx := trees.loaded_nnx()) is None:
        yield
        return

    def is_training(node: Any) -> bool:
        modes = (getattr(node, mode, None) for mode in _MODES)
        return isinstance(node, nnx.Module) and any(mode is False for mode in modes)

    def state(layer: Any) -> list[Any]:
        return jax.tree.leaves(nnx.state(layer, nnx.Not(nnx.Param)))

    layers = _nodes(params, is_training)
    before = {name: leaves for name, layer in layers.items() if (leaves := state(layer))}
    try:
        yield
    except Exception as error:
        # The change itself may fail, as flax forbids it inside a loop.
        if before and not isinstance(error, InputError):
            raise _in_training_mode(before) from error
        raise
    now = {name: [*map(id, state(layers[name]))] for name in before}
    if changed := [name for name in before if now[name] != [*map(id, before[name])]]:
        raise _in_training_mode(changed)


def _in_training_mode(layers: Iterable[str]) -> InputError:
    return InputError(
        f"The module is in training mode, in which a call changes {listing(layers)}. A "
        "log-density depends on the parameters and one row alone, so it has neither dropout nor "
        "statistics of a batch. Call module.eval() before the fit."
    )


def _nodes(tree: Any, is_wanted: Callable[[Any], bool]) -> dict[str, Any]:
    """The wanted nodes of a tree, by name."""
    nodes = trees.leaves_with_path(tree, is_wanted)
    return {trees.path_name(path, "params"): node for path, node in nodes if is_wanted(node)}
