"""Paddle's files to a Program, and a Program to baseline ONNX."""
