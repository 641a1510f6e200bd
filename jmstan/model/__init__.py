"""The model in NumPy: the one copy besides Stan's, shared by the pilot, prediction, simulation and checks.

Effects are (subjects, effects, particles, draws) arrays, and results are (rows, particles, draws).
"""
