"""Change, seal, check and copy a gallery that is in use."""
