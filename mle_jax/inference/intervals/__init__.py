"""Intervals for entries and for functions of them: by the delta method and by profiles."""
