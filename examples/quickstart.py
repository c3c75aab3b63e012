"""How long do ball bearings last? A Weibull fit, with intervals for the life that 90% reach.

Data: millions of revolutions to failure of 23 deep-groove ball bearings, from J. Lieblein and
M. Zelen, "Statistical investigation of the fatigue life of deep-groove ball bearings", Journal of
Research of the National Bureau of Standards 57 (1956), as given by J. F. Lawless (1982).
"""

import jax.numpy as jnp
import numpy as np

import mle_jax as mle

# fmt: off
revolutions = np.array([
    17.88, 28.92, 33.00, 41.52, 42.12, 45.60, 48.48, 51.84, 51.96, 54.12, 55.56, 67.80,
    68.64, 68.64, 68.88, 84.12, 93.12, 98.64, 105.12, 105.84, 127.92, 128.04, 173.40,
])
# fmt: on


def log_density(params, life):
    shape, z = params["shape"], life / params["scale"]
    return jnp.log(shape / params["scale"]) + (shape - 1) * jnp.log(z) - z**shape


fit = mle.fit(log_density, revolutions, {"shape": mle.positive(1.0), "scale": mle.positive(1.0)})
print(fit)

rated_life = fit.derive(lambda p: p["scale"] * (-jnp.log(0.9)) ** (1 / p["shape"]))
low, high = rated_life.confint(method="profile")
print(f"\n90% of bearings outlast {rated_life.value:.1f} million revolutions")
print(f"(95% profile-likelihood interval: {low:.1f} to {high:.1f})")
