"""This package covers the journal, which outlives a rollback of the database."""
