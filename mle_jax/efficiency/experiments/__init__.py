"""The information of a whole experiment: its terms, expected counts, penalty and random effects."""
