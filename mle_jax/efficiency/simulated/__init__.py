"""The Fisher information as a mean over simulated scores."""
