"""The fields of an `Estimate` as strict JSON values, and back.

Reading builds only numbers, text and built-in containers. It raises one of `MALFORMED` for
anything that writing could not have produced.
"""

import math
import operator
import reprlib
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

import numpy as np

from mle_jax.results import (
    ColumnSums,
    ConstraintKind,
    CovType,
    Edge,
    FewGroups,
    Floats,
    FormulaTerm,
    InputError,
    Integration,
    JointLeaf,
    Kind,
    Maximum,
    Noise,
    Problem,
    RandomEffects,
    Signature,
    Sketch,
    SmallSample,
    TermTotal,
    Validation,
    trees,
)

MALFORMED = (ValueError, OverflowError, RecursionError)

_NOT_FINITE = ("NaN", "Infinity", "-Infinity")


class Codec(NamedTuple):
    """How one kind of value is written and read.

    A file may lack one that is not required, and only older files have one that is not written.
    """

    write: Callable[[Any], Any]
    read: Callable[[Any], Any]
    is_required: bool = True
    is_written: bool = True


def _expect(is_valid: bool, wanted: str, stored: Any) -> Any:
    if not is_valid:
        raise ValueError(f"expected {wanted}, found {reprlib.repr(stored)}")
    return stored


def _write_floats(values: Any) -> Any:
    array = np.asarray(values, dtype=float)
    stored = array.astype(object)
    masks = np.isnan(array), np.isposinf(array), np.isneginf(array)
    for word, mask in zip(_NOT_FINITE, masks, strict=True):
        stored[mask] = word
    return stored.tolist()


def _read_floats(stored: Any, ndim: int) -> Floats:
    array = np.array(stored, dtype=object)
    _expect(array.ndim == ndim, ("a number", "a vector", "a matrix")[ndim], stored)
    for entry in array.flat:
        if type(entry) not in (float, int):
            _expect(type(entry) is str and entry in _NOT_FINITE, "a number", entry)
    return array.astype(float)


def _whole(least: int) -> Codec:
    wanted = f"a whole number from {least}"
    return Codec(int, lambda x: _expect(type(x) is int and least <= x < 2**63, wanted, x))


def _one_of(choices: Any) -> Codec:
    words = get_args(choices)
    return Codec(str, lambda x: _expect(x in words, f"one of {', '.join(words)}", x))


def _optional(codec: Codec) -> Codec:
    return Codec(
        lambda x: None if x is None else codec.write(x),
        lambda x: None if x is None else codec.read(x),
    )


def _added(codec: Codec) -> Codec:
    """A key of format 2 or 3. Where a file lacks it, the field keeps its default."""
    return codec._replace(is_required=False)


def _tuple_of(codec: Codec) -> Codec:
    return Codec(
        lambda items: [codec.write(item) for item in items],
        lambda items: tuple(map(codec.read, _expect(type(items) is list, "a list", items))),
    )


def _record(build: Callable[..., Any], **codecs: Codec) -> Codec:
    def write(record: Any) -> dict[str, Any]:
        written = ((name, codec) for name, codec in codecs.items() if codec.is_written)
        return {name.lstrip("_"): codec.write(getattr(record, name)) for name, codec in written}

    def read(stored: Any) -> Any:
        _expect(type(stored) is dict, "an object", stored)
        fields = {}
        for field, codec in codecs.items():
            name = field.lstrip("_")
            if name not in stored and not codec.is_required:
                continue
            if name not in stored:
                raise ValueError(f"{name} is missing")
            try:
                fields[field] = codec.read(stored[name])
            except MALFORMED as error:
                raise ValueError(f"{name}: {error}") from None
        return build(**fields)

    return Codec(write, read)


_BOOL = Codec(bool, lambda x: _expect(type(x) is bool, "true or false", x))
_TEXT = Codec(str, lambda x: _expect(type(x) is str, "text", x))
_COUNT = _whole(0)
_FLOAT = Codec(_write_floats, lambda x: float(_read_floats(x, 0)))
_VECTOR = Codec(_write_floats, lambda x: _read_floats(x, 1))
_MATRIX = Codec(_write_floats, lambda x: _read_floats(x, 2))


def _write_key(key: Any) -> Any:
    match key:
        case None:
            return None
        case bool() | np.bool_():
            return bool(key)
        case int() | np.integer():
            return operator.index(key)
        case float() | np.floating():
            return {"float": _FLOAT.write(key)}
        case tuple():
            return {"tuple": [_write_key(part) for part in key]}
    return key if isinstance(key, str) else str(key)


