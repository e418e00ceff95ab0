"""One reader for each layout of folders and files."""
