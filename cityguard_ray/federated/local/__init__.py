"""The work at a site: reading its data, training on it, and making its own model."""
