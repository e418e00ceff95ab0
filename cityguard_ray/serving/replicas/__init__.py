"""Placing replicas and shards on nodes, and reaching those that are healthy."""
