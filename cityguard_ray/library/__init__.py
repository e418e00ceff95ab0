"""Programs use a gallery through this package, whose search pipeline the service shares."""
