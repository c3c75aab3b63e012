"""Random effects, which are integrated out by Laplace's method or by quadrature."""
