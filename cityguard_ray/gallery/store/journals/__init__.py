"""The journal, which outlives a rollback of the database."""
