"""Telling whether a trace is a program met before, so that its kernels can be used again."""
