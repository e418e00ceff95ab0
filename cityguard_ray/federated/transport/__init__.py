"""This package covers where sites run, and the messages that pass between them and the server."""
