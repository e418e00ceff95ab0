"""These steps fit a model to a site, and a check decides whether to keep each."""
