"""What a traced program shows about itself: its predictors, switches, indices and rounding."""
