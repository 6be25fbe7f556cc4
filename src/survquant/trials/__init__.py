"""Randomised trials: who was analysed, the effect by analysis set, and subgroups."""
