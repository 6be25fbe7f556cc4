"""Compiled loops: arrays in, arrays and a status out. No pandas and no messages."""
