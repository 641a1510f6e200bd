"""What a fit says about its own training data: effects, outliers, residuals, predictive checks and LOO."""
