"""The regression libraries as contenders. Each reads the formula or the frame while being timed."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize, special

import mle_jax as mle
from benchmarks.peers import gradient_tolerance
from benchmarks.wide.frames import FORMULA, SLOPES, matrix
from benchmarks.workload import Answer, Call, Data, Size
from mle_jax.results import Floats

LAGS = 8


def ours(model: str, data: Data, size: Size, formula: str = FORMULA, **options: Any) -> Call:
    def call() -> Answer:
        fit = getattr(mle.models, model)(formula, data, **options)
        return Answer(fit.values, fit.errors, fit.passes)

    return call


def newton(rows: int) -> dict[str, Any]:
    """For statsmodels. It bounds the last step, and the error that is left is about its square."""
    return {"method": "newton", "tol": gradient_tolerance(rows) ** 0.5, "disp": False}


def statsmodels(model: str, data: Data, size: Size) -> Call:
    import statsmodels.formula.api as smf

    def call() -> Answer:
        fit = getattr(smf, model)(FORMULA, data).fit(**newton(size.rows))
        return Answer(np.ravel(fit.params), np.ravel(fit.bse))

    return call


def statsmodels_linear(data: Data, size: Size) -> Call:
    import statsmodels.formula.api as smf

    def call() -> Answer:
        fit = smf.ols(FORMULA, data).fit(method="qr")
        sigma = np.sqrt(fit.ssr / size.rows)
        return Answer(np.r_[fit.params, sigma], np.r_[fit.bse, sigma / np.sqrt(2 * size.rows)])

    return call


def statsmodels_zeros(data: Data, size: Size) -> Call:
    """The errors come from differences of its score, since its own Hessian is incomplete."""
    from statsmodels.discrete.count_model import ZeroInflatedPoisson
    from statsmodels.tools.numdiff import approx_fprime

    def call() -> Answer:
        z = np.c_[np.ones(size.rows), data["z"]]
        model = ZeroInflatedPoisson(data["y"].to_numpy(), matrix(data), z, hasconst=True)
        options = {"gtol": gradient_tolerance(size.rows), "maxiter": 1000, "disp": False}
        point = model.fit(np.zeros(3 + len(SLOPES)), skip_hessian=True, **options).params
        errors = _errors(-approx_fprime(point, model.score))
        return Answer(np.roll(point, -2), np.roll(errors, -2))

    return call


def glum(formula: str, data: Data, size: Size) -> Call:
    """A Poisson regression. It finds every error, and the answer holds those of the slopes."""
    from glum import GeneralizedLinearRegressor, PoissonDistribution

    class Poisson(PoissonDistribution):
        def dispersion(self, *_: Any, **__: Any) -> float:
            return 1.0

    def call() -> Answer:
        model = GeneralizedLinearRegressor(
            family=Poisson(),
            formula=formula,
            drop_first=True,
            robust=False,
            gradient_tol=gradient_tolerance(size.rows),
        ).fit(data, store_covariance_matrix=True)
        slopes = [model.feature_names_.index(name) for name in SLOPES]
        return Answer(model.coef_[slopes], model.std_errors()[1:][slopes])

    return call


def pyfixest(model: str, data: Data, size: Size, **options: Any) -> Call:
    """With firms and years absorbed, and errors clustered by firm."""
    import pyfixest as pf

    estimate, correction = getattr(pf, model), pf.ssc(k_adj=model == "feols")

    def call() -> Answer:
        fit = estimate(
            f"{FORMULA} | firm + year",
            data,
            vcov={"CRV1": "firm"},
            ssc=correction,
            copy_data=False,
            store_data=False,
            lean=True,
            **options,
        )
        return Answer(fit.coef().to_numpy(), fit.se().to_numpy())

    return call


def scikit_learn(model: str, inference: Callable[..., Answer], data: Data, size: Size) -> Call:
    """It has no standard errors, so `inference` adds them in NumPy."""
    fit = scikit_learn_search(model, inference)
    return lambda: fit(data)


def scikit_learn_search(model: str, inference: Callable[..., Answer]) -> Callable[[Data], Answer]:
    """Import scikit-learn, and return a function from a frame to its answer."""
    from sklearn import linear_model

    unpenalized = {"C": np.inf} if model == "LogisticRegression" else {"alpha": 0}
    solver = "lbfgs" if inference is multinomial else "newton-cholesky"  # The faster for each.

    def fit(frame: Data) -> Answer:
        x, y = matrix(frame), frame["y"].to_numpy()
        estimator = getattr(linear_model, model)(
            fit_intercept=False, solver=solver, tol=gradient_tolerance(len(y)), **unpenalized
        )
        return inference(x, y, estimator.fit(x, y).coef_, frame)

    return fit


def logistic(x: Floats, y: Floats, coef: Floats, frame: Data, cov_type: str = "observed") -> Answer:
    chance = special.expit(x @ coef[0])
    if cov_type == "opg":
        return Answer(coef[0], _errors(_gram(x, (y - chance) ** 2)))
    information = _gram(x, chance * (1 - chance))
    if cov_type == "observed":
        return Answer(coef[0], _errors(information))
    scores = x.T * (y - chance)
    bread, meat = np.linalg.inv(information), _meat(scores, frame, cov_type)
    return Answer(coef[0], np.sqrt(np.diag(bread @ meat @ bread)))


def _meat(scores: Floats, frame: Data, cov_type: str) -> Floats:
    def sums(labels: Any) -> Floats:
        codes = labels.factorize()[0]
        return np.array([np.bincount(codes, score) for score in scores])

    def clustered(labels: Any) -> Floats:
        return (own := sums(labels)) @ own.T * own.shape[1] / (own.shape[1] - 1)

    if cov_type == "hac":
        lagged = sum(
            (1 - k / (LAGS + 1)) * scores[:, k:] @ scores[:, :-k].T for k in range(1, LAGS + 1)
        )
        return scores @ scores.T + lagged + lagged.T
    if cov_type == "two_way":
        return (
            clustered(frame["firm"])
            + clustered(frame["day"])
            - clustered(97 * frame["firm"] + frame["day"])
        )
    if cov_type == "strata":
        units = sums(frame["firm"]).reshape(len(scores), -1, 5)
        centred = (units - units.mean(axis=2, keepdims=True)).reshape(len(scores), -1)
        return centred @ centred.T * 5 / 4
    labels = {"cluster": "firm", "few_clusters": "year"}.get(cov_type)
    return scores @ scores.T if labels is None else clustered(frame[labels])


def firth(data: Data, size: Size) -> Call:
    """Fisher scoring on the adjusted score, in NumPy, as R's logistf and brglm2 do it."""

    def call() -> Answer:
        x, y, coef = matrix(data), data["y"].to_numpy(), np.zeros(1 + len(SLOPES))
        while True:
            chance = special.expit(x @ coef)
            cov = np.linalg.inv(_gram(x, weights := chance * (1 - chance)))
            leverages = weights * np.einsum("ij,ij->i", x @ cov, x)
            coef += (step := cov @ ((y - chance + leverages * (0.5 - chance)) @ x))
            if (abs(step) < 0.01 * (errors := np.sqrt(np.diag(cov)))).all():
                return Answer(coef, errors)

    return call


