"""Averages over rows of a formula's predictions and their derivatives, with gradients."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from mle_jax.data import WEIGHTS
from mle_jax.models.evaluation import FEW_ROWS, in_each_row, predicted, reduced
from mle_jax.models.factors.absorbing import columns_of
from mle_jax.models.families.base import Quantity, of_row
from mle_jax.models.families.linking import OfRow, Tree, key_of
from mle_jax.models.formula_fit import FormulaFit
from mle_jax.models.formula_model import FormulaModel
from mle_jax.models.postestimation import prediction
from mle_jax.models.postestimation.changes import Changes, Slope, Values
from mle_jax.models.postestimation.random_predictions import (
    nodes_in,
    over_new_levels,
    relative_spread,
)
from mle_jax.models.postestimation.samples import Sample
from mle_jax.models.postestimation.targets import NO_MEAN, quantity_of
from mle_jax.models.postestimation.written_out import WrittenOut
from mle_jax.results import Array, Floats, InputError, Ints, listing, trees, warn

if TYPE_CHECKING:
    import pandas as pd

# In standard errors: the step of a central difference of the random effects' covariances.
_STEP = 1e-6


def _check_model(model: FormulaModel) -> None:
    """Refuse a model whose rows have no prediction of their own to differentiate."""
    for variable in model.variables[1:]:
        variable.check_is_repeatable()
    if model.family.set_keys:
        raise InputError("A row's chance depends on its whole set, so use fit.ratios instead.")
    if model.random.outcomes:
        raise InputError("multinomial has no marginal effects with random terms. Use predict.")


def _varied(model: FormulaModel, mean: Quantity, params: Tree, data: Tree) -> tuple[str, ...]:
    """The leaves whose random effects the mean must be averaged over, beginning with "coef"."""
    family, terms = model.family, model.random
    if not terms or family.mean_link == "identity":
        return ()
    few = {key: column[:FEW_ROWS] for key, column in data.items()}

    def moves_mean(leaf: str) -> bool:
        shifted = few | {key_of("effects", leaf): 1.0}
        before, after = (predicted(family, mean, params, each) for each in (few, shifted))
        return not np.allclose(before, after, rtol=1e-5, atol=0, equal_nan=True)

    others = tuple(filter(moves_mean, terms.leaves))
    are_new = [np.ones(len(few["x"]), bool)] * len(terms.factors)
    if others and np.isnan(over_new_levels(family, mean, terms, params, few, are_new)).any():
        raise InputError(
            f"Averaged over the random effects of {listing(others)}, the response has no finite "
            "mean. Use fit.predict for known levels."
        )
    return "coef", *others


def _pairs(varied: Sequence[str]) -> dict[str, tuple[int, int]]:
    """The lower triangle of the covariance of some predictors, by each entry's key in a row."""
    return {f"covariance {i} {j}": (i, j) for i in range(len(varied)) for j in range(i + 1)}


