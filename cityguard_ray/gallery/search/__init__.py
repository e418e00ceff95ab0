"""Shards and their indexes answer searches, as caches of the store."""
