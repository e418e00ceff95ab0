"""Define the network, and the model folder that carries it from training to serving."""
