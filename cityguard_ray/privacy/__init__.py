"""Privacy mechanisms and their composition, in NumPy and SciPy."""
