"""Start and join Ray, survey what a cluster can give, and copy URIs."""
