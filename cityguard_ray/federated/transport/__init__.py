"""Place the sites, and carry messages between them and the server."""
