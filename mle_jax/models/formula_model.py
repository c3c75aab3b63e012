"""A family joined to a formula: it turns any frame into the arrays that the likelihood takes."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from mle_jax.data import WEIGHTS, FormulaRows, Frame, SparseDesign, check_spellings
from mle_jax.formula.encoding.variables import Variable, check_finite
from mle_jax.formula.matrices import Formula, Matrix
from mle_jax.likelihood import Absorbed, FormulaDensity, Grouped
from mle_jax.models import keywords
from mle_jax.models.factors.absorbing import columns_of
from mle_jax.models.factors.random_terms import RandomTerms
from mle_jax.models.families import distribution, responses, trials
from mle_jax.models.families.base import CENSORING, Family, of_row
from mle_jax.models.families.linking import OFFSETS, OfSet, Tree, key_of
from mle_jax.results import Estimate, Floats, FormulaTerm, InputError, listing


@dataclass(frozen=True, eq=False)
class FormulaModel:
    """All that a fit remembers of its frame. It holds none of the rows.

    Attributes:
        matrices: The recipe for each design matrix, by its key in a row.
        roles: The column name or number given as `offset` and the like, or None for an array.
        absorbed: The factors whose levels stand in for an intercept, such as "firm" or "a:b".
        as_dummies: Whether its matrices must be plain arrays, with no factor held as codes.
        random: Its random terms.
        weights: The column that each kind of weights was in, or None for an array.
    """

    family: Family
    response: Variable
    matrices: dict[str, Matrix]
    roles: dict[str, Any]
    missing: str
    absorbed: tuple[str, ...]
    as_dummies: bool
    random: RandomTerms = field(default_factory=RandomTerms)
    weights: Mapping[str, str | None] = field(default_factory=dict)

    @staticmethod
    def learn(
        family: Family,
        formulas: Mapping[str, Formula],
        rows: FormulaRows,
        roles: Mapping[str, Any],
        missing: str,
        absorbed: Sequence[str],
        as_dummies: bool,
    ) -> tuple["FormulaModel", Tree]:
        """Learn the levels and transforms from these rows, and return the model and their data.

        Beside absorbed factors, "x" still has its intercept, from which their start is found.
        """
        expression = formulas["coef"].response
        assert expression is not None
        response = responses.learn(family.kind, expression, rows)
        matrices, data = {}, {}
        for key, leaf in family.linking.matrices.items():
            is_implied = leaf == "coef" and (bool(absorbed) or not family.has_intercept)
            matrices[key], data[key] = Matrix.learn(formulas[leaf], 0, rows, as_dummies, is_implied)
        lasting = {role: given if np.isscalar(given) else None for role, given in roles.items()}
        model = FormulaModel(
            family, response, matrices, lasting, missing, tuple(absorbed), as_dummies
        )
        data = model._complete(data, rows, with_response=True, drops_first=not family.has_intercept)
        return model, data

    def read(
        self,
        frame: Frame,
        given: Mapping[str, Any],
        missing: str,
        with_response: bool,
        with_groups: bool = True,
        also: Collection[str] = (),
    ) -> tuple[FormulaRows, Tree]:
        """The usable rows of a new frame, and their data. `given` replaces the fit's keywords.

        The keywords that belong to the response are read only with it, or if they are in `also`.
        """
        self.check_keywords(given := keywords.with_offsets_apart(given))
        unneeded = () if with_response else {*CENSORING, "trials"} - {*also}
        roles = {r: v for r, v in {**self.roles, **given}.items() if r not in unneeded}
        for role in (role for role, value in roles.items() if value is None):
            raise InputError(f"The fit had {role} as an array. Pass {role}= for these rows too.")
        names = [*self.columns(with_response, with_groups), *columns_of(self.absorbed, frame.names)]
        rows = FormulaRows.of(frame, names, roles, missing)
        return rows, self.data(rows, with_response)

    def check_keywords(self, given: Mapping[str, Any], method: str | None = None) -> None:
        """Refuse a keyword that names none of the model's columns, with advice for that method."""
        if unknown := keywords.with_offsets_apart(given).keys() - self.roles.keys() - {*WEIGHTS}:
            raise keywords.unknown(method, sorted(unknown), self.roles)

    def data(self, rows: FormulaRows, with_response: bool, is_own: bool = False) -> Tree:
        """The arrays of some rows. Only in the fit's own rows may a term depend on other rows."""
        for variable in () if is_own else self.variables[not with_response :]:
            variable.check_is_repeatable()
        data = {key: matrix.apply(rows, self.as_dummies) for key, matrix in self.matrices.items()}
        data |= self.random.data(rows)
        return self._complete(data, rows, with_response, self._drops_first)

    @property
    def all_matrices(self) -> list[Matrix]:
        """The matrices of the fixed terms, and then those of the random terms."""
        return [*self.matrices.values(), *self.random.matrices]

    @property
    def variables(self) -> list[Variable]:
        """The response, and then the variables of all matrices."""
        return [self.response, *(v for each in self.all_matrices for v in each.variables.values())]

    def columns(self, with_response: bool = False, with_groups: bool = False) -> list[str]:
        """The frame's columns that the terms read, and optionally the response and the groups."""
        names = [name for v in self.variables[not with_response :] for name in v.expression.columns]
        factors = self.random.factors if with_groups else ()
        return list(dict.fromkeys([*names, *(name for each in factors for name in each.by)]))

    def fitted_columns(self, key: str, matrix: Floats | SparseDesign) -> Floats | SparseDesign:
        """The columns of one of its matrices that have a coefficient."""
        return _without_first(matrix) if key == "x" and self._drops_first else matrix

    def terms(self, estimate: Estimate) -> tuple[FormulaTerm, ...]:
        """Each term of the formula, with the positions of its coefficients in an estimate."""
        terms = []
        for key, matrix in self.matrices.items():
            owners = np.array(matrix.owners[key == "x" and self._drops_first :], int)
            positions = estimate.locate(leaf := self.family.linking.matrices[key])
            for number, pieces in enumerate(matrix.pieces()):
                if places := tuple(positions[owners == number].ravel().tolist()):
                    codes = tuple(each.name for each in pieces) or ("Intercept",)
                    read = (each.expression.columns for each in pieces)
                    columns = tuple("" if others else first for first, *others in read)
                    # A term that has a column for every level is a baseline, and not a contrast.
                    whole = (
                        v.width + 1 if v.levels is not None or v.spans_intercept else 0
                        for v in pieces
                    )
                    is_baseline = bool(math.prod(whole) == (owners == number).sum())
                    terms.append(FormulaTerm(leaf, codes, columns, places, is_baseline))
        return tuple(terms)

    def labels(self) -> dict[str, Any]:
        """Names for the entries of the model's array parameters."""
        names = list(self.matrices["x"].names[self._drops_first :])
        if self.family.kind == "nominal":
            return {"coef": [names, list(map(str, self.response.levels[1:]))]}
        labels = {
            leaf: self.matrices[key].names for key, leaf in self.family.linking.matrices.items()
        }
        if self.family.kind == "ordinal":
            return {"coef": names, "cuts": [f"{a}|{b}" for a, b in pairwise(self.response.levels)]}
        return labels | {"coef": names}

    def notes(self) -> list[str]:
        """The summary's sentence on the links, unless the family's name says all."""
        linking = self.family.linking
        if (
            linking.modelled in ((), (self.family.second_part,))
            and linking.own == linking.chosen
            and not self.family.functions
        ):
            return []
        pairs = zip(linking.matrices.values(), (linking.names[0], *linking.modelled), strict=True)
        links = (f"{linking.links_of(leaf)[1].name} for {name}" for leaf, name in pairs)
        return [f"The links are {listing(links)}. coef is that of {linking.names[0]}."]

    @property
    def has_levels(self) -> bool:
        """Whether it predicts the chance of each level of the response."""
        return self.family.kind in ("nominal", "ordinal")

    @property
    def _drops_first(self) -> bool:
        """Whether "x" loses its intercept, which then served only to code the categories."""
        return bool(self.absorbed) or not self.family.has_intercept

    def _complete(
        self, matrices: Tree, rows: FormulaRows, with_response: bool, drops_first: bool
    ) -> Tree:
        """Add the keywords' columns, and optionally the checked response, to the matrices."""
        data = {**matrices, "x": _without_first(matrices["x"])} if drops_first else dict(matrices)
        data.update(_numbers(self.family, role, rows) for role in self.roles if role in rows.roles)
        if "left" in data:
            rows.refuse(
                data["left"] >= data["right"], "left", data["left"], "It must be below right."
            )
        if with_response:
            data["y"] = responses.values(self.response, rows)
            for wrong, rule in distribution.faults(self.family, data):
                rows.refuse(wrong, self.response.name, data["y"], rule)
        return data


