"""The terms that a likelihood adds up, each with its values and derivatives."""
