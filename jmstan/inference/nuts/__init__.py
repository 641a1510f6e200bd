"""The exact posterior, by NUTS on the fast Stan program."""
