"""Read video files and folders of numbered frames, in order and without copying them."""
