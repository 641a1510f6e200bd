"""Whether a model fits its training data, and what to change. docs/checks.md has the methods."""
