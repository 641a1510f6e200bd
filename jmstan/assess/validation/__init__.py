"""How well risks agree with outcomes."""
