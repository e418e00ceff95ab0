"""What `adapt` and `link` give: adapted on one half of a set's people, and scored on the other."""
