"""The one path from a formula to its fit."""

from collections.abc import Mapping
from dataclasses import fields, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mle_jax.data import WEIGHTS, FormulaRows, Frame, Roles
from mle_jax.fitting import Fit, checked_roles, covariance_for, fit
from mle_jax.formula.matrices import Formula
from mle_jax.formula.smooth_terms import with_smooths_checked
from mle_jax.likelihood import Absorbed, TermSpec
from mle_jax.models import bias_reduction as firth
from mle_jax.models import keywords, signed_weights, smooths, starts
from mle_jax.models.factors import absorbing, random_fits
from mle_jax.models.factors.absorbing import Effects, Levels
from mle_jax.models.factors.incidental import few_rows
from mle_jax.models.factors.level_starts import with_levels
from mle_jax.models.factors.random_terms import RandomTerms
from mle_jax.models.families import distribution, own, quasi, responses
from mle_jax.models.families.base import (
    Family,
    configured,
    ratio_kinds,
    simplest,
)
from mle_jax.models.families.lines import sampled
from mle_jax.models.families.linking import Tree
from mle_jax.models.fitted import ModelFit
from mle_jax.models.formula_model import FormulaModel, density_of, expanded
from mle_jax.models.parameter_formulas import parsed_formulas
from mle_jax.models.residual_df import with_residual_df
from mle_jax.parameters import CovarianceParameters, values_of
from mle_jax.results import Floats, InputError, warn
from mle_jax.runtime import Progress, freeing_devices

_ROLES = *WEIGHTS, "clusters", "strata"


class _Request(NamedTuple):
    """A model as the user asked for it, with its formulas parsed and its rows chosen.

    Attributes:
        parsed: Each formula, by the leaf of its coefficients.
        extras: The keywords that name the family's own columns, such as `offset`.
        passed: The keywords that name weights, clusters and strata.
        names: The absorbed factors.
        options: All other keywords.
    """

    family: Family
    formula: str
    parsed: dict[str, Formula]
    table: Frame
    rows: FormulaRows
    extras: dict[str, Any]
    passed: dict[str, Any]
    names: list[str]
    options: dict[str, Any]


def regress(family: Family, formula: str, frame: Any, options: Mapping[str, Any]) -> ModelFit:
    """Fit a family. `options` are the user's keywords, with those that name its own columns."""
    options = dict(options)
    _refuse_unsupported(options)
    if family.functions and family.support:
        family = own.own_family(family.linking, family.support, dict(family.functions))
    passed = checked_roles(Roles(**{key: options.get(key) for key in _ROLES})).given()
    missing, table = options.get("missing", "raise"), Frame(frame)
    names = absorbing.absorbed_names(options.pop("absorb", None), options)
    labelling = absorbing.columns_of(names, table.names)
    extras = keywords.columns_among(options)
    taken = [*extras.values(), *passed.values(), *labelling]
    parsed = parsed_formulas(family, formula, options.pop("formulas", None), table, taken)
    family = configured(family, options.pop("link", None), parsed)
    keywords.check_columns(family, extras)
    if "upper" in extras and (response := parsed["coef"].response):
        responses.check_intervals(table, response, extras["upper"])
    read = dict.fromkeys(name for each in parsed.values() for name in each.columns())
    rows = FormulaRows.of(table, [*read, *labelling], extras | passed, missing)
    rows.check_rounding(table)
    absorbed = {"coef": [absorbing.columns_of([name], table.names) for name in names]}
    parsed = {
        leaf: with_smooths_checked(each, table, rows, absorbed.get(leaf, ()))
        for leaf, each in parsed.items()
    }
    request = _Request(family, formula, parsed, table, rows, extras, passed, names, options)
    with Progress(options.get("progress")), freeing_devices():
        return _fitted(request)


