"""This package covers the SQL store, which is the truth, and the FAISS shards that follow it."""
