"""Maxima that lie on a kink, a step or the boundary of the support."""
