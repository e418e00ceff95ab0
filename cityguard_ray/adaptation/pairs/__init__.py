"""Find the tracks that show one person, without labels."""
