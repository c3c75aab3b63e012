"""Simulation studies, which set estimators against the Cramér-Rao bound."""