def _without_first(x: Floats | SparseDesign) -> Floats | SparseDesign:
    """The matrix without its first column, which is the intercept."""
    if not isinstance(x, SparseDesign):
        return x[:, 1:]
    rest = replace(x, dense=x.dense[:, 1:], columns=x.columns[1:])
    return rest.moved(np.arange(x.width) - 1, x.width - 1)


def _numbers(family: Family, role: str, rows: FormulaRows) -> tuple[str, Floats]:
    """A keyword's key in a row, and its checked values."""
    if role == "by":
        codes, labels = rows.roles[role].iloc[rows.positions].factorize(sort=True)
        check_spellings(role, labels, codes, rows.positions)
        return role, codes.astype(float)
    values = rows.numbers(role)
    if role.partition(":")[0] in ("offset", "exposure"):
        check_finite(role, values, rows)
    if role == "event":
        rule = "It must be 1 or True for an event, and 0 or False for a censored time."
        rows.refuse((values != 0) & (values != 1), role, values, rule)
    if role == "entry" and family.support and family.support.low == 0:
        rows.refuse(
            ~np.isfinite(values) | (values < 0), role, values, "It must be a time from 0 up."
        )
    if role == "trials":
        is_count = np.isfinite(values) & (values >= 0) & (values == np.floor(values))
        rows.refuse(~is_count, role, values, "It must be a whole number, and not negative.")
    if role == "exposure":
        rows.refuse(values <= 0, role, values, "It must be above 0. Correct or remove those rows.")
        return (role, values) if family.linking.is_relinked else ("log_exposure", np.log(values))
    return role, values


