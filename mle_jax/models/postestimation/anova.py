"""Type II Wald tests of a formula's terms, as in Fox and Weisberg (2019)."""

from typing import TYPE_CHECKING, Any

import numpy as np

from mle_jax import inference
from mle_jax.fitting import Fit
from mle_jax.lazy import sparse
from mle_jax.results import FormulaTerm, InputError

if TYPE_CHECKING:
    import pandas as pd


def anova(fit: Fit) -> "pd.DataFrame":
    """Compute the table of `ModelFit.anova`."""
    import pandas as pd

    terms = [term for term in fit.formula_terms if term.pieces != ("Intercept",)]
    if not terms:
        raise InputError("The formula has no term to test, but for its intercept.")
    index = pd.Index([term.label for term in terms], name="term")
    columns = ["df", "statistic", "pvalue", "reference"]
    return pd.DataFrame([_test(fit, term) for term in terms], index, columns)


def _test(fit: Fit, term: FormulaTerm) -> tuple[Any, ...]:
    """Test what is left of a term's coefficients once they are regressed on its interactions'."""
    higher = [place for each in term.interactions(fit.formula_terms) for place in each.positions]
    free = [[p for p in places if not fit.fixed[p]] for places in (term.positions, higher)]
    own, others = (sparse.csr_array(fit._tested(np.array(each, int))) for each in free)
    count, gradients = own.shape[0], sparse.vstack([own, others], format="csr")
    factor = fit._covariance(gradients).factor
    if not count or not np.isfinite(factor).all():
        return count, np.nan, np.nan, "none, since it has no standard errors"
    scales = np.linalg.norm(factor[count:], axis=1)
    slopes = np.linalg.lstsq(factor[count:].T / scales, factor[:count].T)[0].T / scales
    gradients = np.hstack([np.eye(count), -slopes]) @ gradients
    try:
        test = inference.wald(fit, gradients @ fit.values, fit._covariance(gradients))
    except InputError:
        return count, np.nan, np.nan, "none, since its covariance is singular"
    return test.df, test.statistic, test.pvalue, test.reference
