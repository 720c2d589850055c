"""Fitting a network to data, choosing among its iterates on held-out rows, and the fitted model."""
