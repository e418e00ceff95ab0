"""Where a model meets a gallery: ingestion, the HTTP service on Ray Serve, and its client."""
