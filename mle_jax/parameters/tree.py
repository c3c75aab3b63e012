"""Where each leaf of `init` lies in the free vector, and the way there and back."""

import copy
import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from mle_jax.parameters.constraints import Box, Constraint, Fixed, Joint, Simplex
from mle_jax.parameters.modules import check_is_a_tree
from mle_jax.parameters.wrappers import Constrained, Latent, as_floats, bounded, fixed
from mle_jax.results import Array, Bools, Floats, InputError, Ints, JointLeaf, Path, listing, trees

# An imaginary step cancels nothing, so it can be small enough to leave no error.
_COMPLEX_STEP = 1e-100
# This is the step of a central difference in coordinates that are logarithms.
_STEP = 1e-5


@dataclass(frozen=True, eq=False)
class _Leaf:
    """One leaf of `init`, with its place among the entries and among the coordinates."""

    name: str
    constraint: Constraint
    shape: tuple[int, ...]
    free_shape: tuple[int, ...]
    entries: slice
    coordinates: slice

    def free_part(self, free: Array) -> Array:
        return free[..., self.coordinates].reshape(free.shape[:-1] + self.free_shape)

    def part(self, values: Floats) -> Floats:
        return values[..., self.entries].reshape(values.shape[:-1] + self.shape)


def values_of(init: Any) -> Any:
    """The tree of starts without their constraints."""
    leaves = [leaf for _, leaf in _named_leaves(init)]
    shell = trees.map_with_path(lambda path, leaf: np.zeros(()), init, _is_list_of_numbers)
    return trees.with_leaves(shell, (leaf.value for leaf in leaves))


def with_values_of(params: Any, init: Any) -> Any:
    """`init` with the values of the like-named leaves of `params`, wherever they can be a start."""
    values = {trees.path_name(at, "params"): leaf for at, leaf in trees.leaves_with_path(params)}
    init, latent = _without_latent(init)
    leaves = dict(_named_leaves(init))
    theirs = {name: np.shape(value) for name, value in values.items()}
    ours = {name: leaf.value.shape for name, leaf in leaves.items()}
    ours |= {name: start.shape for name, start in latent.items()}
    for name in (name for name in ours | theirs if ours.get(name) != theirs.get(name)):
        raise InputError(
            f"init must have the names and shapes of the fit's parameters, but {name} is "
            f"{ours.get(name, 'absent')} in init and {theirs.get(name, 'absent')} in the fit."
        )

    def started(name: str, leaf: Constrained) -> Any:
        new = Constrained(np.array(values[name]), leaf.constraint)
        if isinstance(leaf.constraint, Fixed) or _fault(new):
            return leaf
        is_free = isinstance(leaf.constraint, Box) and not leaf.constraint.logarithmic(()).any()
        return new.value if is_free else new

    result = trees.with_leaves(values_of(init), (started(*each) for each in leaves.items()))
    return trees.filled(result, "params", {name: Latent(np.array(values[name])) for name in latent})


def _without_latent(init: Any) -> tuple[Any, dict[str, Floats]]:
    """`init` with None in place of each latent leaf, and the starts of those by name."""
    leaves = trees.leaves_with_path(init, _is_list_of_numbers)
    latent = {trees.path_name(at, "params"): e.value for at, e in leaves if isinstance(e, Latent)}
    for name in (name for name, start in latent.items() if not np.isfinite(start).all()):
        raise InputError(f"The start of {name} must be finite.")
    if not latent:
        return init, {}
    rest = (None if isinstance(leaf, Latent) else leaf for _, leaf in leaves)
    return trees.map_with_path(lambda *_: next(rest), init, _is_list_of_numbers), latent


def _is_list_of_numbers(node: Any) -> bool:
    """Whether a node is a list such as `[0.0, 0.0]`, which is one vector, so `x @ coef` works."""
    return (
        isinstance(node, list)
        and bool(node)
        and all(isinstance(item, int | float | np.number) for item in node)
    )


def _named_leaves(init: Any) -> list[tuple[str, Constrained]]:
    """Each leaf with its name. A plain one becomes a box without limits."""
    named = []
    for path, leaf in trees.leaves_with_path(init, _is_list_of_numbers):
        name = trees.path_name(path, "params")
        if isinstance(leaf, Latent):
            raise InputError(
                f"{name} is latent, which works in mle.fit and mle.fit_joint, and not here. For "
                "several data sets, call mle.fit on each. A formula takes random terms and s(x)."
            )
        if not isinstance(leaf, Constrained):
            leaf = bounded(as_floats(leaf, f"The start of {name}"), -np.inf, np.inf)
        named.append((name, leaf))
    return named


