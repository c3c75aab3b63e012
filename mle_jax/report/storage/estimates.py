"""The codec of an `Estimate`: the keys of the saved format, and the checks on a file's values."""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from mle_jax.released import family_facts
from mle_jax.report.storage.codec import (
    AS_IS,
    BOOL,
    COUNT,
    COUNTS,
    FLOAT,
    MATRIX,
    TEXT,
    TEXTS,
    VECTOR,
    Codec,
    added,
    expect,
    one_of,
    or_none,
    record,
    tuple_of,
    whole,
)
from mle_jax.report.storage.values import KEY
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
    LatentLeaf,
    Maximum,
    Noise,
    Problem,
    RandomEffects,
    RatioKind,
    Signature,
    Sketch,
    SmallSample,
    Smooth,
    TermTotal,
    Validation,
    trees,
)


def _write_tree(node: Any) -> Any:
    """Store the structure and shapes of a tree. A custom node is stored as a dict."""
    if node is None:
        return None
    if type(node) in (list, tuple):
        return {type(node).__name__: [_write_tree(child) for child in node]}
    children = trees.leaves_with_path(node, stops_at=lambda child: child is not node)
    if children and not children[0][0]:
        return {"shape": list(np.shape(node))}
    pairs = [[KEY.write(key), _write_tree(child)] for (key,), child in children]
    if len({KEY.read(key) for key, _ in pairs}) < len(pairs):
        raise InputError("Two keys in the parameters print alike, so they cannot be saved.")
    return {"dict": pairs}


def _read_tree(stored: Any) -> Any:
    match stored:
        case {"shape": shape}:
            # A view allocates nothing, however large a shape the file claims.
            return np.broadcast_to(0.0, COUNTS.read(shape))
        case {"list": list(children)}:
            return [_read_tree(child) for child in children]
        case {"tuple": list(children)}:
            return tuple(map(_read_tree, children))
        case {"dict": list(pairs)} if all(type(p) is list and len(p) == 2 for p in pairs):
            return {KEY.read(key): _read_tree(child) for key, child in pairs}
    return expect(stored is None, "a node of a tree", stored)


def _checked_fields(**fields: Any) -> dict[str, Any]:
    """Check that all sizes agree with the number of names, and convert format 2's `few_groups`."""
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
        expect({m.shape for m in matrices if m is not None} == {(size, size)}, "k by k", matrices)
        fields["small_sample"] = few_groups.migrated()
    if small_sample := fields.get("small_sample"):
        by_entry = small_sample.basis, *(noise.corrections for noise in small_sample.noises)
        shapes += [("small_sample", each.shape[:1]) for each in by_entry if each is not None]
        expect(
            max(small_sample.sds, default=0) < size, "positions among the names", small_sample.sds
        )
    fields = family_facts(fields) | fields
    for ratio in fields["ratio_kinds"]:
        expect(ratio.factor in (None, *fields["names"]), "a parameter as the factor", ratio)
    for term in (*fields.get("formula_terms", ()), *fields.get("smooths", ())):
        expect(max(term.positions, default=size) < size, "positions among the names", term)
    for name, shape in shapes:
        if set(shape) != {size}:
            raise ValueError(f"{name} has shape {shape}, but there are {size} names")
    return fields


def _checked_signature(columns: tuple[ColumnSums, ...], kept: Floats) -> Signature:
    expect(kept.shape == (2,), "two sums", kept)
    for column in columns:
        count, width = column.sums.shape
        expect(width == 5 and max(column.outcomes, default=-1) < count, "a column's sums", column)
    return Signature(columns, kept)


def _checked_validation(steps: tuple[int, ...], cross_entropy: Floats) -> Validation:
    expect(0 < len(steps) == len(cross_entropy), "a step for each value", steps)
    return Validation(np.array(steps), cross_entropy)


def _checked_effects(**fields: Any) -> RandomEffects:
    effects = RandomEffects(**fields)
    shape = len(effects.levels), len(effects.columns) or 1
    expect(effects.modes.shape == effects.sds.shape == shape, "a row for each level", effects)
    return effects


def _flat_arrays(leaf: LatentLeaf) -> dict[str, Any]:
    return {"shape": leaf.modes.shape, "modes": leaf.modes.ravel(), "sds": leaf.sds.ravel()}


def _latent_leaf(shape: tuple[int, ...], modes: Floats, sds: Floats, **fields: Any) -> LatentLeaf:
    return LatentLeaf(modes=modes.reshape(shape), sds=sds.reshape(shape), **fields)


def _checked_latent_leaf(**fields: Any) -> LatentLeaf:
    leaf = _latent_leaf(**fields)
    return expect(
        tuple(map(len, leaf.labels)) in ((), leaf.modes.shape), "labels of its shape", leaf
    )


def _checked_noise(
    axes: Floats, deviations: tuple[Floats, ...], moments: Floats | None, corrections: Floats | None
) -> Noise:
    size = axes.shape[1]
    shape = (min(len(deviations[0]), size) if deviations else 0,) * 2
    expect(all(each.shape == shape for each in deviations), "squares of one size", deviations)
    expect(moments is None or moments.shape == (size, size), "a row for each axis", moments)
    return Noise(axes, np.reshape(deviations, (len(deviations), *shape)), moments, corrections)


