"""This package covers the HTTP service on Ray Serve, its client and its console."""
