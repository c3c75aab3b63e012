"""Maximum likelihood on JAX."""
