"""Tables, numbers and times, as people really save them."""
