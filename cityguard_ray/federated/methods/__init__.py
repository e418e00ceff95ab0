"""What a federated method changes in a site's training."""