def _read_key(stored: Any) -> Any:
    match stored:
        case {"float": number}:
            return _FLOAT.read(number)
        case {"tuple": list(parts)}:
            return tuple(map(_read_key, parts))
    return _expect(stored is None or isinstance(stored, int | str), "a key", stored)


def _write_tree(node: Any) -> Any:
    if node is None:
        return None
    if type(node) in (list, tuple):
        return {type(node).__name__: [_write_tree(child) for child in node]}
    children = trees.leaves_with_path(node, stops_at=lambda child: child is not node)
    if children and not children[0][0]:
        return {"shape": list(np.shape(node))}
    pairs = [[_write_key(key), _write_tree(child)] for (key,), child in children]
    if len({_read_key(key) for key, _ in pairs}) < len(pairs):
        raise InputError("Two keys in the parameters print alike, so they cannot be saved.")
    return {"dict": pairs}


def _read_tree(stored: Any) -> Any:
    match stored:
        case {"shape": shape}:
            # A view, so that a shape which is out of all proportion allocates nothing.
            return np.broadcast_to(0.0, _tuple_of(_COUNT).read(shape))
        case {"list": list(children)}:
            return [_read_tree(child) for child in children]
        case {"tuple": list(children)}:
            return tuple(map(_read_tree, children))
        case {"dict": list(pairs)} if all(type(p) is list and len(p) == 2 for p in pairs):
            return {_read_key(key): _read_tree(child) for key, child in pairs}
    return _expect(stored is None, "a node of a tree", stored)


def _consistent(**fields: Any) -> dict[str, Any]:
    size = len(fields["names"])
    leaves = trees.leaves_with_path(fields["template"])
    shapes = [
        ("template", (sum(math.prod(leaf.shape) for _, leaf in leaves),)),
        *((name, fields[name].shape) for name in ("values", "floor", "ceiling")),
        *(("maxima", maximum.values.shape) for maximum in fields["maxima"]),
        *(
            (key, fields[key].shape)
            for key in ("cov", "variances", "bias_factors")
            if fields.get(key) is not None
        ),
    ]
    if few_groups := fields.pop("few_groups", None):
        matrices = few_groups.cov, few_groups.unbiased, few_groups.model, *few_groups.deviations
        _expect({m.shape for m in matrices if m is not None} == {(size, size)}, "k by k", matrices)
        fields["small_sample"] = few_groups.migrated()
    if small_sample := fields.get("small_sample"):
        rests = (noise.rest.shape for noise in small_sample.noises)
        shapes += [("small_sample", own) for own in (small_sample.basis.shape[:1], *rests)]
        _expect(
            max(small_sample.sds, default=0) < size, "positions among the names", small_sample.sds
        )
    for term in fields.get("formula_terms", ()):
        _expect(max(term.positions, default=size) < size, "positions among the names", term)
    for name, shape in shapes:
        if set(shape) != {size}:
            raise ValueError(f"{name} has shape {shape}, but there are {size} names")
    return fields


def _checked_signature(columns: tuple[ColumnSums, ...], kept: Floats) -> Signature:
    _expect(kept.shape == (2,), "two sums", kept)
    for column in columns:
        count, width = column.sums.shape
        _expect(width == 5 and max(column.outcomes, default=-1) < count, "a column's sums", column)
    return Signature(columns, kept)


def _checked_validation(steps: tuple[int, ...], cross_entropy: Floats) -> Validation:
    _expect(0 < len(steps) == len(cross_entropy), "a step for each value", steps)
    return Validation(np.array(steps), cross_entropy)


def _checked_effects(**fields: Any) -> RandomEffects:
    found = RandomEffects(**fields)
    shape = len(found.levels), len(found.columns) or 1
    return _expect(found.modes.shape == found.sds.shape == shape, "a row for each level", found)


def _checked_noise(axes: Floats, deviations: tuple[Floats, ...], rest: Floats) -> Noise:
    shape = (axes.shape[1],) * 2
    _expect(all(each.shape == shape for each in deviations), "a row for each axis", deviations)
    return Noise(axes, np.reshape(deviations, (len(deviations), *shape)), rest)


def _checked_small_sample(**fields: Any) -> SmallSample:
    found = SmallSample(**fields)
    rank, squares = (
        len(found.ratios),
        [m for m in (found.overlap, found.expected) if m is not None],
    )
    sizes = {found.basis.shape[1], *(len(noise.axes) for noise in found.noises)}
    _expect(sizes.union(*(m.shape for m in squares)) == {rank}, "a ratio for each axis", sizes)
    is_valid = found.noises and found.most_df >= 1 and (found.ratios >= 0).all()
    return _expect(bool(is_valid), "variances and degrees of freedom", found)


