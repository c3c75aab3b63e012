"""Measurements of mle_jax. `python -m benchmarks` runs the speed suite."""
