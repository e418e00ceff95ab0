"""The commands that fill, keep and serve a gallery."""
