"""This package covers the networks that turn an image into feature maps."""
