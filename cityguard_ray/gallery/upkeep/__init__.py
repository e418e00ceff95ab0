"""Changing, sealing, checking and copying a gallery that is in use."""
