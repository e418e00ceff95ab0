"""This package covers the SQL store that is a gallery's truth, with its journal and backups."""
