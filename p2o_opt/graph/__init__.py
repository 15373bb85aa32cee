"""Tools for ONNX graphs that every stage shares: building, reading, inferring, loading and saving."""

from p2o_opt.graph import (  # noqa: F401 (importing it registers the decompositions)  # noqa: F401
    decompose,
    decompose_einsum,
    decompose_numbers,
    decompose_sampling,
    decompose_series,
    decompose_tensor,
)
