"""Each equation has one function or small module."""
