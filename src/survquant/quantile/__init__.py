"""Censored quantile regression and the questions that it answers."""
