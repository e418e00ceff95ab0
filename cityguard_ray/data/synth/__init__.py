"""A synthetic city: drawn pedestrians who walk between mapped cameras."""
