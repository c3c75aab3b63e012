"""Latent states beside TMB, whose C++ compiling is left out, and smooths beside mgcv."""

import warnings
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from scipy import fft, signal

import mle_jax as mle
from benchmarks.r import in_r
from benchmarks.workload import OURS, Answer, Call, Contender, Data, Size, Workload
from benchmarks.workloads.mixed import answer

# Both templates have the parameters of the Python models, on the scales that `positive` and
# `bounded` search on.
_TEMPLATE = """
#include <TMB.hpp>
template<class Type> Type objective_function<Type>::operator() () {{
  DATA_VECTOR(y); PARAMETER(mean); PARAMETER(log_sigma); PARAMETER(free); PARAMETER_VECTOR(h);
  Type sigma = exp(log_sigma), loss = 0;
  {body}
  ADREPORT(mean); ADREPORT(sigma); ADREPORT(third);
  return loss;
}}
"""
_VOLATILITY = """
  Type third = 2 * invlogit(free) - 1;
  loss -= dnorm(h(0), Type(0), sigma / sqrt(1 - third * third), true);
  for (int i = 1; i < y.size(); i++) loss -= dnorm(h(i), third * h(i - 1), sigma, true);
  for (int i = 0; i < y.size(); i++) loss -= dnorm(y(i), Type(0), exp((mean + h(i)) / 2), true);
"""
_FIELD = """
  DATA_VECTOR(eigenvalue); DATA_INTEGER(side);
  Type third = exp(free), squares = 0;
  for (int i = 0; i < y.size(); i++) {
    loss -= dpois(y(i), exp(mean + h(i)), true);
    loss -= log(third + eigenvalue(i)) / 2 - log_sigma - log(2 * M_PI) / 2;
    squares += third * h(i) * h(i);
    if (i % side) squares += (h(i) - h(i - 1)) * (h(i) - h(i - 1));
    if (i >= side) squares += (h(i) - h(i - side)) * (h(i) - h(i - side));
  }
  loss += squares / (2 * sigma * sigma);
"""
_FIT_BY_TMB = """
  start <- list(mean = 0, log_sigma = log(0.5), free = {free}, h = numeric(nrow(frame)))
  model <- MakeADFun(c(frame, side = round(sqrt(nrow(frame)))), start, random = "h", silent = TRUE)
  best <- nlminb(model$par, model$fn, model$gr)
  report <- sdreport(model, ignore.parm.uncertainty = FALSE)
  c(report$value, report$sd, -best$objective)
"""
# The fitted curves of the smooths are compared at these values of each variable.
_AT = np.linspace(0.1, 0.9, 5)


def by_tmb(body: str, free: float) -> Contender:
    def contender(data: Data, size: Size) -> Call:
        setup = (
            f"writeLines('{_TEMPLATE.format(body=body)}', 'model.cpp'); compile('model.cpp', '-O2')"
        )
        setup += "; dyn.load(dynlib('model'))"
        run = in_r("TMB", _FIT_BY_TMB.format(free=free), data, setup)
        return lambda: answer(*np.split(run(), [3, 6]))

    return contender


