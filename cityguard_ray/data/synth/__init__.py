"""This package covers a synthetic city: drawn pedestrians who walk between mapped cameras."""