_EFFECTS = _record(
    _checked_effects,
    name=_TEXT,
    levels=_tuple_of(Codec(_write_key, _read_key)),
    columns=_tuple_of(_TEXT),
    modes=_MATRIX,
    sds=_MATRIX,
)
_FEW_GROUPS = _record(
    FewGroups,
    cov=_MATRIX,
    unbiased=_MATRIX,
    deviations=_tuple_of(_MATRIX),
    sds=_tuple_of(_COUNT),
    model=_optional(_MATRIX),
)
_SMALL_SAMPLE = _record(
    _checked_small_sample,
    basis=_MATRIX,
    ratios=_VECTOR,
    noises=_tuple_of(
        _record(_checked_noise, axes=_MATRIX, deviations=_tuple_of(_MATRIX), rest=_VECTOR)
    ),
    most_df=_FLOAT,
    overlap=_optional(_MATRIX),
    expected=_optional(_MATRIX),
    only_widens=_BOOL,
    sds=_tuple_of(_COUNT),
)
_FORMULA_TERM = _record(
    FormulaTerm,
    leaf=_TEXT,
    pieces=_tuple_of(_TEXT),
    columns=_tuple_of(_TEXT),
    positions=_tuple_of(_COUNT),
    is_baseline=_BOOL,
)
_VALIDATION = _record(_checked_validation, steps=_tuple_of(_COUNT), cross_entropy=_VECTOR)
_COLUMN = _record(ColumnSums, name=_TEXT, is_named=_BOOL, sums=_MATRIX, outcomes=_tuple_of(_COUNT))
_SIGNATURE = _optional(_record(_checked_signature, columns=_tuple_of(_COLUMN), kept=_VECTOR))
_TERM = _record(
    TermTotal, name=_TEXT, n=_COUNT, loglik=_FLOAT, n_dropped=_COUNT, signature=_SIGNATURE
)

# Writes an `Estimate`, and reads a dict of its fields.
ESTIMATE = _record(
    _consistent,
    converged=_BOOL,
    problems=_tuple_of(
        _record(Problem, kind=_one_of(Kind), parameters=_tuple_of(_TEXT), message=_TEXT)
    ),
    notes=_tuple_of(_TEXT),
    n=_COUNT,
    n_free=_COUNT,
    n_dropped=_COUNT,
    n_clusters=_optional(_COUNT),
    loglik=_FLOAT,
    template=Codec(lambda tree: _write_tree(trees.without_settings(tree)), _read_tree),
    names=_tuple_of(_TEXT),
    values=_VECTOR,
    floor=_VECTOR,
    ceiling=_VECTOR,
    cov_type=_one_of(CovType),
    cov=_optional(_MATRIX),
    maxima=_tuple_of(_record(Maximum, loglik=_FLOAT, values=_VECTOR, count=_COUNT)),
    passes=_FLOAT,
    history=_VECTOR,
    validation=_added(_optional(_VALIDATION)),
    has_sampling_weights=_added(_optional(_BOOL)),
    is_quasi=_added(_BOOL),
    df_resid=_added(_optional(_whole(1))),
    bias_factors=_added(_optional(_VECTOR)),
    constraints=_added(_tuple_of(_record(JointLeaf, name=_TEXT, kind=_one_of(ConstraintKind)))),
    family=_added(_optional(_TEXT)),
    formula_terms=_added(_tuple_of(_FORMULA_TERM)),
    # The models package writes and checks it.
    _recipe=_added(Codec(lambda values: values, lambda values: values)),
    absorbed=_added(_tuple_of(_TEXT)),
    random=_added(_tuple_of(_EFFECTS)),
    integration=_added(_optional(_one_of(Integration))),
    few_groups=_added(_optional(_FEW_GROUPS))._replace(is_written=False),
    small_sample=_added(_optional(_SMALL_SAMPLE)),
    variances=_added(_optional(_VECTOR)),
    terms=_added(_tuple_of(_TERM)),
    expected_count=_added(_optional(_FLOAT)),
    penalty=_added(_optional(_FLOAT)),
    n_effective=_added(_optional(_FLOAT)),
    _signature=_added(_SIGNATURE),
    _sketches=_added(_tuple_of(_record(Sketch, name=_TEXT, sums=_MATRIX))),
    _edges=_added(
        _optional(
            _tuple_of(_record(Edge, name=_TEXT, loglik=_FLOAT, idle=_added(_tuple_of(_TEXT))))
        )
    ),
)