def _fault(leaf: Constrained) -> str | None:
    """What a leaf's start must be, or None if it is allowed."""
    is_fixed = isinstance(leaf.constraint, Fixed)
    usable = ~np.isnan(leaf.value) if is_fixed else np.isfinite(leaf.value)
    return leaf.constraint.fault(leaf.value) if usable.all() else "be finite"


def _description(named: tuple[str, Constrained]) -> tuple[Any, ...]:
    """A key for a leaf's name, shape and constraint, which leaves out its start."""
    name, leaf = named
    limits = (np.asarray(end).tobytes() for end in leaf.constraint.limits(leaf.value.shape))
    return name, leaf.value.shape, type(leaf.constraint), *limits


class Parameters:
    """The map between a tree like `init` and one unconstrained vector.

    "Entries" are the numbers that the user sees, in the order of `names`. "Coordinates" are
    those of the free vector. A simplex of three entries has two coordinates.

    Attributes:
        latent: The start of each latent leaf, by name. Such a leaf has no entries, is None in
            `template`, and is refused without `takes_latent`.
        labels: The labels along each axis of each leaf that has any.
    """

    # A released pickle of `Interrupted` holds parameters without this attribute.
    latent: Mapping[str, Floats] = MappingProxyType({})

    def __init__(
        self, init: Any, labels: Mapping[str, Any] | None = None, takes_latent: bool = False
    ) -> None:
        check_is_a_tree(init)
        init, self.latent = _without_latent(init) if takes_latent else (init, {})
        self.template = values_of(init)
        self._leaves: list[_Leaf] = []
        entry = coordinate = 0
        named = _named_leaves(init)
        self._descriptions = list(map(_description, named))
        for name, leaf in named:
            if remedy := _fault(leaf):
                shown = np.array2string(leaf.value, threshold=12)
                raise InputError(f"The start of {name} must {remedy}; got {shown}.")
            free_shape = leaf.constraint.unconstrain(leaf.value).shape
            entries = slice(entry, entry := entry + leaf.value.size)
            coordinates = slice(coordinate, coordinate := coordinate + math.prod(free_shape))
            self._leaves.append(
                _Leaf(name, leaf.constraint, leaf.value.shape, free_shape, entries, coordinates)
            )
        if not entry:
            remedy = " A latent leaf is none, but mle.fixed(0.0) will do." * bool(self.latent)
            raise InputError(
                f"init holds no parameter. Give a start such as {{'mean': 0.0}}.{remedy}"
            )
        self.size = coordinate
        self.start = self.free(trees.ravel(self.template))
        self.labels = self._checked(labels or {})
        self.names = trees.flat_names(self.template, "params", self.labels)
        stems = {name.partition("[")[0] for name, _ in named}
        if (labels or len(stems) < len(named)) and len(set(self.names)) < len(self.names):
            twice = next(name for name in self.names if self.names.count(name) > 1)
            raise InputError(f"Two parameters are called {twice}. Change a key or a label.")

    def _checked(self, labels: Mapping[str, Any]) -> dict[str, list[list[Any]]]:
        """The labels as one list for each axis of each leaf."""
        shapes = {leaf.name: leaf.shape for leaf in self._leaves}
        shapes |= {name: start.shape for name, start in self.latent.items()}
        if not isinstance(labels, Mapping) or not labels.keys() <= shapes.keys():
            raise InputError(
                f"labels must map some of {listing(shapes)} to lists of names; got {labels!r:.80}."
            )
        checked = {}
        for name, given in labels.items():
            axes = [given] if len(shapes[name]) == 1 else list(given)
            lengths = tuple(-1 if isinstance(axis, str) else len(axis) for axis in axes)
            if lengths != shapes[name]:
                raise InputError(
                    f"labels[{name!r}] must name each entry along each axis of {name}, "
                    f"which has shape {shapes[name]}; got {given!r:.80}."
                )
            checked[name] = [list(axis) for axis in axes]
        return checked

    def tree(self, free: Array) -> Any:
        """The parameters that the user's function takes."""
        parts = (leaf.constraint.constrain(leaf.free_part(free)) for leaf in self._leaves)
        return trees.with_leaves(self.template, parts)

    def values(self, free: Array) -> Array:
        """The entries, flat. Leading axes carry through, here and in `free` and `jacobian`."""
        with np.errstate(all="ignore"):
            parts = [leaf.constraint.constrain(leaf.free_part(free)) for leaf in self._leaves]
        return _joined(parts, free.shape[:-1])

    def free(self, values: Floats) -> Floats:
        """The inverse of `values`. A matrix that is not positive definite gives NaN."""
        parts = [leaf.constraint.unconstrain(leaf.part(values)) for leaf in self._leaves]
        return _joined(parts, values.shape[:-1])

    def free_from(self, init: Any) -> Floats | None:
        """The free vector of another start, or None if it lies outside the constraints."""
        others = _named_leaves(_without_latent(init)[0] if self.latent else init)
        if list(map(_description, others)) != self._descriptions:
            raise InputError(
                "Every start must have the same names, shapes, constraints and fixed values. "
                "Put what differs between groups in a column of the data."
            )
        with np.errstate(all="ignore"):
            if any(_fault(other) for _, other in others):
                return None
        return self.free(_joined([other.value for _, other in others], ()))

    @property
    def form(self) -> tuple[Any, ...]:
        """A key that is equal for parameters with the same names, shapes and constraints."""
        return *self._descriptions, *((name, each.shape) for name, each in self.latent.items())

    @property
    def digest(self) -> str:
        """A hash that is equal for parameters with the same form and the same start."""
        return hashlib.sha256(repr(self._descriptions).encode() + self.start.tobytes()).hexdigest()

    def starting_at(self, free: Floats) -> "Parameters":
        """The same parameters with another start."""
        moved = copy.copy(self)
        moved.start, moved.template = free, trees.unravel(self.template, self.values(free))
        return moved

    def init_at(self, free: Floats) -> Any:
        """A tree like `init` that starts at this free vector, with the same constraints."""
        values = self.values(free)
        leaves = (Constrained(leaf.part(values), leaf.constraint) for leaf in self._leaves)
        latent = {name: Latent(start) for name, start in self.latent.items()}
        return trees.filled(trees.with_leaves(self.template, leaves), "params", latent)

    def with_latent(self, params: Any, leaves: Sequence[Array]) -> Any:
        """A result of `tree`, with an array put in for each latent leaf."""
        return trees.filled(params, "params", dict(zip(self.latent, leaves, strict=True)))

    def of_coordinates(self, chosen: Ints) -> tuple["Parameters", Ints]:
        """The parameters of some coordinates, in rising order, and where their entries are here.

        A joint constraint must be chosen whole. A fixed entry is added last, so it is never empty.
        """
        values, leaves, entries = self.values(self.start), [], [np.zeros(0, int)]
        for leaf in self._leaves:
            in_leaf = chosen[(chosen >= leaf.coordinates.start) & (chosen < leaf.coordinates.stop)]
            if len(in_leaf) and isinstance(leaf.constraint, Joint):
                entries.append(np.arange(len(values))[leaf.entries])
                leaves.append(Constrained(leaf.part(values), leaf.constraint))
            elif len(in_leaf):
                entries.append(at := self.entry_of[in_leaf])
                leaves.append(bounded(values[at], self.floor[at], self.ceiling[at]))
        subset, places = Parameters((*leaves, fixed(0.0))), np.concatenate(entries)
        subset.names = (*(self.names[entry] for entry in places), "")
        return subset, places

    @cached_property
    def entry_of(self) -> Ints:
        """The entry of each coordinate that no joint constraint ties to others."""
        spans = ((leaf.entries.start, math.prod(leaf.free_shape)) for leaf in self._leaves)
        return np.concatenate([np.arange(start, start + count) for start, count in spans])

    def free_tree(self, free: Array) -> Any:
        """The coordinates arranged like `init`, for optimizers that tell leaves apart."""
        parts = (leaf.free_part(free) for leaf in self._leaves)
        return trees.with_leaves(trees.without_settings(self.template), parts)

    def jacobian(self, free: Floats, directions: Floats) -> Floats:
        """The change of each entry (rows) along each column of `directions`."""
        moved = free[..., None, :] + 1j * _COMPLEX_STEP * directions.mT
        return self.values(moved).imag.mT / _COMPLEX_STEP

    def bending(self, free: Floats, gradient: Floats) -> Floats:
        """The part of a Hessian in the coordinates that the constraints add, given its gradient."""
        axes = np.eye(self.size)
        natural = np.linalg.lstsq(self.jacobian(free, axes).T, gradient)[0]
        ahead, behind = (natural @ self.jacobian(free + h * axes, axes) for h in (_STEP, -_STEP))
        return (ahead - behind) / (2 * _STEP)

    def slack(self, free: Floats) -> Floats:
        """How far each entry is from the edge of its constraint."""
        values = self.values(free)
        slacks = [leaf.constraint.slack(leaf.part(values)) for leaf in self._leaves]
        return _joined(slacks, free.shape[:-1])

    def entries_of(self, coordinates: Bools) -> Bools:
        """The entries that depend on any of some coordinates. Leading axes carry through."""
        return coordinates @ self._dependence.T

    def coordinates_at(self, path: Path) -> slice:
        """The coordinates of the leaf at a path."""
        name = trees.path_name(path, "params")
        return next(leaf.coordinates for leaf in self._leaves if leaf.name == name)

    def coordinates_of(self, entry: int) -> Bools:
        """The coordinates that may have to change for one entry to move alone."""
        leaf = next(leaf for leaf in self._leaves if entry < leaf.entries.stop)
        if isinstance(leaf.constraint, Joint):
            return np.isin(np.arange(self.size), np.arange(self.size)[leaf.coordinates])
        return self._dependence[entry]

    @cached_property
    def _dependence(self) -> Bools:
        """Whether each entry (rows) depends on each coordinate (columns)."""
        # Here no transform is saturated, so no dependence is lost to rounding.
        return self.jacobian(np.where(self.logarithmic, 0.0, 1.0), np.eye(self.size)) != 0

    @cached_property
    def is_bounded(self) -> Bools:
        """Which coordinates have two limits."""
        return np.isfinite(self.across(1)[0])

    def across(self, count: int) -> Floats:
        """Points spread evenly between each coordinate's limits, or NaN unless it has two."""
        shares = (np.arange(count)[:, None] + 0.5) / count
        with np.errstate(all="ignore"):
            values, points = self.floor + shares * (self.ceiling - self.floor), []
            for leaf in self._leaves:
                is_box = isinstance(leaf.constraint, Box)
                nowhere = np.full((count, *leaf.free_shape), np.nan)
                points.append(leaf.constraint.unconstrain(leaf.part(values)) if is_box else nowhere)
        joined = _joined(points, (count,))
        return np.where(np.isfinite(joined) & self.logarithmic, joined, np.nan)

    def coordinate_of(self, entry: int) -> int:
        """The coordinate behind a free entry that no joint constraint ties to others."""
        leaf = next(leaf for leaf in self._leaves if entry < leaf.entries.stop)
        return leaf.coordinates.start + entry - leaf.entries.start

    @property
    def joint_constraints(self) -> tuple[JointLeaf, ...]:
        joint = ((leaf.name, leaf.constraint) for leaf in self._leaves)
        return tuple(JointLeaf(name, each.kind) for name, each in joint if isinstance(each, Joint))

    @cached_property
    def floor(self) -> Floats:
        return self._by_entry(lambda leaf: leaf.constraint.limits(leaf.shape)[0])

    @cached_property
    def ceiling(self) -> Floats:
        return self._by_entry(lambda leaf: leaf.constraint.limits(leaf.shape)[1])

    @cached_property
    def logarithmic(self) -> Bools:
        """Which coordinates are logarithms, for which a step of 1 is large in any units."""
        parts = [
            np.broadcast_to(leaf.constraint.logarithmic(leaf.free_shape), leaf.free_shape)
            for leaf in self._leaves
        ]
        return _joined(parts, ())

    @cached_property
    def in_simplex(self) -> Bools:
        """Which coordinates are log odds against the last entry of a simplex."""
        parts = [
            np.full(each.free_shape, isinstance(each.constraint, Simplex)) for each in self._leaves
        ]
        return _joined(parts, ())

    def _by_entry(self, describe: Callable[[_Leaf], Floats | float]) -> Floats:
        """One number for each entry, from a number or an array for each leaf."""
        return _joined([np.broadcast_to(describe(leaf), leaf.shape) for leaf in self._leaves], ())


def _joined(parts: list[Array], leading: tuple[int, ...]) -> Array:
    """The parts end to end along one last axis, after the `leading` axes that they share."""
    sizes = [math.prod(np.shape(part)[len(leading) :]) for part in parts]
    flat = [np.reshape(part, (*leading, size)) for part, size in zip(parts, sizes, strict=True)]
    return np.concatenate(flat, axis=-1)
