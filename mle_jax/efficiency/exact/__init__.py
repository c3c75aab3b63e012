"""The information of a scalar outcome, by integration over its support."""
