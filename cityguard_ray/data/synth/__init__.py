"""In the synthetic city, drawn pedestrians walk between mapped cameras."""
