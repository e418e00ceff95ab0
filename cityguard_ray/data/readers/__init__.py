"""Each layout of folders and files has one reader."""
