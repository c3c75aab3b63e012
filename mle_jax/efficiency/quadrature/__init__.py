"""The Fisher information as an integral over a scalar outcome."""
