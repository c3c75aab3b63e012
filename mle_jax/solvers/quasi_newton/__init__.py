"""Descents that need only gradients, which come before Newton's method or replace it."""
