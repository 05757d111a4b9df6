"""Cores, devices, compiled loops, randomness, progress, settings and errors."""
