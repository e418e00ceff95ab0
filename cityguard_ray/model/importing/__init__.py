"""Go from other people's weights to a model folder."""
