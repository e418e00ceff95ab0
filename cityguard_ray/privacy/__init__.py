"""Provide privacy mechanisms and their composition, in NumPy and SciPy."""
