"""`fit_many`: one model fitted to many data sets."""
