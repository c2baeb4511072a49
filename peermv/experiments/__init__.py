"""Sweeps, their figures and their reports. Importing this package loads nothing heavy."""
