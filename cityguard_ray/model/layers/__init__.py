"""The parts of the network that follow the backbone."""
