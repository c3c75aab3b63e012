"""Random problems with outside answers, some broken on purpose. See `__main__`."""
