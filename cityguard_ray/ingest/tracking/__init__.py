"""Go from one recording to its tracks: detect, follow, then split and join by appearance."""
