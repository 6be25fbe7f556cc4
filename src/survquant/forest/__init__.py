"""Forests that predict percentiles and curves of censored times."""