@dataclass(frozen=True, eq=False)
class Averages:
    """The averages of a prediction's changes over groups of rows, at one setting of `at`.

    An average has an axis for the groups and one for the outcomes. Its last axis holds the value,
    and then its gradient in the entries, which include any absorbed `levels`.
    """

    fit: FormulaFit
    levels: WrittenOut | None
    model: FormulaModel
    sample: Sample
    changes: Changes
    quantity: Quantity
    varied: tuple[str, ...]
    by: list[str]
    groups: Mapping[tuple[Any, ...], Ints | slice]

    @staticmethod
    def of(
        fit: FormulaFit, model: FormulaModel, sample: Sample, by: Any, with_levels: bool
    ) -> "Averages":
        """The averages of the rows as they are. Without `with_levels`, absorbed ones count as 0."""
        _check_model(model)
        if model.weights and not sample.rows.roles.keys() & WEIGHTS:
            role = next(iter(model.weights))
            raise InputError(
                f"The fit had {role}, which this frame lacks. Pass {role}=, or 1 for none."
            )
        levels, data = None, sample.data
        if fit._effects and with_levels:
            levels = WrittenOut(fit, fit._effects)
            if (is_aside := fit._effects.is_set_aside(sample.rows)).all():
                raise InputError("Every row has an absorbed level that the fit set aside.")
            sample = sample[~is_aside] if is_aside.any() else sample
            data = fit._with_absorbed(sample.rows, sample.data)
        quantity = quantity_of(model.family, "mean", fit.params, data)
        varied = _varied(model, quantity, fit.params, data)
        original = None
        if fit._fitted and fit._fitted[0] is not sample.frame:
            original = Changes(model.all_matrices, fit._fitted[1])
        changes = Changes(model.all_matrices, sample.rows, original)
        return Averages(fit, levels, model, sample, changes, quantity, varied, *sample.groups(by))

    def at(self, setting: Mapping[str, Any]) -> "Averages":
        """The averages with some columns set to one value in every row."""
        return replace(self, changes=self.changes.at(setting))

    def keys(self, setting: tuple[Any, ...], name: Any) -> list[tuple[Any, ...]]:
        """The labels of an average's rows in a table."""
        outcomes = (
            [(each,) for each in self.model.response.levels] if self.model.has_levels else [()]
        )
        return [(*setting, *key, name, *outcome) for key in self.groups for outcome in outcomes]

    def table(
        self,
        averages: Sequence[Floats],
        keys: list[tuple[Any, ...]],
        titles: list[str],
        level: float,
        limits: tuple[float, float] = (-np.inf, np.inf),
    ) -> "pd.DataFrame":
        """The estimates, errors, intervals and tests of some averages."""
        import pandas as pd

        stacked = np.vstack([each.reshape(-1, each.shape[-1]) for each in averages])
        values, gradients = stacked[:, 0], stacked[:, 1:]
        if np.isnan(values).any():
            warn(NO_MEAN)
        covariance = (self.levels.of_averages if self.levels else self.fit._covariance)(gradients)
        low, high = covariance.interval(values, level, *limits)
        titles = [*titles, *[self.model.response.name] * self.model.has_levels]
        index = pd.MultiIndex.from_tuples(keys, names=titles)
        columns = {"estimate": values, "stderr": covariance.errors, "low": low, "high": high}
        columns |= {"pvalue": covariance.pvalues(values), **covariance.adjusted_columns()}
        return pd.DataFrame(columns, index if titles[1:] else index.get_level_values(0))

    def at_each_level(self, name: str) -> dict[Any, Floats]:
        """The average prediction with every row at each level of a factor."""
        self._check_name(name)
        if isinstance(change := self.changes.of(name), Slope):
            levels = np.unique(self.sample.rows.columns[name]).tolist()
            if len(levels) != 2:
                raise InputError(
                    f"{name} is a number, and means are at the levels of a factor. Write "
                    f"C({name}) in the formula, or use marginal_effects."
                )
            settings = {level: self.at({name: level}) for level in levels}
            return {level: each._average(each._unchanged) for level, each in settings.items()}
        return {level: self._average(self._matrices(values)) for level, values in change.levels}

    def effects(self, names: str | Sequence[str] | None) -> Iterator[tuple[str, Floats]]:
        """Yield the label and the average of each effect of the named variables, or of all."""
        for name in self._names if names is None else [names] if isinstance(names, str) else names:
            self._check_name(name)
            if isinstance(change := self.changes.of(name), Slope):
                effects = {name: self._average(self._unchanged, change)}
            else:
                (reference, base), *others = self.at_each_level(name).items()
                effects = {f"{name}: {level} - {reference}": mean - base for level, mean in others}
            # A variable that moves only another parameter, such as sigma, is shown if it is named.
            if names or not self.model.family.linking.modelled or np.any([*effects.values()]):
                yield from effects.items()

    @property
    def _absorbed(self) -> list[str]:
        return columns_of(self.model.absorbed, self.sample.rows.columns)

    @property
    def _names(self) -> list[str]:
        return [name for name in self.changes.names if name not in self._absorbed]

    def _check_name(self, name: str) -> None:
        if name in self._absorbed:
            raise InputError(
                f"{name} is absorbed, so its effect is not reported. Write it in the formula."
            )
        if not isinstance(name, str) or name not in (*self._names, *self.changes.categories):
            raise InputError(f"The formula's variables are {listing(self._names)}; got {name!r}.")

    @cached_property
    def _unchanged(self) -> Tree:
        """The matrices of the rows as they are."""
        return self._matrices(self.changes.values)

    def _matrices(self, values: Values) -> Tree:
        """Build the design matrices from variables, and those of the effects' covariances."""
        model, changes = self.model, self.changes
        pairs = zip(changes.matrices, values, strict=True)
        built = (
            matrix.of_values(variables, changes.rows, model.as_dummies)
            for matrix, variables in pairs
        )
        matrices = {key: model.fitted_columns(key, next(built)) for key in model.matrices}
        if self.levels:
            matrices["x"] = replace(self._of_levels["x"], dense=matrices["x"])
        if self.varied:
            terms = model.random
            data = matrices | terms.data_of(list(built))
            places = [("coef", *terms.leaves).index(leaf) for leaf in self.varied]
            designs = [terms.design(each.effects, data)[:, places] for each in terms.factors]
            for key, (i, j) in _pairs(self.varied).items():
                products = (z[:, i, None] * z[:, j, :, None] for z in designs)
                matrices[key] = np.hstack([each.reshape(len(each), -1) for each in products])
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
        leaves = family.linking.matrices
        coefs = {key: params[leaf] for key, leaf in leaves.items()}
        keywords = {k: v for k, v in self._of_levels.items() if k not in ("slopes", "y")}
        small, data = reduced(family.linking, params, keywords | matrices)
        others = [
            name for name in params if name not in (*leaves.values(), *self.model.random.labels())
        ]
        small = {name: small[name] for name in (*leaves.values(), *others)}
        if pairs := _pairs(self.varied):
            coefs |= dict.fromkeys(pairs, self._covariances(fit.values))
            data |= {key: (matrices[key] @ coefs[key])[:, None] for key in pairs}
            sds = np.hstack([data[key].clip(0) for key, (i, j) in pairs.items() if i == j]) ** 0.5
            widest = np.ceil(relative_spread(family, self.quantity, small, data, sds))
            small["nodes"], small["node weights"] = nodes_in(len(self.varied), widest)
        # A use is a matrix, its key, the key in a row that its product adds to, and a multiplier.
        uses = [(matrices[key], key, key, 1.0) for key in matrices]
        if slope:
            behind, ahead = self._matrices(slope.behind), self._matrices(slope.ahead)
            for key, coef in coefs.items():
                change = (ahead[key] @ coef - behind[key] @ coef) / slope.step
                data[f"d{key}"] = change.reshape(len(change), -1)
                uses += [(ahead[key], key, f"d{key}", 1 / slope.step)]
                uses += [(behind[key], key, f"d{key}", -1 / slope.step)]
        kernel = _kernel(of_row(family, self.quantity.value), tuple(others), self.varied)
        cells = data["x"][0].size ** 2 * self.quantity.nodes * np.size(small.get("node weights", 1))
        values, in_params, in_row = in_each_row(kernel, small, data, cells)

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
                if key not in leaves:
                    gradient[:, own] += sums @ self._in_entries
                else:
                    gradient[:, places[leaves[key]].ravel()] += sums
            return np.column_stack([weights @ values[rows], gradient])

        return np.array(list(map(of_group, self.groups.values())))

    @cached_property
    def _in_entries(self) -> Floats:
        """The Jacobian of the effects' covariances. A variance on its edge is held there."""
        fit = self.fit
        steps = np.diag(_STEP * np.nan_to_num(fit.errors))
        changes = [
            self._covariances(fit.values + s) - self._covariances(fit.values - s) for s in steps
        ]
        return np.transpose(changes) / (2 * steps.diagonal()).clip(1e-300)


