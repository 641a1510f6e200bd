"""Two-stage methods: a mixed model for markers measured before follow-up, then a regression on its effects."""
