"""Each federated method is a change to a site's training."""
