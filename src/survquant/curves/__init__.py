"""Survival and incidence curves, and the tests that compare them."""
