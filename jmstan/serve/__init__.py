"""A saved fit as a risk calculator: a page for clinicians, and a JSON API for records systems."""
