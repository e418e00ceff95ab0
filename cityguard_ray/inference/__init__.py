"""Turn images into embeddings, in PyTorch or through an export to ONNX."""
