"""A backbone turns an image into feature maps."""
