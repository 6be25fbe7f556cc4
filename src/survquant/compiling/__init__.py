"""Compiles kernels before they are called, in other processes."""