def _fitted(request: _Request, drawn: Floats | None = None) -> ModelFit:
    """Fit a request. `drawn` replaces the response in each row of the frame where it is not NaN."""
    family, formula, parsed, table, rows, extras, passed, names, options = request
    options, missing = dict(options), options.get("missing", "raise")
    nodes, reml = options.pop("nodes", None), options.pop("reml", False)
    is_random = any(each.random for each in parsed.values())
    init = starts.without_idle_constraints(options.pop("init", None) or {}, parsed, is_random)
    random_fits.check_options(family, is_random, init, nodes, reml, extras)
    if names and starts.constrains(init, *parsed):
        raise InputError("With absorb, init takes no constraint on the coefficients.")
    is_firth = firth.is_asked(family, options, extras, bool(names) or is_random)
    as_dummies = bool(names or family.set_keys or is_firth) or starts.constrains(init, *parsed)
    spec = TermSpec(None, None, Roles(**passed), lags=options.get("lags"))
    cov_type = covariance_for(options.get("cov_type"), spec)

    def learn(family: Family, rows: FormulaRows) -> tuple[FormulaModel, Tree]:
        model, data = FormulaModel.learn(family, parsed, rows, extras, missing, names, as_dummies)
        if drawn is not None:
            data["y"] = np.where(np.isnan(new := drawn[rows.positions]), data["y"], new)
        return model, data

    model, data = learn(quasi.lenient(family), rows)
    obstacle = "random terms" if is_random else "Firth's penalty" if is_firth else None
    obstacle = "censoring" if distribution.is_censored(family, data) else obstacle
    is_quasi = quasi.is_needed(family, model.response.name, data, rows, cov_type, obstacle)
    family = quasi.extended(family) if is_quasi else family
    if "signed_weights" in passed:
        signed_weights.check(model, rows)
    options.update({role: rows.roles[role] for role in passed})
    if "second_clusters" in passed:
        options["clusters"] = [options["clusters"], options.pop("second_clusters")]

    met = levels = Levels.of(names, rows)
    # Levels whose outcome never varies are set aside, which may leave others like them.
    while names and (ends := distribution.ends(family, data)) is not None:
        if (is_kept := levels.informative(ends)).all():
            break
        options["freq_weights"] = absorbing.zeroed(options.get("freq_weights"), rows, is_kept)
        model, data = learn(family, rows := rows[is_kept])
        levels = Levels.of(names, rows)
    family = family.for_data(family, data) if family.for_data else family
    y, data = data["y"], starts.with_finite_response(data)
    model, absorbed, start = replace(model, family=family), None, starts.first_start(family, data)
    if names:
        data, start, effects = absorbing.without_intercept(family, start, data, levels)
        absorbed = levels.for_fit(rows, family, effects)
    else:
        start = with_levels(family, start, data)
    leaves, labels, curves = tuple(start), model.labels(), smooths.curves(model, data)
    typical = random_fits.typical_size(family, start, data) if curves else 1.0
    if curves:
        smooths.check_options(starts.constrains(init, *parsed), reml, is_firth, options)
    if is_random:
        outcomes = model.response.levels[1:] if family.kind == "nominal" else ()
        terms, slopes, codes = RandomTerms.learn(parsed, rows, outcomes, family)
        model, data, labels = replace(model, random=terms), data | slopes, labels | terms.labels()
        start = random_fits.start(family, terms, start, data)
        if reml or names:
            random_fits.check_distinct(terms, data, codes, labels["coef"], levels)

    init = starts.overridden(starts.with_formulas(family, start, data), init)
    options["labels"] = labels | dict(options.get("labels") or {})
    advice = "" if is_quasi else firth.advice(family, options, extras, bool(names) or is_random)
    if is_firth:
        options["penalty"] = firth.penalty(family, data, rows)
    penalty = options.get("penalty")
    data, bases = data | {"y": y}, model.random.bases(data)
    fitted_data = expanded(family, model.random.in_bases(data, bases), rows)

    def penalized(complete: Family, init: Tree, penalty: Any) -> Fit:
        """The plain fit of the family, once its density allows for any censoring."""
        density = density_of(complete, data, absorbed, advice, is_firth)
        options["penalty"] = penalty
        if not is_random:
            return fit(density, fitted_data, init, **options)
        mixed = terms.density(family, density, rows, codes, nodes, reml)
        parameters = CovarianceParameters(init, options["labels"], bases)
        unlabelled: dict[str, Any] = options | {"labels": None}
        return fit(mixed, fitted_data, parameters, **unlabelled)

    def fitted(complete: Family, init: Tree) -> Fit:
        if not curves:
            return penalized(complete, init, penalty)
        is_in_nats = not (is_quasi or spec.roles.weighting)
        given = list(parsed), typical, penalty, is_in_nats
        return smooths.fit_smooths(partial(penalized, complete), init, curves, *given)

    at_levels = data | _level_sums(absorbed, rows)
    complete = distribution.completed(family, "log_density", values_of(init), at_levels)
    plain = fitted(complete, init)
    # The quadrature behind censored rows was chosen at the start, and may need to be finer here.
    if (
        finer := distribution.completed(family, "log_density", plain.params, at_levels)
    ) != complete:
        plain = fitted(finer, init)
    notes = plain.notes + (quasi.NOTE,) * is_quasi + (firth.NOTE,) * is_firth
    plain = replace(plain, is_quasi=is_quasi, notes=notes)
    result = _described(plain, model, formula, passed, (table, rows))
    if is_random:
        result = random_fits.in_predictor_units(result, terms)
    if names:
        result = _with_effects(result, model, met, levels, options)
    problems = few_rows(result, model, rows, data, levels, leaves)
    if family.functions and result.converged:
        problems += distribution.problems_of(family, result.params, sampled(at_levels))
    for problem in problems:
        warn(str(problem))
    result = replace(result, problems=(*result.problems, *problems))
    quiet = request._replace(options=request.options | {"progress": False})
    result = replace(result, _refit=partial(_fitted, quiet))
    is_least_squares = family.canonical == "normal" and not family.linking.modelled
    return with_residual_df(result) if is_least_squares and complete is family else result


