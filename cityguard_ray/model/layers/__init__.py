"""This package covers the parts of the network that follow the backbone."""
