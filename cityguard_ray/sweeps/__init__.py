"""Search settings on held-out training people, with Ray Tune."""