def _checked_small_sample(**fields: Any) -> SmallSample:
    rule = SmallSample(**fields)
    squares = (matrix.shape for matrix in (rule.overlap, rule.expected) if matrix is not None)
    sizes = {rule.basis.shape[1], *(len(noise.axes) for noise in rule.noises)}.union(*squares)
    expect(sizes == {len(rule.ratios)}, "a ratio for each axis", sizes)
    is_valid = rule.noises and rule.most_df >= 1 and (rule.ratios >= 0).all()
    return expect(is_valid, "variances and degrees of freedom", rule)


_EFFECTS = record(
    RandomEffects,
    _checked_effects,
    name=TEXT,
    levels=tuple_of(KEY),
    columns=TEXTS,
    modes=MATRIX,
    sds=MATRIX,
)
_LATENT = record(
    _latent_leaf,
    _checked_latent_leaf,
    lambda leaf: SimpleNamespace(**vars(leaf) | _flat_arrays(leaf)),
    name=TEXT,
    shape=COUNTS,
    modes=VECTOR,
    sds=VECTOR,
    labels=tuple_of(tuple_of(KEY)),
    is_flat=BOOL,
)
_FEW_GROUPS = record(
    FewGroups,
    cov=MATRIX,
    unbiased=MATRIX,
    deviations=tuple_of(MATRIX),
    sds=COUNTS,
    model=or_none(MATRIX),
)
_NOISE = record(
    Noise,
    _checked_noise,
    axes=MATRIX,
    deviations=tuple_of(MATRIX),
    moments=or_none(MATRIX),
    corrections=or_none(VECTOR),
)
SMALL_SAMPLE = record(
    SmallSample,
    _checked_small_sample,
    basis=MATRIX,
    ratios=VECTOR,
    noises=tuple_of(_NOISE),
    most_df=FLOAT,
    overlap=or_none(MATRIX),
    expected=or_none(MATRIX),
    only_widens=BOOL,
    sds=COUNTS,
)
_FORMULA_TERM = record(
    FormulaTerm,
    leaf=TEXT,
    pieces=TEXTS,
    columns=TEXTS,
    positions=COUNTS,
    is_baseline=BOOL,
)
_SMOOTH = record(Smooth, name=TEXT, positions=COUNTS, edf=FLOAT, rank=whole(1), multiplier=FLOAT)
_VALIDATION = record(Validation, _checked_validation, steps=COUNTS, cross_entropy=VECTOR)
_COLUMN = record(ColumnSums, name=TEXT, is_named=BOOL, sums=MATRIX, outcomes=COUNTS)
_SIGNATURE = or_none(record(Signature, _checked_signature, columns=tuple_of(_COLUMN), kept=VECTOR))
_TERM = record(TermTotal, name=TEXT, n=COUNT, loglik=FLOAT, n_dropped=COUNT, signature=_SIGNATURE)
_EDGE = record(Edge, name=TEXT, loglik=FLOAT, idle=added(TEXTS))
PROBLEMS = tuple_of(record(Problem, kind=one_of(Kind), parameters=TEXTS, message=TEXT))
MAXIMA = tuple_of(record(Maximum, loglik=FLOAT, values=VECTOR, count=COUNT))

# This codec writes an `Estimate`, and reads a dict of its fields.
ESTIMATE = record(
    dict,
    _checked_fields,
    converged=BOOL,
    problems=PROBLEMS,
    notes=TEXTS,
    n=COUNT,
    n_free=COUNT,
    n_dropped=COUNT,
    n_clusters=or_none(COUNT),
    loglik=FLOAT,
    template=Codec(lambda tree: _write_tree(trees.without_settings(tree)), _read_tree),
    names=TEXTS,
    values=VECTOR,
    floor=VECTOR,
    ceiling=VECTOR,
    cov_type=one_of(CovType),
    cov=or_none(MATRIX),
    maxima=MAXIMA,
    passes=FLOAT,
    history=VECTOR,
    validation=added(or_none(_VALIDATION)),
    has_sampling_weights=added(or_none(BOOL)),
    is_quasi=added(BOOL),
    df_resid=added(or_none(whole(1))),
    bias_factors=added(or_none(VECTOR)),
    constraints=added(tuple_of(record(JointLeaf, name=TEXT, kind=one_of(ConstraintKind)))),
    family=added(or_none(TEXT)),
    formula_terms=added(tuple_of(_FORMULA_TERM)),
    smooths=added(tuple_of(_SMOOTH)),
    ratio_kinds=added(tuple_of(record(RatioKind, leaf=TEXT, kind=TEXT, factor=or_none(TEXT)))),
    has_intercept=added(BOOL),
    changed_links=added(TEXTS),
    # The models package writes and checks the recipe.
    _recipe=added(AS_IS),
    absorbed=added(TEXTS),
    random=added(tuple_of(_EFFECTS)),
    latent=added(tuple_of(_LATENT)),
    integration=added(or_none(one_of(Integration))),
    few_groups=added(or_none(_FEW_GROUPS))._replace(is_written=False),
    small_sample=added(or_none(SMALL_SAMPLE)),
    variances=added(or_none(VECTOR)),
    terms=added(tuple_of(_TERM)),
    expected_count=added(or_none(FLOAT)),
    penalty=added(or_none(FLOAT)),
    n_effective=added(or_none(FLOAT)),
    _signature=added(_SIGNATURE),
    _sketches=added(tuple_of(record(Sketch, name=TEXT, sums=MATRIX))),
    _edges=added(or_none(tuple_of(_EDGE))),
)
