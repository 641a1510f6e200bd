"""What fitting a drift adds: its priors, a rough fit, the knots, and its data for Stan."""
