"""The journal outlives a rollback of the database."""
