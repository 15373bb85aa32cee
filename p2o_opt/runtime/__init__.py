"""Models in onnxruntime: running, comparing and timing them."""
