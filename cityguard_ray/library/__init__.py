"""The Python API that spans rooms: a gallery that works without a server."""
