"""A gallery is an SQL store, which is the truth, and FAISS shards that follow it."""
