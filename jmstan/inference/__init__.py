"""From a frozen model and a cohort to posterior draws."""
