"""Fitting a model to a toolchain: its inputs and outputs, and the operators and sizes that the toolchain takes."""