def _refuse_unsupported(options: Mapping[str, Any]) -> None:
    if options.get("distributed"):
        raise InputError(
            "A formula cannot be distributed, because each process would find its own levels and "
            "transforms. Build the columns yourself, and call mle.fit."
        )
    if options.get("validation") is not None:
        raise InputError(
            "A formula model is fitted to its maximum, and does not stop early. Score it on "
            "held-out rows with fit.cross_entropy(frame)."
        )


def _level_sums(absorbed: Absorbed | None, rows: FormulaRows) -> Tree:
    """What the starts of any absorbed levels add to each row, which is near enough to judge by."""
    if absorbed is None:
        return {}
    sums: Any = sum(absorbed.start[f.columns[f.codes[rows.positions]]] for f in absorbed.factors)
    return {"effects": sums[:, 0]}


def _described(
    plain: Fit, model: FormulaModel, formula: str, roles: Tree, fitted: tuple[Frame, FormulaRows]
) -> ModelFit:
    """Turn a plain fit into a `ModelFit`, with the formula's notes, terms and column names."""
    family = model.family
    settings = "".join(f", {r}={'an array' if v is None else v}" for r, v in model.roles.items())
    notes = (
        f"{family.title}: {' '.join(formula.split())}{settings}",
        *model.notes(),
        *responses.notes(family.kind, model.response),
        *plain.notes,
    )
    record = {each.name: getattr(plain, each.name) for each in fields(plain)}
    handle = plain._handle_for("A model")
    terms = tuple(
        replace(t, spec=replace(t.spec, roles=Roles(**roles))) for t in handle.model.terms
    )
    handle = replace(handle, model=replace(handle.model, terms=terms), outcome=("y",))
    record |= {"notes": notes, "family": simplest(family), "_handle": handle}
    record |= {
        "ratio_kinds": ratio_kinds(family),
        "changed_links": family.linking.changed_links,
        "has_intercept": family.has_intercept and not model.absorbed,
    }
    named = {
        r: given if isinstance(given, str) else None for r, given in roles.items() if r in WEIGHTS
    }
    record["formula_terms"] = model.terms(plain)
    return ModelFit(**record, _model=replace(model, weights=named), _fitted=fitted)


def _with_effects(
    result: ModelFit, model: FormulaModel, met: Levels, levels: Levels, options: Mapping[str, Any]
) -> ModelFit:
    """Add the absorbed levels to a fit. `met` has all of them, and `levels` the fitted ones."""
    effects = Effects.of(result._handle_for("A model"), met, levels, options)
    return replace(
        result,
        absorbed=model.absorbed,
        n_free=result.n_free + effects.rank,
        n_effective=result.n_effective and result.n_effective + effects.rank,
        notes=(*result.notes, *absorbing.notes(met, levels, effects.runaways)),
        _effects=effects,
    )
