"""The HTTP service on Ray Serve, its client and its console."""
