"""Average derivatives and contrasts of a formula's predictions, with their gradients."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.data import WEIGHTS
from mle_jax.models.factors.absorbing import columns_of
from mle_jax.models.families.base import COEFFICIENTS, Tree
from mle_jax.models.formula_fit import FormulaFit
from mle_jax.models.formula_model import FormulaModel
from mle_jax.models.postestimation import prediction
from mle_jax.models.postestimation.changes import Changes, Slope, Values
from mle_jax.models.postestimation.random_predictions import normal_nodes
from mle_jax.models.postestimation.samples import Sample
from mle_jax.models.postestimation.written_out import WrittenOut
from mle_jax.results import Array, Floats, InputError, Ints, listing, trees

if TYPE_CHECKING:
    import pandas as pd

# The matrices of a row, the last of which gives the variance of its random effects.
_MATRICES = *COEFFICIENTS, "variance"
_MOST_EFFECTS = 10_000
# In standard errors: the step of a central difference of the random effects' covariances.
_STEP = 1e-6


def marginal_effects(
    fit: FormulaFit,
    model: FormulaModel,
    sample: Sample,
    names: str | Sequence[str] | None,
    at: Mapping[str, Any] | None,
    by: str | Sequence[str] | None,
    level: float,
) -> "pd.DataFrame":
    """Compute the table of `ModelFit.marginal_effects`."""
    import pandas as pd

    _check_model(model)
    if model.weights and not sample.rows.roles.keys() & WEIGHTS:
        role = next(iter(model.weights))
        raise InputError(
            f"The fit had {role}, which this frame lacks. Pass {role}=, or 1 for none."
        )
    # In a linear model the absorbed levels cancel from every effect.
    levels = None
    if fit._effects and model.family.base != "linear":
        levels = WrittenOut(fit, fit._effects)
        if (is_aside := fit._effects.is_set_aside(sample.rows)).all():
            raise InputError("Every row has an absorbed level that the fit set aside.")
        sample = sample[~is_aside] if is_aside.any() else sample
    lists, settings = grid(model, sample, at)
    by_names, groups = sample.groups(by)
    outcomes = [(each,) for each in model.response.levels] if model.has_levels else [()]
    original = None
    if fit._fitted and fit._fitted[0] is not sample.frame:
        original = Changes(model.all_matrices, fit._fitted[1])
    changes = Changes(model.all_matrices, sample.rows, original)
    keys, parts = [], []
    for setting in settings:
        averages = _Averages(fit, levels, model, sample, changes.at(setting), list(groups.values()))
        for name, effect in averages.effects(names):
            listed = tuple(setting[key] for key in lists)
            keys += [(*listed, *key, name, *outcome) for key in groups for outcome in outcomes]
            parts.append(effect.reshape(-1, effect.shape[-1]))
            if len(keys) > _MOST_EFFECTS:
                raise InputError(f"That is over {_MOST_EFFECTS:,} effects. Name those you want.")
    if not parts:
        raise InputError("The formula has no variable whose effect could be averaged.")
    values, gradients = (stacked := np.vstack(parts))[:, 0], stacked[:, 1:]
    covariance = levels.of_averages(gradients) if levels else fit._covariance(gradients)
    low, high = covariance.interval(values, level)
    titles = [*lists, *by_names, "variable", *[model.response.name] * model.has_levels]
    index = pd.MultiIndex.from_tuples(keys, names=titles)
    columns = {"estimate": values, "stderr": covariance.errors, "low": low, "high": high}
    columns |= {"pvalue": covariance.pvalues(values), **covariance.adjusted_columns()}
    return pd.DataFrame(columns, index if titles[1:] else index.get_level_values(0))


def grid(
    model: FormulaModel, sample: Sample, at: Mapping[str, Any] | None
) -> tuple[list[str], list[dict[str, Any]]]:
    """The columns that `at` gives a list for, and each combination of its values."""
    import pandas as pd

    at, absorbed = {} if at is None else at, columns_of(model.absorbed, sample.rows.columns)
    known = list(dict.fromkeys([*model.columns(), *absorbed]))
    if not isinstance(at, Mapping) or not at.keys() <= set(known):
        raise InputError(f"at must map some of {listing(known)} to values; got {at!r:.80}.")
    choices = {name: list(given) if np.ndim(given) else [given] for name, given in at.items()}
    for name, values in choices.items():
        if not values or pd.isna(values).any():
            raise InputError(
                f"at needs a value for {name}, and none missing; got {at[name]!r:.80}."
            )
    settings = [dict(zip(at, each, strict=True)) for each in itertools.product(*choices.values())]
    return [name for name in at if np.ndim(at[name])], settings


def _check_model(model: FormulaModel) -> None:
    """Refuse a model whose rows have no prediction of their own to differentiate."""
    for variable in model.variables[1:]:
        variable.check_is_repeatable()
    if model.family.set_keys:
        raise InputError("A row's chance depends on its whole set, so use fit.ratios instead.")
    if model.random.outcomes:
        raise InputError("multinomial has no marginal effects with random terms. Use predict.")


@dataclass(frozen=True, eq=False)
class _Averages:
    """The averages of a prediction's changes over groups of rows, at one setting of `at`.

    An average has an axis for the groups and one for the outcomes. Its last axis holds the value,
    and then its gradient in the entries, which include any absorbed `levels`.
    """

    fit: FormulaFit
    levels: WrittenOut | None
    model: FormulaModel
    sample: Sample
    changes: Changes
    groups: Sequence[Ints | slice]

    def effects(self, names: str | Sequence[str] | None) -> Iterator[tuple[str, Floats]]:
        """Yield the label and the average of each effect of the named variables, or of all."""
        absorbed = columns_of(self.model.absorbed, self.sample.rows.columns)
        known = [name for name in self.changes.names if name not in absorbed]
        for name in known if names is None else [names] if isinstance(names, str) else names:
            if name in absorbed:
                raise InputError(
                    f"{name} is absorbed, so its effect is not reported. Write it in the formula."
                )
            if name not in known and name not in self.changes.categories:
                raise InputError(f"The formula's variables are {listing(known)}; got {name!r}.")
            if isinstance(change := self.changes.of(name), Slope):
                yield name, self._average(self._unchanged, change)
                continue
            means = (
                (level, self._average(self._matrices(values))) for level, values in change.levels
            )
            reference, base = next(means)
            yield from ((f"{name}: {level} - {reference}", mean - base) for level, mean in means)

    @cached_property
    def _unchanged(self) -> Tree:
        """The matrices of the rows as they are."""
        return self._matrices(self.changes.values)

    def _matrices(self, values: Values) -> Tree:
        """Build the design matrices, and that of the random effects' variance, from variables."""
        model, changes = self.model, self.changes
        pairs = zip(changes.matrices, values, strict=True)
        built = (
            matrix.of_values(variables, changes.rows, model.as_dummies)
            for matrix, variables in pairs
        )
        matrices = {key: model.fitted_columns(key, next(built)) for key in model.matrices}
        if self.levels:
            matrices["x"] = replace(self._of_levels["x"], dense=matrices["x"])
        if (terms := model.random) and model.family.base != "linear":
            data = matrices | terms.data_of(list(built))
            designs = (terms.design(each.effects, data)[:, 0] for each in terms.factors)
            matrices["variance"] = np.hstack(
                [(z[:, None] * z[..., None]).reshape(len(z), -1) for z in designs]
            )
        return matrices

    @cached_property
    def _of_levels(self) -> Tree:
        """The rows' data with any absorbed levels written out, as `at` has set them."""
        data = self.sample.data
        return self.levels.data(data, self.changes.rows) if self.levels else data

    def _covariances(self, values: Floats) -> Floats:
        """The entries of the random effects' covariance matrices, at some entries of the fit."""
        params = trees.unravel(self.fit.template, values)
        return np.concatenate([each.ravel() for each in self.model.random.covariances(params)])

    def _average(self, matrices: Tree, slope: Slope | None = None) -> Floats:
        """The average of the prediction, or with a `slope` that of its derivative."""
        fit, family, params = self.fit, self.model.family, (self.levels or self.fit).params
        places, size = prediction.places_of(params), sum(map(np.size, params.values()))
        own = np.delete(np.arange(size), places["coef"][len(fit.params["coef"]) :])
        coefs = {key: params[name] for key, name in COEFFICIENTS.items() if key in matrices}
        keywords = {
            k: v for k, v in self._of_levels.items() if k not in (*COEFFICIENTS, "slopes", "y")
        }
        reduced, data = prediction.reduced(params, keywords | matrices)
        others = [name for name in params if name not in (*COEFFICIENTS.values(), "sd", "cor")]
        reduced = {name: value for name, value in reduced.items() if name not in ("sd", "cor")}
        if "variance" in matrices:
            coefs["variance"] = self._covariances(fit.values)
            data["variance"] = (matrices["variance"] @ coefs["variance"]).clip(0)[:, None]
            widest = np.ceil(data["variance"].max() ** 0.5 / family.unit(params))
            reduced["nodes"] = np.array(normal_nodes(widest))
        # A use is a matrix, its key, the key in a row that its product adds to, and a multiplier.
        uses = [(matrices[key], key, key, 1.0) for key in matrices]
        if slope:
            behind, ahead = self._matrices(slope.behind), self._matrices(slope.ahead)
            for key, coef in coefs.items():
                change = (ahead[key] @ coef - behind[key] @ coef) / slope.step
                data[f"d{key}"] = change.reshape(len(change), -1)
                uses += [(ahead[key], key, f"d{key}", 1 / slope.step)]
                uses += [(behind[key], key, f"d{key}", -1 / slope.step)]
        kernel = _kernel(family.mean, tuple(others))
        values, in_params, in_row = prediction.in_each_row(
            kernel, reduced, data, data["x"][0].size ** 2
        )

        def of_group(rows: Ints | slice) -> Floats:
            weights = self.sample.shares(rows)
            gradient = np.zeros((values.shape[1], size))
            for name in others:
                gradient[:, places[name]] = np.tensordot(weights, in_params[name][rows], 1)
            for matrix, key, given, factor in uses:
                slopes = factor * weights * np.moveaxis(in_row[given][rows], 0, -1)
                chosen = matrix[rows]
                sums = np.array([[each @ chosen for each in outcome] for outcome in slopes])
                sums = sums.mT.reshape(len(sums), -1)
                if key == "variance":
                    gradient[:, own] += sums @ self._in_entries
                else:
                    gradient[:, places[COEFFICIENTS[key]].ravel()] += sums
            return np.column_stack([weights @ values[rows], gradient])

        return np.array(list(map(of_group, self.groups)))

    @cached_property
    def _in_entries(self) -> Floats:
        """The Jacobian of the effects' covariances. A variance on its edge is held there."""
        fit = self.fit
        steps = np.diag(_STEP * np.nan_to_num(fit.errors))
        changes = [
            self._covariances(fit.values + s) - self._covariances(fit.values - s) for s in steps
        ]
        return np.transpose(changes) / (2 * steps.diagonal()).clip(1e-300)


@cache
def _kernel(mean: Callable[[Tree, Tree], Array], others: tuple[str, ...]) -> Any:
    """A row's prediction or its derivative, and the Jacobians of that."""

    def predicted(params: Tree, row: Tree) -> Array:
        if "variance" not in row:
            return jnp.atleast_1d(mean(params, row))
        (nodes, weights), sd = params["nodes"], jnp.sqrt(row["variance"] + 1e-20)
        means = jax.vmap(lambda node: mean(params, row | {"x": row["x"] + sd * node}))(nodes)
        return jnp.atleast_1d(weights @ means)

    def effect(params: Tree, row: Tree) -> Array:
        if "dx" not in row:
            return predicted(params, row)
        at, changes = ({k: row[d + k] for k in _MATRICES if k in row} for d in ("", "d"))
        return jax.jvp(lambda at: predicted(params, row | at), [at], [changes])[1]

    def kernel(params: Tree, row: Tree) -> Any:
        inputs = {k: v for k, v in row.items() if k.removeprefix("d") in _MATRICES}
        jacobians = jax.jacfwd(lambda a, b: effect(params | a, row | b), (0, 1))
        return effect(params, row), *jacobians({name: params[name] for name in others}, inputs)

    return kernel
