"""Sizes past which a request is refused. docs/calculator.md states them."""

BODY_BYTES = 1_000_000
PAGE_VISITS = 500
SUBJECTS = 100
ROWS = 5000
COLUMNS = 200
CELL_CHARACTERS = 200
TIMES = 100
RESULT_ROWS = 2000
# Under a drift the work grows with time, so a question may reach only this many times the training follow-up.
DRIFT_REACH = 4
CONNECTIONS = 200
