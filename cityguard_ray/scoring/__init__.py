"""Go from the cosines of a search to its scores, its verdict and its shortlist."""
