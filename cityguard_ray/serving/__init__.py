"""The HTTP service runs on Ray Serve, and has a client and a console."""
