"""This package covers the secret, the keys that it seals with, and the key that gives it back."""
