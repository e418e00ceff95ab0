"""Train a model by a recipe, in one loop, with a Ray Train job around it."""
