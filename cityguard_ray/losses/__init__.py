"""One function or small module for each equation."""
