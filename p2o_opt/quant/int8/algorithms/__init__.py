"""The algorithms of post-training quantization, under their published names."""
