"""How data arise: data sets that are drawn from a model, for all that simulates."""