@lru_cache(64)
def _kernel(mean: OfRow, others: tuple[str, ...], varied: tuple[str, ...]) -> Any:
    """A row's prediction or its derivative, and the Jacobians of that."""
    matrices = *mean.linking.matrices, *_pairs(varied)

    def averaged(params: Tree, row: Tree) -> Array:
        if not varied:
            return jnp.atleast_1d(mean(params, row))
        shifts, keys = _root(row, varied) @ params["nodes"].T, [key_of("x", v) for v in varied]

        def shifted(shift: Array) -> Array:
            return mean(params, row | {key: row[key] + shift[k] for k, key in enumerate(keys)})

        return jnp.atleast_1d(params["node weights"] @ jax.vmap(shifted)(shifts.T))

    def effect(params: Tree, row: Tree) -> Array:
        if "dx" not in row:
            return averaged(params, row)
        at, changes = ({k: row[d + k] for k in matrices if k in row} for d in ("", "d"))
        return jax.jvp(lambda at: averaged(params, row | at), [at], [changes])[1]

    def kernel(params: Tree, row: Tree) -> Any:
        inputs = {k: v for k, v in row.items() if k.removeprefix("d") in matrices}
        jacobians = jax.jacfwd(lambda a, b: effect(params | a, row | b), (0, 1))
        return effect(params, row), *jacobians({name: params[name] for name in others}, inputs)

    return kernel


def _root(row: Tree, varied: Sequence[str]) -> Array:
    """The Cholesky factor of the covariance of a row's predictors, which may be singular."""
    root = jnp.zeros((len(varied), len(varied)))
    for key, (i, j) in _pairs(varied).items():
        left = row[key][0] - root[i, :j] @ root[j, :j]
        root = root.at[i, j].set(jnp.sqrt(left.clip(0) + 1e-20) if i == j else left / root[j, j])
    return root
