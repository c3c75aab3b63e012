"""What follows the fit of a formula: predictions, effects, residuals and plans."""