def poisson(x: Floats, y: Floats, coef: Floats, frame: Data) -> Answer:
    return Answer(coef, _errors(_gram(x, np.exp(x @ coef))))


def gamma(x: Floats, y: Floats, coef: Floats, frame: Data) -> Answer:
    """With the shape of maximum likelihood, which lies between 1 / (2 gap) and 1 / gap."""
    ratio = y * np.exp(-x @ coef)
    gap = np.mean(ratio - np.log(ratio)) - 1
    shape = optimize.brentq(lambda a: np.log(a) - special.digamma(a) - gap, 0.5 / gap, 1 / gap)
    error = (len(y) * (special.polygamma(1, shape) - 1 / shape)) ** -0.5
    return Answer(np.r_[coef, shape], np.r_[_errors(shape * _gram(x, ratio)), error])


def multinomial(x: Floats, y: Floats, coef: Floats, frame: Data) -> Answer:
    chances = special.softmax(coef @ x.T, axis=0)[1:]
    blocks = [
        [_gram(x, p * ((i == j) - q)) for j, q in enumerate(chances)] for i, p in enumerate(chances)
    ]
    errors = _errors(np.block(blocks)).reshape(len(chances), -1)
    return Answer((coef[1:] - coef[0]).T.ravel(), errors.T.ravel())


def _gram(x: Floats, weights: Floats) -> Floats:
    return (x.T * weights) @ x


def _errors(information: Floats) -> Floats:
    return np.sqrt(np.diag(np.linalg.inv(information)))
