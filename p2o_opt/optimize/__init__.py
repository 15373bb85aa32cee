"""Rewrites that keep a model's results: our own passes, onnxsim and onnxoptimizer."""
