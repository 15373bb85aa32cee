"""Tools for ONNX graphs that every stage shares: building, reading, inferring, loading and saving."""

from p2o_opt.graph import decompose, decompose_tensor  # noqa: F401 (importing it registers the decompositions)
from p2o_opt.graph import decompose_einsum, decompose_numbers, decompose_sampling, decompose_series  # noqa: F401
