"""The SQL store that is a gallery's truth, with its journal and backups."""
