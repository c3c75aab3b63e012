"""The one path from a formula to its fit."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from mle_jax.data import WEIGHTS, FormulaRows, Frame, Roles
from mle_jax.fitting import Fit, checked_roles, covariance_for, fit
from mle_jax.formula.matrices import Formula
from mle_jax.likelihood import FormulaDensity, TermSpec
from mle_jax.models import bias_reduction as firth
from mle_jax.models import signed_weights, starts
from mle_jax.models.factors import absorbing, random_fits
from mle_jax.models.factors.absorbing import Effects, Levels
from mle_jax.models.factors.incidental import few_rows
from mle_jax.models.factors.level_starts import with_levels
from mle_jax.models.factors.random_terms import RandomTerms
from mle_jax.models.families import quasi, responses
from mle_jax.models.families.base import COEFFICIENTS, Family, Tree, constrains
from mle_jax.models.fitted import ModelFit
from mle_jax.models.formula_model import FormulaModel, expanded
from mle_jax.parameters import CovarianceParameters
from mle_jax.results import InputError, warn

_ROLES = *WEIGHTS, "clusters", "strata"


def regress(
    family: Family, formula: str, frame: Any, options: Mapping[str, Any], **columns: Any
) -> ModelFit:
    """Fit a family. `options` are the user's keywords, and `columns` the family's own."""
    options = dict(options)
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
    extras = _given(offset=options.pop("offset", None), **columns)
    passed = checked_roles(Roles(**{key: options.get(key) for key in _ROLES})).given()
    missing, table = options.get("missing", "raise"), Frame(frame)
    names = absorbing.absorbed_names(options.pop("absorb", None), options)
    nodes, reml = options.pop("nodes", None), options.pop("reml", False)
    labelling = absorbing.columns_of(names, table.names)
    parsed = Formula.parse(formula, table, [*extras.values(), *passed.values(), *labelling])
    if "upper" in extras and parsed.response:
        responses.check_intervals(table, parsed.response, extras["upper"])
    rows = FormulaRows.of(table, [*parsed.columns(), *labelling], extras | passed, missing)
    rows.check_rounding(table)
    init = starts.without_idle_constraints(options.pop("init", None) or {})
    random_fits.check_options(family, parsed, init, nodes, reml)
    if names and constrains(init, *COEFFICIENTS.values()):
        raise InputError("With absorb, init takes no constraint on the coefficients.")
    has_effects = bool(names or parsed.random)
    is_firth = firth.is_asked(family, options, has_effects)
    as_dummies = bool(names or family.for_data or is_firth) or constrains(
        init, *COEFFICIENTS.values()
    )

    spec = TermSpec(None, None, Roles(**passed), lags=options.get("lags"))
    cov_type = covariance_for(options.get("cov_type"), spec)

    def learn(family: Family, rows: FormulaRows) -> tuple[FormulaModel, Tree]:
        return FormulaModel.learn(family, parsed, rows, extras, missing, names, as_dummies)

    model, data = learn(quasi.lenient(family), rows)
    obstacle = "random terms" if parsed.random else "Firth's penalty" if is_firth else None
    is_quasi = quasi.is_needed(model, data, rows, cov_type, obstacle)
    model = quasi.extended(model) if is_quasi else quasi.strict(model)
    family = model.family if is_quasi else family
    if "signed_weights" in passed:
        signed_weights.check(model, rows)
    options.update({role: rows.roles[role] for role in passed})
    if "second_clusters" in passed:
        options["clusters"] = [options["clusters"], options.pop("second_clusters")]
    absorbed, start, met = None, None, Levels.of(names, rows)
    levels = met
    if names:
        # Levels whose outcome never varies are set aside, which may leave others like them.
        while family.ends and not (is_kept := levels.informative(family.ends(data))).all():
            options["freq_weights"] = absorbing.zeroed(options.get("freq_weights"), rows, is_kept)
            model, data = learn(family, rows := rows[is_kept])
            levels = Levels.of(names, rows)
        data, start, effects = absorbing.without_intercept(family, data, levels)
        absorbed = levels.for_fit(rows, family, effects)
    start, labels = start or with_levels(family, family.start(data), data), model.labels()
    leaves = tuple(start)
    if parsed.random:
        outcomes = model.response.levels[1:] if family.kind == "nominal" else ()
        terms, slopes, codes = RandomTerms.learn(parsed, rows, outcomes)
        model, data, labels = replace(model, random=terms), data | slopes, labels | terms.labels()
        start = random_fits.start(terms, start, data)
        if reml or names:
            random_fits.check_distinct(terms, data, codes, labels["coef"], levels)
    init = starts.overridden(start, init)
    options["labels"] = labels | dict(options.get("labels") or {})
    advice = "" if is_quasi else firth.advice(family, options, has_effects)
    if is_firth:
        options["penalty"] = firth.penalty(family, data, rows)
    density: Any = model.family.log_density
    if model.family.set_keys:
        density = replace(density, absorbed=absorbed)
    else:
        is_poisson = family.name == "poisson" and not is_firth
        density = FormulaDensity(density, family.is_unimodal, absorbed, advice, is_poisson)
    if parsed.random:
        density = terms.density(family, density, rows, codes, nodes, reml)
        data = terms.in_bases(data, bases := terms.bases(data))
        init = CovarianceParameters(init, options.pop("labels"), bases)

    plain = fit(density, expanded(model.family, data, rows), init, **options)
    notes = plain.notes + (quasi.NOTE,) * is_quasi + (firth.NOTE,) * is_firth
    plain = replace(plain, is_quasi=is_quasi, notes=notes)
    result = _described(plain, model, formula, passed, (table, rows))
    if parsed.random:
        result = random_fits.in_predictor_units(result, terms)
    if names:
        result = _with_effects(result, model, met, levels, options)
    for problem in few_rows(result, model, rows, data, levels, leaves):
        warn(str(problem))
        result = replace(result, problems=(*result.problems, problem))
    return result


def _described(
    plain: Fit, model: FormulaModel, formula: str, roles: Tree, fitted: tuple[Frame, FormulaRows]
) -> ModelFit:
    """Turn a plain fit into a `ModelFit`, with the formula's notes, terms and column names."""
    family = model.family
    settings = "".join(f", {r}={'an array' if v is None else v}" for r, v in model.roles.items())
    notes = (
        f"{family.title}: {' '.join(formula.split())}{settings}",
        *responses.notes(family.kind, model.response),
        *plain.notes,
    )
    record = {each.name: getattr(plain, each.name) for each in fields(plain)}
    handle = plain._handle_for("A model")
    terms = tuple(
        replace(t, spec=replace(t.spec, roles=Roles(**roles))) for t in handle.model.terms
    )
    handle = replace(handle, model=replace(handle.model, terms=terms), outcome=("y",))
    record |= {"notes": notes, "family": family.base, "_handle": handle}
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


def _given(**keywords: Any) -> dict[str, Any]:
    """The keywords that are not None."""
    return {name: value for name, value in keywords.items() if value is not None}
