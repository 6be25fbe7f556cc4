"""Tidy tables in, matplotlib figures out. Models import these on first use."""
