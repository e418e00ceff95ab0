"""A gallery's secret gives the keys that seal it, and a recovery key gives the secret."""
