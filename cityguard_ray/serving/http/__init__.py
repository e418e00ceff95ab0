"""Define the routes, their JSON and errors, and what a request passes first."""
