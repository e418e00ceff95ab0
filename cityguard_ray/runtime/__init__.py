"""Starting and joining Ray, what a cluster can give, and URIs."""
