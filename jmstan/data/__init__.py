"""Users' tables to a validated cohort."""
