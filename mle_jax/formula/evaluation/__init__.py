"""Computing the value of each expression in a formula."""
