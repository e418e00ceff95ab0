"""This package covers the commands that fill, keep and serve a gallery."""
