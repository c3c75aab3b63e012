"""From the values of expressions to the columns of a design matrix."""
