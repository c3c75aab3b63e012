"""`load`: a saved fit, which predicts again if it has a formula."""

import os
from collections.abc import Mapping

from mle_jax import report
from mle_jax.fitting import Fit
from mle_jax.formula.recipes import from_file
from mle_jax.models.fitted import ModelFit
from mle_jax.models.stored import recipes
from mle_jax.results import InputError


def load(path: str | os.PathLike[str], functions: Mapping[str, object] | None = None) -> Fit:
    """Read a fit that `Fit.save` wrote. Neither this nor `predict` runs code from the file.

    Args:
        path: The file.
        functions: Your own functions that the formula calls, by the names that it uses for them,
            such as `{"dose": dose, "pd.cut": pd.cut}`; and the log-density of your own family, by
            its name, or as "log_density" if it is a lambda.

    Returns:
        The fit, without its function and data. A formula's fit still predicts.

    Raises:
        InputError: The file is cut short, damaged, of another kind, or in a newer format.

    Examples:
        >>> frame = {"treated": [0, 0, 1, 1], "visits": [1, 3, 5, 7]}
        >>> fit = mle.models.poisson("visits ~ treated", frame)
        >>> fit.save("fit.json")
        >>> mle.load("fit.json").predict({"treated": [0, 1]}).round(2).tolist()
        [2.0, 6.0]
    """
    if not (
        functions is None
        or (isinstance(functions, Mapping) and all(isinstance(k, str) for k in functions))
    ):
        raise InputError(f'functions must be a dict such as {{"f": f}}; got {functions!r:.60}.')
    record = report.load(path)
    if record.get("_recipe") is None:
        return Fit(**record)
    from mle_jax.models.stored import recipe_checks

    try:
        recipes.check_digest(record["_recipe"])
        formula = recipes.restored(record["_recipe"], from_file(functions or {}), functions or {})
        recipe_checks.check(formula["_model"], formula["_effects"], Fit(**record))
    except Exception as error:  # pandas, formulaic and the parser may raise anything on damage
        reason = f"{error!s:.300}" if isinstance(error, ValueError) else f"{error!r:.300}"
        raise InputError(f"{path} is damaged (recipe: {reason}). Save the fit again.") from None
    return ModelFit(**record, **formula)
