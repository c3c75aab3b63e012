"""The search for the maximum of a marginal likelihood, and the diagnosis of where it ends."""
