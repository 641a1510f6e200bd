"""A subject's effects together with the paths of its drifts, given its data.

Given the parameters, Gaussian markers and the walks make one Gaussian, which is worked out exactly for each draw. All
else is matched by a Gaussian once, and importance weights correct the match.
"""
