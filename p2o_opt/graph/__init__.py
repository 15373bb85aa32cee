"""Tools for ONNX graphs that every stage shares: building, reading, inferring, loading and saving."""

# Importing these registers their decompositions.
from p2o_opt.graph.decompose import (  # noqa: F401
    activations,
    einsum,
    norms,
    numbers,
    resize,
    sampling,
    series,
    tensor,
    windows,
)
