"""This package covers one function or small module for each equation."""