def as_laplace_gives(fit: Callable[[], mle.Fit]) -> Answer:
    """TMB has the same bias of Laplace's method, so the report of it is no failure here."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "approximation: Laplace's method biases")
        done = fit()
    return answer(done.values, done.errors, done.loglik, done.passes)


def returns(rng: np.random.Generator, size: Size) -> Data:
    h = signal.lfilter([0.2], [1, -0.95], rng.normal(size=size.rows + 200))[200:]
    return {"y": rng.normal(0, np.exp((0.3 + h) / 2))}


def volatility(data: Data, size: Size) -> Call:
    def observed(p: Data, row: Data) -> jnp.ndarray:
        return stats.norm.logpdf(row["y"], 0, jnp.exp((p["mean"] + p["h"][row["t"]]) / 2))

    def first(p: Data, _: None) -> jnp.ndarray:
        return stats.norm.logpdf(p["h"][0], 0, p["sigma"] / jnp.sqrt(1 - p["rho"] ** 2))

    def later(p: Data, t: jnp.ndarray) -> jnp.ndarray:
        return stats.norm.logpdf(p["h"][t], p["rho"] * p["h"][t - 1], p["sigma"])

    def call() -> Answer:
        steps = np.arange(size.rows)
        terms = {
            "returns": mle.term(observed, {"y": data["y"], "t": steps}),
            "first": mle.term(mle.whole(first), None),
            "later": mle.term(later, steps[1:]),
        }
        init = {"mean": 0.0, "sigma": mle.positive(0.5), "rho": mle.bounded(0.5, -1, 1)}
        init["h"] = mle.latent(np.zeros(size.rows))
        return as_laplace_gives(lambda: mle.fit_joint(terms, init))

    return call


def counts_on_a_grid(rng: np.random.Generator, size: Size) -> Data:
    """The precision is (kappa + the grid's Laplacian) / sigma², which cosines diagonalize."""
    side = round(size.rows**0.5)
    along = 2 - 2 * np.cos(np.pi * np.arange(side) / side)
    eigenvalues = along[:, None] + along
    h = fft.idctn(rng.normal(0, 0.6 / np.sqrt(0.05 + eigenvalues)), norm="ortho")
    return {"y": rng.poisson(np.exp(1 + h)).ravel() * 1.0, "eigenvalue": eigenvalues.ravel()}


def field(data: Data, size: Size) -> Call:
    side = round(size.rows**0.5)

    def log_likelihood(p: Data, data: Data) -> jnp.ndarray:
        h, sigma = p["h"], p["sigma"]
        counts = stats.poisson.logpmf(data["y"], jnp.exp(p["mean"] + h.ravel()))
        constants = jnp.log((p["kappa"] + data["eigenvalue"]) / (2 * jnp.pi * sigma**2)) / 2
        squares = p["kappa"] * jnp.sum(h**2) + sum(
            jnp.sum(jnp.diff(h, axis=a) ** 2) for a in (0, 1)
        )
        return counts.sum() + constants.sum() - squares / (2 * sigma**2)

    def call() -> Answer:
        init = {"mean": 0.0, "sigma": mle.positive(0.5), "kappa": mle.positive(1.0)}
        init["h"] = mle.latent(np.zeros((side, side)))
        return as_laplace_gives(lambda: mle.fit(mle.whole(log_likelihood), data, init))

    return call


def curved_counts(rng: np.random.Generator, size: Size) -> Data:
    a, b, c = rng.random((3, size.rows))
    predictor = 0.5 * np.sin(2 * np.pi * a) + np.exp(-((3 * b - 1) ** 2)) + 0.4 * c**3
    return {"y": rng.poisson(np.exp(predictor)) * 1.0, "a": a, "b": b, "c": c}


def smooths(data: Data, size: Size) -> Call:
    def call() -> Answer:
        fit = mle.models.poisson("y ~ s(a) + s(b) + s(c)", data)
        ends = np.log(fit.predict(dict.fromkeys("abc", _AT), level=0.95).to_numpy().T)
        return Answer(ends[0], (ends[2] - ends[1]) / (2 * 1.959964), fit.passes)

    return call


def bam(options: str) -> Contender:
    """mgcv with the same basis, of ten knots."""
    formula = "y ~ " + " + ".join(f"s({name}, bs = 'cr')" for name in "abc")
    code = f"""
      at <- c({", ".join(map(str, _AT))})
      fit <- bam({formula}, poisson, frame{options})
      unlist(predict(fit, data.frame(a = at, b = at, c = at), se.fit = TRUE))
    """

    def contender(data: Data, size: Size) -> Call:
        run = in_r("mgcv", code, data)
        return lambda: Answer(*np.split(run(), 2))

    return contender


WORKLOADS = {
    "latent_volatility": Workload(
        "Stochastic volatility, {rows:,} steps",
        Size(100_000),
        Size(2_000),
        returns,
        {OURS: volatility, "TMB": by_tmb(_VOLATILITY, np.log(3))},
        can_be_sorted=False,
    ),
    "latent_field": Workload(
        "Counts under a Gaussian field on a square grid of {rows:,} cells",
        Size(10_000),
        Size(900),
        counts_on_a_grid,
        {OURS: field, "TMB": by_tmb(_FIELD, 0.0)},
        can_be_sorted=False,
    ),
    "smooths": Workload(
        "Poisson with three smooths, {rows:,} rows",
        Size(200_000),
        Size(4_000),
        curved_counts,
        {OURS: smooths, "bam": bam(""), "bam-discrete": bam(", discrete = TRUE")},
    ),
}
