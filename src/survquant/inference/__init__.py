"""Wald tables, resampling and result summaries, shared by every model."""
