"""These parts of the network follow the backbone."""
