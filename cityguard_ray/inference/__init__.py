"""This package covers the encoder, the runtimes that it runs on, and their export to ONNX."""
