"""The two ways to run a traced program: with NumPy at once, or compiled by XLA."""
