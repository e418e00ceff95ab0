"""These commands fill, maintain and serve a gallery."""
