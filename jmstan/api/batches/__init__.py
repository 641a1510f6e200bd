"""Many cohorts by many models."""
