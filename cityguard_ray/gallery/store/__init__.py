"""The SQL store is a gallery's truth, and a journal outside it guards against rollback."""