def density_of(
    family: Family, data: Tree, absorbed: Absorbed | None, advice: str, is_firth: bool
) -> FormulaDensity | Grouped:
    """The family's density as `mle.fit` takes it, with all that the engine may know of it."""
    if family.set_keys:
        return Grouped(OfSet(of_row(family)), family.set_keys, absorbed, is_formula=True)
    is_plain = not data.keys() & {*CENSORING}
    # With `entry`, the likelihood divides by the chance of reaching it, and is not concave.
    is_unimodal = family.is_unimodal and "entry" not in data
    is_unimodal |= bool(family.functions) and is_plain and trials.is_concave(family, data)
    is_poisson = family.canonical == "poisson" and not is_firth
    return FormulaDensity(
        of_row(family), is_unimodal, absorbed, advice, is_poisson, family.is_smooth
    )


def expanded(family: Family, data: Tree, rows: FormulaRows) -> Tree:
    """The data for `mle.fit`, with a row for each of the frame's and NaN in those left out.

    The offsets go in a tuple, since comparisons would take a named column for an outcome.
    """
    whole = {key: rows.expanded(values) for key, values in data.items()}
    for key in family.set_keys:
        # The rows left out form a last set of their own, which is dropped.
        whole[key] = np.nan_to_num(whole[key], nan=rows.total).astype(int)
    return with_offsets_joined(family, whole)


def with_offsets_joined(family: Family, data: Tree) -> Tree:
    """The data with each predictor's offsets in one tuple."""
    data = dict(data)
    for leaf in family.linking.matrices.values():
        keys = (key_of(key, leaf) for key in OFFSETS)
        data[key_of("offsets", leaf)] = tuple(data.pop(key) for key in keys if key in data)
    return data
