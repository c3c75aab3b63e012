import numpy as np
import pytest
from scipy import stats

import mle_jax as mle


@pytest.mark.parametrize(
    ("function", "remedy"),
    [
        (lambda p, x: stats.norm.logpdf(x, p), "Write jax.scipy.stats.norm.logpdf"),
        (lambda p, x: stats.gamma(p).logsf(x), "Write jax.scipy.stats.gamma.logsf"),
        (lambda p, x: stats.poisson(p).logpmf(x), "Write jax.scipy.stats.poisson.logpmf"),
        (lambda p, x: stats.weibull_min.pdf(x, p), "Write mle.dist.weibull.logpdf"),
        (lambda p, x: stats.rice.logpdf(x, p), "no rice.logpdf, so write its formula"),
        (stats.norm, "Pass a function .* Write jax.scipy.stats.norm.logpdf"),
        (stats.norm(0, 1), "Pass a function .* Write jax.scipy.stats.norm.logpdf"),
        (stats.t(4).logpdf, "Pass a function .* Write jax.scipy.stats.t.logpdf"),
        (stats.nbinom.logpmf, "Pass a function .* Write mle.dist.negative_binomial.logpmf"),
    ],
)
def test_a_scipy_density_is_told_what_to_write(function, remedy):
    with pytest.raises(mle.InputError, match=remedy):
        mle.fit(function, np.arange(1.0, 9), 1.0)
