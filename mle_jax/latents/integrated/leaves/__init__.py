"""Latent leaves of `init`, which any term may read, integrated out by Laplace's method."""
