"""Judging a fit: its estimates, its checks, and the accuracy of its risks."""
