"""What a saved formula fit predicts from, and loading it."""
