"""The parts that a model is made of. Each declares all that other code needs to know of it."""
