"""Checks of a quantile regression, written once for every method."""
