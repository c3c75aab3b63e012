"""Pytrees in the order that the user wrote them. JAX's own functions sort dict keys."""

import dataclasses
import itertools
import math
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.results.arrays import Array

Path: TypeAlias = tuple[Any, ...]


def map_with_path(
    visit: Callable[[Path, Any], Any],
    tree: Any,
    stops_at: Callable[[Any], bool] = lambda node: False,
    path: Path = (),
    keeps_settings: bool = True,
) -> Any:
    """The tree with each leaf replaced by `visit(path, leaf)`, visited in written order.

    A module's settings are not visited, and are kept or become None. An equinox module's
    activation is a setting, and so is everything in a flax module but its `Param`s.
    """

    nnx = loaded_nnx()
    of_flax = (nnx.Pytree, nnx.Variable) if nnx else ()

    def mapped(node: Any, path: Path, module: Any) -> Any:
        if module is not None and _is_setting(node, module):
            if not keeps_settings:
                return None
            # JAX remembers the precision at which it first met each NumPy array object.
            return node.copy() if isinstance(node, np.ndarray) else node
        if stops_at(node) or type(node) in (np.ndarray, float):
            return visit(path, node)
        if type(node) is dict:
            return {key: mapped(node[key], (*path, key), module) for key in node}
        children, kind = jax.tree.flatten_with_path(node, is_leaf=lambda child: child is not node)
        if children and not children[0][0]:
            return visit(path, node)
        if isinstance(node, of_flax) or any(map(_is_equinox, type(node).__mro__)):
            module = node
        return jax.tree.unflatten(
            kind, [mapped(child, (*path, _plain(key)), module) for (key,), child in children]
        )

    return mapped(tree, path, None)


def loaded_nnx() -> Any:
    """The module flax.nnx, or None if the user has not imported it."""
    return sys.modules.get("flax.nnx")


def _is_equinox(kind: type) -> bool:
    return kind.__module__.startswith("equinox.")


def _is_setting(node: Any, module: Any) -> bool:
    """Whether a node inside a module is a setting, and so no parameter.

    Parameters are floats, arrays of floats, and starts with constraints. In equinox's own layers, a
    plain float is a setting too.
    """
    if (nnx := loaded_nnx()) and isinstance(module, nnx.Pytree | nnx.Variable):
        # A variable is built anew around its value, so that nothing changes the user's own.
        return is_leaf(node) and not isinstance(module, nnx.Param)
    if type(node) is float:
        return _is_equinox(type(module))
    if type(node) is list:
        return {*map(type, node)} == {int}
    if isinstance(node, np.ndarray | np.generic | jax.Array):
        return not jnp.issubdtype(node.dtype, jnp.floating)
    return is_leaf(node) and not dataclasses.is_dataclass(node)


def without_settings(tree: Any) -> Any:
    """Replace each of a module's settings by None, so that JAX sees only arrays."""
    return map_with_path(lambda path, leaf: leaf, tree, keeps_settings=False)


def is_leaf(node: Any) -> bool:
    return jax.tree_util.all_leaves([node])


def _plain(key: Any) -> Any:
    """The index, attribute name or dict key inside one of JAX's path keys."""
    return next(getattr(key, field) for field in ("idx", "name", "key") if hasattr(key, field))


def leaves_with_path(
    tree: Any, stops_at: Callable[[Any], bool] = lambda node: False
) -> list[tuple[Path, Any]]:
    """Each leaf with its path, in written order and without a module's settings."""
    leaves: list[tuple[Path, Any]] = []
    map_with_path(
        lambda path, leaf: leaves.append((path, leaf)), tree, stops_at, keeps_settings=False
    )
    return leaves


def with_leaves(tree: Any, leaves: Iterable[Any]) -> Any:
    """A tree of the same structure that holds other leaves."""
    supply = iter(leaves)
    return map_with_path(lambda path, leaf: next(supply), tree)


def filled(tree: Any, root: str, leaves: Mapping[str, Any]) -> Any:
    """The tree with these leaves, each under its `path_name`, where it has None."""
    if not leaves:
        return tree

    def visit(path: Path, leaf: Any) -> Any:
        return leaves.get(path_name(path, root)) if leaf is None else leaf

    return map_with_path(visit, tree, lambda node: node is None)


def ravel(tree: Any, xp: Any = np) -> Array:
    """Join all entries of a tree into one vector."""
    return xp.concatenate([xp.ravel(xp.asarray(leaf)) for _, leaf in leaves_with_path(tree)])


def unravel(tree: Any, flat: Array) -> Any:
    """The inverse of `ravel`. Leading axes of `flat` become leading axes of every leaf."""
    leaves, start = [], 0
    for _, leaf in leaves_with_path(tree):
        shape = np.shape(leaf)
        stop = start + math.prod(shape)
        leaves.append(flat[..., start:stop].reshape(flat.shape[:-1] + shape)[()])
        start = stop
    return with_leaves(tree, leaves)


def path_name(path: Path, root: str) -> str:
    """A leaf's name, such as `layers[0].weight`. `root` stands in where no key names it."""
    name = "".join(f".{key}" if isinstance(key, str) else f"[{key}]" for key in path)
    return name[1:] if name.startswith(".") else root + name


def entry_names(name: str, shape: tuple[int, ...], labels: Iterable[Any] = ()) -> list[str]:
    """The flat names of one leaf: `coef[0]`, or `coef[age]` with labels for each axis."""
    if not shape:
        return [name]
    axes = [list(map(str, axis)) for axis in list(labels) or map(range, shape)]
    heads = [name + "[" + ",".join([*index, ""]) for index in itertools.product(*axes[:-1])]
    tails = [label + "]" for label in axes[-1]]
    return [head + tail for head in heads for tail in tails]


def flat_names(tree: Any, root: str, labels: Mapping[str, Any] | None = None) -> tuple[str, ...]:
    """A name for each entry of `ravel(tree)`."""
    named = [(path_name(path, root), np.shape(leaf)) for path, leaf in leaves_with_path(tree)]
    parts = (entry_names(name, shape, (labels or {}).get(name, ())) for name, shape in named)
    return tuple(itertools.chain.from_iterable(parts))
