"""The method "laplace": the effects are integrated out, and a Gaussian stands for the parameters' posterior."""
