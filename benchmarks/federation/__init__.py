"""Whether federating pays: on unseen sites, for members, and method by method."""
