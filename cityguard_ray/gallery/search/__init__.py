"""This package covers shards and their indexes: caches of the store that answer searches."""
