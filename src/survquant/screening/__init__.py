"""One outcome against many features."""
