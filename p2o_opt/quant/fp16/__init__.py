"""Float16: in standard operators, and for onnxruntime's kernels on ARM."""
