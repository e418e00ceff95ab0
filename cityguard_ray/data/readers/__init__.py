"""This package covers one reader for each layout of folders and files."""
